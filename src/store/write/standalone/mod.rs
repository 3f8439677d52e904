//! The write path where there are no transactions.
//!
//! 1. Reserve the plan's idempotency key, if it has one.
//! 2. Commit: one write to the escrow, on condition that it is as it was read. The same write
//!    stores the rest of the plan inside the escrow, as its pending writes.
//! 3. Finish: make the pending writes, then remove them from the escrow. This can be repeated, so
//!    the next command on that escrow, or the sweep, does it if this process cannot.
//!
//! Each step is on disk before the next begins, since the server may restart between any two.
//!
//! Concurrent commands share their reads, and each step's round trip.

mod pending;
mod reservation;
mod sweep;

use std::sync::Arc;

use futures_util::future::join_all;
use tokio::time::Instant;
use tracing::warn;

pub use self::pending::finish_then_read;
use self::{pending::PendingWrites, sweep::Sweep};
use super::job::{Applied, Context, Retry, Submission, WriteJob};
use crate::{
    domain::{Command, Decision},
    runtime::Workers,
    store::{
        document::change,
        driver::{
            AUDIT, BatchPermit, Database, DbError, ESCROWS, Job, Queue, Reconnecting, Write,
            commands, fail_all, last_deadline,
        },
        escrows::FactsBatch,
        outbox::StoredEvent,
    },
};

struct Standalone {
    context: Arc<Context>,
    reservations: Queue<Write, ()>,
    commits: Queue<Write, ()>,
    finisher: Queue<Arc<PendingWrites>, ()>,
}

pub fn start(context: Arc<Context>, workers: &Workers) -> Queue<Submission, Applied> {
    let client = context.client.clone();
    workers.spawn("sweep", Sweep::new(client.clone()));
    let writer = Arc::new(Standalone {
        reservations: shared_writes("reservation writer", AUDIT, client.clone(), workers),
        commits: shared_writes("commit writer", ESCROWS, client.clone(), workers),
        finisher: Queue::start("finisher", workers, move |jobs, permit| {
            finish_batch(client.background(), jobs, permit)
        }),
        context,
    });
    Queue::start("writer", workers, move |batch, permit| {
        Arc::clone(&writer).run_batch(batch, permit)
    })
}

/// Concurrent writes to one collection share a command and its wait for the journal. Each has its
/// own result.
fn shared_writes(
    name: &'static str,
    collection: &'static str,
    client: Reconnecting,
    workers: &Workers,
) -> Queue<Write, ()> {
    Queue::start(name, workers, move |jobs, permit| {
        write_batch(client.until(last_deadline(&jobs)), collection, jobs, permit)
    })
}

async fn write_batch(
    db: Database,
    collection: &str,
    jobs: Vec<Job<Write, ()>>,
    mut permit: BatchPermit,
) {
    let writes = jobs.iter().map(|job| job.request.clone()).collect();
    let send = commands::send_each(&db, collection, writes);
    let results = permit.hold_during(send).await;

    for (job, result) in jobs.into_iter().zip(results) {
        job.reply(result);
    }
}

async fn finish_batch(
    db: Database,
    jobs: Vec<Job<Arc<PendingWrites>, ()>>,
    mut permit: BatchPermit,
) {
    let all: Vec<&PendingWrites> = jobs.iter().map(|job| job.request.as_ref()).collect();
    let result = permit.hold_during(pending::finish(&db, &all)).await;

    for job in jobs {
        job.reply(result.clone());
    }
}

impl Standalone {
    async fn run_batch(self: Arc<Self>, jobs: Vec<WriteJob>, mut permit: BatchPermit) {
        let commands: Vec<&Command> = jobs.iter().map(|job| &job.request.command).collect();
        let db = self.context.client.until(last_deadline(&jobs));
        let read = FactsBatch::read(&db, None, &commands);
        let shared = match permit.hold_during(read).await {
            Ok(batch) => Some(Arc::new(batch)),
            Err(error) if error.is_outage() => return fail_all(jobs, error),
            // Each job then reads alone.
            Err(_) => None,
        };

        // Run the jobs together, so that their writes reach each step together.
        let runs = jobs.into_iter().map(|job| {
            let usable = shared
                .clone()
                .filter(|batch| batch.pending_writes(&job.request.command).is_none());
            self.run_job(job, usable)
        });
        join_all(runs).await;
    }

    /// Only the first attempt uses the shared read.
    async fn run_job(&self, mut job: WriteJob, mut shared: Option<Arc<FactsBatch>>) {
        loop {
            let result = self.attempt(&job, shared.take()).await;
            if let Err(error) = &result
                && job.wait_to_retry(error).await == Retry::Again
            {
                continue;
            }
            return job.reply(result);
        }
    }

    async fn attempt(
        &self,
        job: &WriteJob,
        shared: Option<Arc<FactsBatch>>,
    ) -> Result<Applied, DbError> {
        let db = &self.context.client.until(job.deadline);
        let command = &job.request.command;

        let batch = match shared {
            Some(batch) => batch,
            None => Arc::new(Box::pin(finish_then_read(db, command)).await?),
        };
        let plan = match batch.decide(command)? {
            Decision::Apply(plan) => plan,
            Decision::Replay(escrow) => return Ok(Applied::replay(*escrow)),
        };

        let event = StoredEvent::of(&plan, self.context.render_event, &job.request.trace)?;
        let pending = PendingWrites::of(&plan, event);
        let owed_writes = bson::serialize_to_raw_document_buf(&pending)?;
        let write = change::if_unchanged(batch.stored(command), &plan, &owed_writes);

        // 1. Reserve.
        reservation::reserve(db, &self.reservations, job, &plan).await?;

        // 2. Commit.
        let began = Instant::now();
        let committed = if job.may_commit() {
            self.commits.ask(write, job.deadline).await
        } else {
            Err(DbError::StartOver)
        };
        match committed {
            Ok(()) => self.context.count_commit(began, 1),
            // The write may have been stored, so the reservation must stay.
            Err(
                error @ (DbError::Driver(_)
                | DbError::Bson(_)
                | DbError::Timeout
                | DbError::Unconfirmed(_)),
            ) => {
                return Err(DbError::Unconfirmed(error.to_string()));
            }
            Err(error) => {
                Box::pin(reservation::withdraw(db, &plan)).await?;
                return Err(error);
            }
        }

        // 3. Finish.
        if let Err(error) = self.finish(Arc::new(pending), job.deadline).await {
            warn!(
                escrow_id = %command.escrow_id,
                cause = %error,
                "Committed; the sweep will write the delivery, the audit entry and the event"
            );
        }
        Ok(Applied::change(*plan))
    }

    async fn finish(&self, writes: Arc<PendingWrites>, deadline: Instant) -> Result<(), DbError> {
        let together = self.finisher.ask(Arc::clone(&writes), deadline).await;
        if together.is_ok() {
            return Ok(());
        }

        // The batch may have failed because of another escrow's writes, so try these alone.
        let db = self.context.client.background();
        Box::pin(pending::finish(&db, &[&writes])).await
    }
}
