//! One transaction for a list of commands: read, decide, write, commit.
//!
//! Updates name their document by `_id` alone. The snapshot is the guard: if anyone has changed
//! the document since it was read, MongoDB refuses the write with a conflict.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use backon::BackoffBuilder;
use mongodb::{
    ClientSession,
    error::{TRANSIENT_TRANSACTION_ERROR, UNKNOWN_TRANSACTION_COMMIT_RESULT},
    options::ReadConcern,
};
use tokio::time::{Instant, sleep};
use tracing::{Instrument, field::Empty, info_span};

use super::job::{Applied, Context, RETRY_DELAYS, WriteJob};
use crate::{
    domain::{Command, Decision, DeliveryStep, Id, Plan, Refusal, Timestamp, TxHash},
    runtime::telemetry::TraceContext,
    store::{
        audit, discrepancy,
        document::{change, delivery, escrow::StoredEscrow},
        driver::{
            AUDIT, BatchPermit, DELIVERIES, DISCREPANCIES, Database, DbError, ESCROWS, EVENTS,
            Write,
            commands::{self, Durability},
            has_code, last_deadline,
        },
        escrows::FactsBatch,
        outbox::{RenderEvent, StoredEvent, batch_of},
    },
};

/// The error of a commit whose session the reaper has just killed. Committing again tells whether
/// it went through.
const INTERRUPTED: i32 = 11601;

/// The body of the transaction. Returns one outcome for each job, in order.
async fn read_decide_write(
    db: &Database,
    session: &mut ClientSession,
    jobs: &[WriteJob],
    claims: &[Id],
    render_event: RenderEvent,
) -> Result<Vec<BatchOutcome>, BatchFailure> {
    claim_deliveries(db, session, claims).await?;

    // 1. Read the escrows, with their deliveries and disputes, from the transaction's snapshot.
    let commands: Vec<&Command> = jobs.iter().map(|job| &job.request.command).collect();
    let batch = FactsBatch::read(db, Some(session), &commands).await?;

    // 2. Decide each command with `domain::decide`, and collect the writes of those that apply.
    let mut writes = Writes::default();
    let mut outcomes = Vec::with_capacity(jobs.len());
    for (position, job) in jobs.iter().enumerate() {
        let command = &job.request.command;
        let decision = batch.decide(command);

        outcomes.push(match decision {
            Err(refusal) => BatchOutcome::Refused(refusal),
            Ok(Decision::Replay(escrow)) => BatchOutcome::Done(Box::new(Applied::replay(*escrow))),
            Ok(Decision::Apply(plan)) if writes.is_full() || writes.overlaps(command, &plan) => {
                BatchOutcome::Deferred
            }
            Ok(Decision::Apply(plan)) => {
                writes.add(position, command, &plan, batch.stored(command))?;
                if let Some(event) = StoredEvent::of(&plan, render_event, &job.request.trace)? {
                    writes.add_event(event);
                }
                BatchOutcome::Done(Box::new(Applied::change(*plan)))
            }
        });
    }

    // A command that is refused this time must not leave its claim on the delivery.
    let deliveries = writes.deliveries();
    if !claims.iter().all(|claimed| deliveries.contains(claimed)) {
        return Err(DbError::StartOver.into());
    }

    // 3. Write. MongoDB refuses if any of these documents has changed since the read.
    repair_versions(db, session, &batch, &deliveries).await?;
    writes.send(db, session, Timestamp::now()).await?;

    // Never commit for a caller who has been told that nothing changed. That job is past its
    // deadline, so the next attempt leaves it out.
    if !jobs.iter().all(WriteJob::may_commit) {
        return Err(DbError::StartOver.into());
    }
    Ok(outcomes)
}

/// What became of one command of the batch.
pub enum BatchOutcome {
    Done(Box<Applied>),
    Refused(Refusal),
    /// It needs the next transaction: an earlier command changes what it read, or this one is full.
    Deferred,
}

pub struct BatchFailure {
    pub error: DbError,
    /// The position of the command whose document MongoDB rejected.
    pub culprit: Option<usize>,
    /// After a conflict, the deliveries that the transaction was going to write.
    pub deliveries: Vec<Id>,
}

impl<E: Into<DbError>> From<E> for BatchFailure {
    fn from(error: E) -> Self {
        Self {
            error: error.into(),
            culprit: None,
            deliveries: Vec::new(),
        }
    }
}

pub struct Transactions {
    context: Arc<Context>,
}

