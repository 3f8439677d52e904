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

use super::{Applied, Context, Job, RETRY_DELAYS};
use crate::{
    domain::{Change, Command, Decision, DeliveryStep, Id, Refusal, Timestamp, decide},
    store::{
        Database, Fault, audit,
        database::{AUDIT, DELIVERIES, ESCROWS},
        document::{Write, change, delivery, escrow::Stored},
        facts::{Loaded, Reading},
        statement,
    },
};

pub(super) enum Ruling {
    Decided(Box<Result<Applied, Refusal>>),
    /// An earlier command in the list changes what this one read; it needs the next transaction.
    Deferred,
}

/// A transaction that has done its writes. Its rulings are to be had only by committing it.
pub(super) struct Prepared {
    session: ClientSession,
    rulings: Vec<Ruling>,
    deadline: Instant,
}

pub(super) async fn prepare(db: &Database, jobs: &mut [Job]) -> Result<Prepared, Fault> {
    let mut session = db.handle.client().start_session().causal_consistency(false).await?;
    session
        .start_transaction()
        .read_concern(ReadConcern::snapshot())
        .write_concern(db.topology.durable())
        .await?;
    match read_decide_write(db, &mut session, jobs).await {
        Ok(rulings) => {
            let deadline = jobs.iter().map(|job| job.deadline).max().unwrap_or_else(Instant::now);
            Ok(Prepared { session, rulings, deadline })
        }
        Err(fault) => {
            // Awaited, or the retry would conflict with this attempt. The server may have aborted already.
            if !fault.is_outage() {
                session.abort_transaction().await.ok();
            }
            Err(fault)
        }
    }
}

impl Prepared {
    /// Needed even with nothing written: only the commit proves that what a replay read is durable.
    /// While its result is unknown the commit is repeated, never the body.
    pub async fn commit(mut self, context: &Context) -> Result<Vec<Ruling>, Fault> {
        let (began, mut delays) = (Instant::now(), RETRY_DELAYS.build());
        while let Err(error) = self.session.commit_transaction().await {
            let is_unknown = error.contains_label(UNKNOWN_TRANSACTION_COMMIT_RESULT);
            match delays.next() {
                Some(delay) if is_unknown && Instant::now() + delay < self.deadline => sleep(delay).await,
                // The server itself says that the transaction is aborted.
                _ if !is_unknown && error.contains_label(TRANSIENT_TRANSACTION_ERROR) => {
                    return Err(error.into());
                }
                _ => return Err(Fault::Unconfirmed(error.kind.to_string())),
            }
        }
        context.count_commit(began, self.rulings.len());
        Ok(self.rulings)
    }
}

async fn read_decide_write(
    db: &Database,
    session: &mut ClientSession,
    jobs: &mut [Job],
) -> Result<Vec<Ruling>, Fault> {
    let commands: Vec<&Command> = jobs.iter().map(|job| &job.command).collect();
    let reading = Reading::take(db, Some(session), &commands).await?;
    let mut writes = Writes::default();
    let now = Timestamp::now();
    let mut rulings = Vec::with_capacity(jobs.len());
    for job in jobs.iter_mut() {
        let Loaded { facts, stored } = reading.for_command(&job.command);
        let result = match decide(&job.command, facts, now) {
            Err(refusal) => Err(refusal),
            Ok(Decision::Replay(escrow)) => Ok(Applied { escrow: *escrow, is_replay: true }),
            Ok(Decision::Change(change)) if writes.overlaps(&job.command, &change) => {
                rulings.push(Ruling::Deferred);
                continue;
            }
            Ok(Decision::Change(change)) => {
                writes.add(job, &change, stored.as_ref())?;
                Ok(Applied { escrow: change.escrow, is_replay: false })
            }
        };
        rulings.push(Ruling::Decided(Box::new(result)));
    }
    writes.send(db, session, now).await?;
    // An abandoned job is past its deadline, so the next attempt leaves it out.
    if jobs.iter().all(Job::may_commit) { Ok(rulings) } else { Err(Fault::Stale) }
}

#[derive(Default)]
struct Writes {
    escrows: Vec<Write>,
    /// Deliveries that take the same step share one statement.
    delivery_steps: HashMap<DeliveryStep, Vec<Id>>,
    audit_entries: Vec<Write>,
    touched_escrows: HashSet<Id>,
    touched_deliveries: HashSet<Id>,
    used_hashes: HashSet<String>,
}

impl Writes {
    fn overlaps(&self, command: &Command, change: &Change) -> bool {
        self.touched_escrows.contains(&command.escrow_id)
            || change.escrow.delivery.is_some_and(|id| self.touched_deliveries.contains(&id))
            || self.used_hashes.contains(command.hash_key())
    }

    fn add(
        &mut self,
        Job { command, entry, .. }: &mut Job,
        change: &Change,
        stored: Option<&Stored>,
    ) -> Result<(), Fault> {
        self.escrows.push(change::by_id(stored, &change.escrow));
        if let Some(delivery) = &change.delivery {
            self.delivery_steps.entry(delivery.step.clone()).or_default().push(delivery.id);
        }
        entry.restamp();
        self.audit_entries.push(Write::Insert(audit::document(command.hash_key(), entry)?));
        self.touched_escrows.insert(command.escrow_id);
        self.touched_deliveries.extend(change.escrow.delivery);
        self.used_hashes.insert(command.hash_key().to_owned());
        Ok(())
    }

    async fn send(self, db: &Database, session: &mut ClientSession, now: Timestamp) -> Result<(), Fault> {
        let expected =
            self.escrows.len() + self.delivery_steps.values().flatten().count() + self.audit_entries.len();
        let deliveries = self.delivery_steps.iter().flat_map(|(step, ids)| delivery::writes(step, ids, now));
        let lists =
            [(ESCROWS, self.escrows), (DELIVERIES, deliveries.collect()), (AUDIT, self.audit_entries)];
        if statement::send_all(db, session, lists).await? == expected { Ok(()) } else { Err(Fault::Stale) }
    }
}
