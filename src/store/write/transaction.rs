//! One transaction for a list of commands.
//!
//! Updates name their document by `_id` alone. The snapshot is the guard: if anyone has changed
//! the document since it was read, MongoDB refuses the write with a conflict.

use std::collections::{HashMap, HashSet};

use backon::BackoffBuilder;
use mongodb::{
    ClientSession,
    error::{TRANSIENT_TRANSACTION_ERROR, UNKNOWN_TRANSACTION_COMMIT_RESULT},
    options::ReadConcern,
};
use tokio::time::{Instant, sleep};

use super::{Applied, Context, Job, RETRY_DELAYS, last_deadline};
use crate::{
    domain::{Command, Decision, DeliveryStep, Id, Plan, Refusal, Stamp, Timestamp, decide},
    store::{
        Database, DbError, audit,
        database::{AUDIT, DELIVERIES, DISCREPANCIES, ESCROWS, EVENTS},
        discrepancies,
        document::{Write, change, delivery, escrow::StoredEscrow},
        events::{self, StoredEvent},
        facts::FactsBatch,
        statement,
    },
};

pub(super) enum BatchOutcome {
    Done(Box<Applied>),
    Refused(Refusal),
    /// An earlier command in the list changes what this one read; it needs the next transaction.
    Deferred,
}

/// A transaction that has done its writes. Only committing it yields the outcomes.
pub(super) struct Prepared {
    db: Database,
    session: ClientSession,
    outcomes: Vec<BatchOutcome>,
    deadline: Instant,
}

pub(super) async fn prepare(context: &Context, jobs: &[Job]) -> Result<Prepared, DbError> {
    let deadline = last_deadline(jobs);
    let db = context.pool.until(deadline);
    let mut session = db.handle.client().start_session().causal_consistency(false).await?;
    let start = session
        .start_transaction()
        .read_concern(ReadConcern::snapshot())
        .write_concern(db.topology.durable());
    db.bounded(start).await?;
    match read_decide_write(&db, &mut session, jobs).await {
        Ok(outcomes) => Ok(Prepared { db, session, outcomes, deadline }),
        Err(error) => {
            // Awaited, or the retry would conflict with this attempt. The server may have aborted already.
            if !error.is_outage() {
                db.for_cleanup().bounded(session.abort_transaction()).await.ok();
            }
            Err(error)
        }
    }
}

impl Prepared {
    /// Needed even with nothing written: only the commit proves that what a replay read is durable.
    /// While its result is unknown the commit is repeated, never the body.
    pub async fn commit(mut self, context: &Context) -> Result<Vec<BatchOutcome>, DbError> {
        let (began, mut delays) = (Instant::now(), RETRY_DELAYS.build());
        while let Err(error) = self.db.bounded(self.session.commit_transaction()).await {
            let DbError::Driver(error) = error else { return Err(DbError::Unconfirmed(error.to_string())) };
            let is_unknown = error.contains_label(UNKNOWN_TRANSACTION_COMMIT_RESULT);
            match delays.next() {
                Some(delay) if is_unknown && Instant::now() + delay < self.deadline => sleep(delay).await,
                // The server itself says that the transaction is aborted.
                _ if !is_unknown && error.contains_label(TRANSIENT_TRANSACTION_ERROR) => {
                    return Err(error.into());
                }
                _ => return Err(DbError::Unconfirmed(error.kind.to_string())),
            }
        }
        context.count_commit(began, self.outcomes.len());
        Ok(self.outcomes)
    }
}

async fn read_decide_write(
    db: &Database,
    session: &mut ClientSession,
    jobs: &[Job],
) -> Result<Vec<BatchOutcome>, DbError> {
    let commands: Vec<&Command> = jobs.iter().map(|job| &job.command).collect();
    let batch = FactsBatch::read(db, Some(session), &commands).await?;
    let mut writes = Writes::default();
    let mut outcomes = Vec::with_capacity(jobs.len());
    for job @ Job { command, .. } in jobs {
        let (facts, stored) = batch.for_command(command);
        outcomes.push(match decide(command, &facts, Stamp::now()) {
            Err(refusal) => BatchOutcome::Refused(refusal),
            Ok(Decision::Replay(escrow)) => BatchOutcome::Done(Box::new(Applied::replay(*escrow))),
            Ok(Decision::Apply(plan)) if writes.overlaps(command, &plan) => BatchOutcome::Deferred,
            Ok(Decision::Apply(plan)) => {
                writes.add(job, &plan, stored)?;
                BatchOutcome::Done(Box::new(Applied::change(plan.escrow)))
            }
        });
    }
    writes.send(db, session, Timestamp::now()).await?;
    // An abandoned job is past its deadline, so the next attempt leaves it out.
    if jobs.iter().all(Job::may_commit) { Ok(outcomes) } else { Err(DbError::Stale) }
}

#[derive(Default)]
struct Writes {
    escrows: Vec<Write>,
    /// Deliveries that take the same step share one statement.
    delivery_steps: HashMap<DeliveryStep, Vec<Id>>,
    audit_entries: Vec<Write>,
    events: Vec<StoredEvent>,
    discrepancies: Vec<Write>,
    touched_escrows: HashSet<Id>,
    touched_deliveries: HashSet<Id>,
    used_hashes: HashSet<String>,
}

impl Writes {
    fn overlaps(&self, command: &Command, plan: &Plan) -> bool {
        self.touched_escrows.contains(&plan.escrow.id)
            || plan.escrow.delivery.is_some_and(|id| self.touched_deliveries.contains(&id))
            || command.hashes().any(|hash| self.used_hashes.contains(hash.key()))
    }

    fn add(
        &mut self,
        Job { command, trace, .. }: &Job,
        plan: &Plan,
        stored: Option<&StoredEscrow>,
    ) -> Result<(), DbError> {
        self.escrows.push(change::by_id(stored, plan));
        if let Some(delivery) = &plan.delivery {
            self.delivery_steps.entry(delivery.step.clone()).or_default().push(delivery.id);
        }
        self.audit_entries
            .push(Write::Insert(audit::document(&plan.audit, plan.idempotency_key.as_deref())?));
        self.discrepancies.extend(plan.discrepancy.as_ref().map(discrepancies::raising).transpose()?);
        self.events.extend(StoredEvent::of(plan, trace)?);
        self.touched_escrows.insert(plan.escrow.id);
        self.touched_deliveries.extend(plan.escrow.delivery);
        self.used_hashes.extend(command.hashes().map(|hash| hash.key().to_owned()));
        Ok(())
    }

    async fn send(self, db: &Database, session: &mut ClientSession, now: Timestamp) -> Result<(), DbError> {
        let events = Vec::from_iter(events::batch(&self.events)?.map(Write::Insert));
        let expected = events.len()
            + self.escrows.len()
            + self.delivery_steps.values().flatten().count()
            + self.audit_entries.len()
            + self.discrepancies.len();
        let deliveries = self.delivery_steps.iter().flat_map(|(step, ids)| delivery::writes(step, ids, now));
        let lists = [
            (ESCROWS, self.escrows),
            (DELIVERIES, deliveries.collect()),
            (AUDIT, self.audit_entries),
            (EVENTS, events),
            (DISCREPANCIES, self.discrepancies),
        ];
        if statement::send_all(db, session, lists).await? == expected { Ok(()) } else { Err(DbError::Stale) }
    }
}