impl Transactions {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context }
    }

    /// Reads, decides and writes these commands in one transaction, and commits it.
    pub async fn run(
        &self,
        jobs: &[WriteJob],
        claims: &[Id],
        permit: &mut BatchPermit,
    ) -> Result<Vec<BatchOutcome>, BatchFailure> {
        let span = TraceContext::shared_span(jobs.iter().map(|job| &job.request.trace), || {
            info_span!(
                "transaction",
                otel.kind = "client",
                otel.status_code = Empty,
                db.system.name = "mongodb",
                commands = jobs.len() as i64
            )
        });

        let run = async {
            let prepared = permit
                .hold_during(prepare(&self.context, jobs, claims))
                .await?;
            Ok(prepared.commit(&self.context).await?)
        };
        let result = run.instrument(span.clone()).await;

        if result.is_err() {
            span.record("otel.status_code", "error");
        }
        result
    }
}

/// A transaction that has done its writes. Only committing it yields the outcomes.
struct Prepared {
    db: Database,
    session: ClientSession,
    outcomes: Vec<BatchOutcome>,
    deadline: Instant,
}

/// Starts a transaction and runs its body. If that fails, the transaction is aborted.
///
/// The deliveries in `claims` are written before anything is read, which makes other writers wait
/// for the commit.
async fn prepare(
    context: &Context,
    jobs: &[WriteJob],
    claims: &[Id],
) -> Result<Prepared, BatchFailure> {
    let deadline = last_deadline(jobs);
    let db = context.client.until(deadline);

    let mut session = db
        .handle
        .client()
        .start_session()
        .causal_consistency(false)
        .await?;
    let start = session
        .start_transaction()
        .read_concern(ReadConcern::snapshot())
        .write_concern(db.topology.durable());
    db.bounded(start).await?;

    match read_decide_write(&db, &mut session, jobs, claims, context.render_event).await {
        Ok(outcomes) => Ok(Prepared {
            db,
            session,
            outcomes,
            deadline,
        }),
        Err(failure) => {
            // Wait for the abort, or the retry would conflict with this attempt. It may fail,
            // since the server may have aborted already.
            if !failure.error.is_outage() {
                let cleanup = db.for_cleanup();
                cleanup.bounded(session.abort_transaction()).await.ok();
            }
            Err(failure)
        }
    }
}

impl Prepared {
    /// Needed even if nothing was written: only the commit proves that what a replay read is
    /// durable. While its result is unknown the commit is repeated, never the body.
    async fn commit(mut self, context: &Context) -> Result<Vec<BatchOutcome>, DbError> {
        let began = Instant::now();
        let mut delays = RETRY_DELAYS.build();

        while let Err(error) = self.db.bounded(self.session.commit_transaction()).await {
            let DbError::Driver(error) = error else {
                return Err(DbError::Unconfirmed(error.to_string()));
            };
            let is_unknown = error.contains_label(UNKNOWN_TRANSACTION_COMMIT_RESULT)
                || has_code(&error, INTERRUPTED);

            if is_unknown
                && let Some(delay) = delays.next()
                && Instant::now() + delay < self.deadline
            {
                sleep(delay).await;
            } else if !is_unknown && error.contains_label(TRANSIENT_TRANSACTION_ERROR) {
                // The server itself says that the transaction is aborted.
                return Err(error.into());
            } else {
                return Err(DbError::Unconfirmed(error.kind.to_string()));
            }
        }

        context.count_commit(began, self.outcomes.len());
        Ok(self.outcomes)
    }
}

/// Writes to these deliveries, which makes other writers wait for this transaction.
async fn claim_deliveries(
    db: &Database,
    session: &mut ClientSession,
    claims: &[Id],
) -> Result<(), DbError> {
    let Some(claim) = delivery::claim(claims) else {
        return Ok(());
    };

    let in_transaction = Durability::Transaction(session);
    match commands::send(db, in_transaction, DELIVERIES, vec![claim]).await {
        Ok(_) => Ok(()),
        // A validator may reject the claim and yet accept the real change, so try again without it.
        Err(DbError::Rejected { .. }) => Err(DbError::StartOver),
        Err(error) => Err(error),
    }
}

