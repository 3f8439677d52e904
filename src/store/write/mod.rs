//! The write path that every operation shares: read the facts, decide, write the plan.
//!
//! On a replica set, `transaction` does all three. `group_commit` only gathers the commands that
//! are waiting, so that they share one transaction. A standalone server has no transactions, and
//! takes the ordered steps in `standalone`.

mod contended;
mod group_commit;
mod job;
mod oversized;
mod reaper;
mod standalone;
mod transaction;

use std::{collections::HashMap, sync::Arc};

use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

pub use self::job::Applied;
use self::{
    contended::ContendedEscrows,
    job::{CommitState, Context, Submission},
    reaper::Reaper,
    standalone::finish_then_read,
    transaction::Transactions,
};
use super::{
    driver::{
        BatchPermit, Database, DbError, Job, Queue, Runner, StoreError, Topology, fail_all,
        last_deadline,
    },
    escrows::{FactsBatch, lookup},
    outbox::RenderEvent,
};
use crate::{
    domain::{Command, Escrow, Facts, Id},
    runtime::{Metrics, Workers},
};

#[derive(Clone)]
pub struct Writer {
    runner: Runner,
    /// Told after each change that this instance commits.
    pub committed: Arc<Notify>,
    submissions: Queue<Submission, Applied>,
    contended: Arc<ContendedEscrows>,
    /// Everyone who waits for a lock asks for facts. One set of queries each would open dozens of
    /// connections and starve the very transaction that they wait for, so they share their reads.
    readings: Queue<Command, Option<Facts>>,
    escrow_readings: Queue<Id, Option<Escrow>>,
}

impl Writer {
    pub async fn start(
        runner: Runner,
        render_event: RenderEvent,
        metrics: Arc<Metrics>,
        workers: &Workers,
    ) -> Self {
        let client = runner.client.clone();
        if let Some(reaper) = Reaper::new(client.clone()).await {
            workers.spawn("transaction reaper", reaper);
        }

        let context = Arc::new(Context {
            client: client.clone(),
            render_event,
            metrics,
        });
        let contended = Arc::new(ContendedEscrows::new());
        let submissions = match client.background().topology {
            Topology::Standalone => standalone::start(context, workers),
            Topology::ReplicaSet | Topology::Sharded => {
                group_commit::start(Transactions::new(context), Arc::clone(&contended), workers)
            }
        };
        let escrow_client = client.clone();
        let escrow_readings = Queue::start("escrow reader", workers, move |jobs, permit| {
            read_escrows(escrow_client.until(last_deadline(&jobs)), jobs, permit)
        });
        let readings = Queue::start("previewer", workers, move |jobs, permit| {
            read_facts(client.until(last_deadline(&jobs)), jobs, permit)
        });

        Self {
            runner,
            committed: Arc::default(),
            submissions,
            contended,
            readings,
            escrow_readings,
        }
    }

    /// Reads, decides and writes. The whole plan is durable when this returns.
    pub async fn update(&self, command: Command, deadline: Instant) -> Result<Applied, StoreError> {
        let escrow_id = command.escrow_id;
        let submission = Submission::new(command, self.runner.permit()?);
        let commit_state = Arc::clone(&submission.commit_state);

        let reply = timeout_at(deadline, self.submissions.ask(submission, deadline)).await;
        let result = match reply.unwrap_or(Err(DbError::Timeout)) {
            Err(DbError::Timeout) => {
                // Abandon the command, unless its commit has already begun.
                match commit_state.get_or_init(|| CommitState::Abandoned) {
                    CommitState::Abandoned => Err(DbError::Timeout.into()),
                    CommitState::Committing => Err(StoreError::OutcomeUnknown(
                        "the commit was not confirmed in time".to_owned(),
                    )),
                }
            }
            Err(DbError::TooLarge) => {
                let explain = |db| async move { oversized::refusal(&db, escrow_id).await };
                let refusal = Box::pin(self.runner.run(deadline, explain)).await?;
                Err(refusal.into())
            }
            result => result.map_err(StoreError::from),
        };

        self.note_result(&result);
        result
    }

    /// Whether another transaction has been holding this escrow.
    pub fn is_contended(&self, escrow: Id) -> bool {
        self.contended.contains(escrow)
    }

    /// Records whether MongoDB is taking writes, and announces a committed change.
    fn note_result(&self, result: &Result<Applied, StoreError>) {
        match result {
            Ok(applied) if !applied.is_replay => {
                self.runner.traffic.note_success();
                self.committed.notify_one();
            }
            Ok(_) | Err(StoreError::Refused(_) | StoreError::Rejected(_)) => {}
            Err(StoreError::Unavailable(_) | StoreError::OutcomeUnknown(_)) => {
                self.runner.traffic.note_failure()
            }
        }
    }

    /// The facts from which [`Writer::update`] would decide now. This needs no lock. An escrow
    /// that has pending writes may not be on disk yet, so those are finished first.
    pub async fn facts(&self, command: &Command, deadline: Instant) -> Result<Facts, StoreError> {
        let shared = timeout_at(deadline, self.readings.ask(command.clone(), deadline)).await;
        if let Some(facts) = shared.unwrap_or(Err(DbError::Timeout))? {
            return Ok(facts);
        }

        let command = command.clone();
        self.runner
            .run(deadline, |db| async move {
                Ok(finish_then_read(&db, &command).await?.facts(&command)?)
            })
            .await
    }

    /// The escrow alone, which costs MongoDB far less than [`Writer::facts`]. There is none if it is
    /// missing or unreadable, or has pending writes.
    pub async fn escrow(&self, id: Id, deadline: Instant) -> Result<Option<Escrow>, StoreError> {
        let shared = timeout_at(deadline, self.escrow_readings.ask(id, deadline)).await;
        Ok(shared.unwrap_or(Err(DbError::Timeout))?)
    }
}

async fn read_escrows(db: Database, jobs: Vec<Job<Id, Option<Escrow>>>, mut permit: BatchPermit) {
    let ids = jobs.iter().map(|job| job.request).collect();
    let found = match permit.hold_during(lookup::escrows_by_id(&db, ids)).await {
        Ok(found) => found,
        Err(error) => return fail_all(jobs, error),
    };

    let escrows: HashMap<Id, Escrow> = found
        .into_iter()
        .filter(|found| found.is_durable)
        .filter_map(|found| Some((found.id, found.escrow.ok()?)))
        .collect();
    for job in jobs {
        let escrow = escrows.get(&job.request).cloned();
        job.reply(Ok(escrow));
    }
}

/// Reads for many commands at once. A reply of None tells a command to read alone.
async fn read_facts(db: Database, jobs: Vec<Job<Command, Option<Facts>>>, mut permit: BatchPermit) {
    let commands: Vec<&Command> = jobs.iter().map(|job| &job.request).collect();
    let read = FactsBatch::read(&db, None, &commands);

    match permit.hold_during(read).await {
        Err(error) if jobs.len() == 1 || error.is_outage() || matches!(error, DbError::Timeout) => {
            fail_all(jobs, error)
        }
        // Together their records may be too large for one query, so each reads alone.
        Err(_) => {
            for job in jobs {
                job.reply(Ok(None));
            }
        }
        Ok(batch) => {
            for job in jobs {
                let reply = match batch.pending_writes(&job.request) {
                    Some(_) => Ok(None),
                    None => batch.facts(&job.request).map(Some).map_err(DbError::from),
                };
                job.reply(reply);
            }
        }
    }
}