/// Resets the version of each of these deliveries that `$inc` could not raise.
async fn repair_versions(
    db: &Database,
    session: &mut ClientSession,
    batch: &FactsBatch,
    deliveries: &[Id],
) -> Result<(), DbError> {
    let misversioned: Vec<Id> = batch
        .misversioned_deliveries()
        .iter()
        .copied()
        .filter(|id| deliveries.contains(id))
        .collect();

    if let Some(repair) = delivery::version_repair(&misversioned) {
        let in_transaction = Durability::Transaction(session);
        commands::send(db, in_transaction, DELIVERIES, vec![repair]).await?;
    }
    Ok(())
}

/// Everything that one transaction will write.
#[derive(Default)]
struct Writes {
    escrows: Vec<Write>,
    /// Deliveries that take the same step share one statement.
    delivery_steps: HashMap<DeliveryStep, Vec<Id>>,
    audit_entries: Vec<Write>,
    events: Vec<StoredEvent>,
    event_bytes: usize,
    discrepancies: Vec<Write>,
    /// These two give the position of the command that writes each document.
    touched_escrows: HashMap<Id, usize>,
    touched_deliveries: HashMap<Id, usize>,
    used_hashes: HashSet<String>,
}

impl Writes {
    /// The events of one transaction share a document.
    fn is_full(&self) -> bool {
        self.event_bytes > commands::MAX_BATCH_BYTES
    }

    fn overlaps(&self, command: &Command, plan: &Plan) -> bool {
        let is_delivery_touched = |id| self.touched_deliveries.contains_key(&id);
        let is_hash_used = |hash: &TxHash| self.used_hashes.contains(hash.key());

        self.touched_escrows.contains_key(&plan.escrow.id)
            || plan.escrow.delivery.is_some_and(is_delivery_touched)
            || command.hashes().any(is_hash_used)
    }

    fn deliveries(&self) -> Vec<Id> {
        self.delivery_steps.values().flatten().copied().collect()
    }

    fn add(
        &mut self,
        position: usize,
        command: &Command,
        plan: &Plan,
        stored: Option<&StoredEscrow>,
    ) -> Result<(), DbError> {
        self.escrows.push(change::by_id(stored, plan));
        if let Some(delivery) = &plan.delivery {
            self.delivery_steps
                .entry(delivery.step.clone())
                .or_default()
                .push(delivery.id);
        }

        let entry = audit::document(&plan.audit, plan.idempotency_key.as_deref())?;
        self.audit_entries.push(Write::Insert(entry));
        for discrepancy in &plan.discrepancies {
            self.discrepancies.push(discrepancy::raising(discrepancy)?);
        }

        self.touched_escrows.insert(plan.escrow.id, position);
        if let Some(delivery) = plan.escrow.delivery {
            self.touched_deliveries.insert(delivery, position);
        }
        for hash in command.hashes() {
            self.used_hashes.insert(hash.key().to_owned());
        }
        Ok(())
    }

    fn add_event(&mut self, event: StoredEvent) {
        self.event_bytes += event.body.len();
        self.events.push(event);
    }

    async fn send(
        self,
        db: &Database,
        session: &mut ClientSession,
        now: Timestamp,
    ) -> Result<(), BatchFailure> {
        let events = Vec::from_iter(batch_of(&self.events)?.map(Write::Insert));
        let delivery_ids = self.deliveries();
        let expected = events.len()
            + self.escrows.len()
            + delivery_ids.len()
            + self.audit_entries.len()
            + self.discrepancies.len();

        let deliveries = self
            .delivery_steps
            .iter()
            .flat_map(|(step, ids)| delivery::writes(step, ids, now, None));
        // Deliveries go first: they fail most often, through other writers or validators, and an
        // early failure wastes less.
        let lists = [
            (DELIVERIES, deliveries.collect()),
            (ESCROWS, self.escrows),
            (AUDIT, self.audit_entries),
            (EVENTS, events),
            (DISCREPANCIES, self.discrepancies),
        ];

        match commands::send_all(db, session, lists).await {
            Ok(written) if written == expected => Ok(()),
            Ok(_) => Err(DbError::Changed.into()),
            Err(
                error @ DbError::Rejected {
                    document: Some(id), ..
                },
            ) => {
                // The reply does not name the collection, so blame nobody if the id is in both.
                let by_delivery = self.touched_deliveries.get(&id);
                let by_escrow = self.touched_escrows.get(&id);
                let culprit = by_delivery.xor(by_escrow).copied();
                Err(BatchFailure {
                    culprit,
                    ..error.into()
                })
            }
            Err(error) if error.is_conflict() => Err(BatchFailure {
                deliveries: delivery_ids,
                ..error.into()
            }),
            Err(error) => Err(error.into()),
        }
    }
}
