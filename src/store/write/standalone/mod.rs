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
//! Concurrent commands share their reads and step 3. Each has steps 1 and 2 to itself, since a
//! batch's reply would not say which of its conditional writes matched.

mod pending;
mod reservation;
mod sweep;

use std::sync::Arc;

use tokio::{sync::mpsc, time::Instant};
use tracing::warn;

pub use self::pending::finish_then_read;
use self::{
    pending::{Finisher, PendingWrites},
    sweep::Sweep,
};
use super::{Applied, Context, Job, fail_all, last_deadline};
use crate::{
    domain::{Command, Decision, Stamp, decide},
    store::{
        Database, DbError,
        batches::{BatchPermit, Batcher},
        database::ESCROWS,
        document::{Write, change},
        facts::FactsBatch,
        statement::{self, Durability},
    },
    worker::Workers,
};

pub(super) fn start(context: Arc<Context>, queue: mpsc::Receiver<Job>, workers: &Workers) {
    let finisher = Finisher::start(context.pool.clone(), workers);
    workers.spawn("sweep", Sweep::new(context.pool.clone()));
    let task = move |batch, permit| run_batch(Arc::clone(&context), finisher.clone(), batch, permit);
    workers.spawn("writer", Batcher::new(queue, task));
}

async fn run_batch(context: Arc<Context>, finisher: Finisher, jobs: Vec<Job>, mut permit: BatchPermit) {
    let commands: Vec<&Command> = jobs.iter().map(|job| &job.command).collect();
    let db = context.pool.until(last_deadline(&jobs));
    let shared = match permit.hold_during(FactsBatch::read(&db, None, &commands)).await {
        Err(error) if error.is_outage() => return fail_all(jobs, error),
        batch => batch.ok().map(Arc::new),
    };
    for job in jobs {
        let usable = shared.clone().filter(|batch| batch.pending_writes(&job.command).is_none());
        tokio::spawn(run_job(Arc::clone(&context), finisher.clone(), job, usable));
    }
}

/// Only the first attempt uses the shared read.
async fn run_job(
    context: Arc<Context>,
    finisher: Finisher,
    mut job: Job,
    mut shared: Option<Arc<FactsBatch>>,
) {
    loop {
        match attempt(&context, &finisher, &job, shared.take()).await {
            Err(error) if job.wait_to_retry(&error).await => {}
            result => return job.reply(result.map_err(Into::into)),
        }
    }
}

async fn attempt(
    context: &Context,
    finisher: &Finisher,
    job: &Job,
    shared: Option<Arc<FactsBatch>>,
) -> Result<Applied, DbError> {
    let (db, command) = (&context.pool.until(job.deadline), &job.command);
    let batch = match shared {
        Some(batch) => batch,
        None => Arc::new(finish_then_read(db, command).await?),
    };
    let (facts, stored) = batch.for_command(command);
    let plan = match decide(command, &facts, Stamp::now())? {
        Decision::Apply(plan) => plan,
        Decision::Replay(escrow) => return Ok(Applied::replay(*escrow)),
    };
    let pending = PendingWrites::of(&plan, &job.trace)?;
    let write = change::if_unchanged(stored, &plan, &bson::serialize_to_raw_document_buf(&pending)?);

    reservation::reserve(db, command, &plan).await?;
    let began = Instant::now();
    let committed = if job.may_commit() { commit(db, write).await } else { Err(DbError::Stale) };
    match committed {
        Ok(()) => context.count_commit(began, 1),
        Err(error @ (DbError::Driver(_) | DbError::Bson(_) | DbError::Timeout | DbError::Unconfirmed(_))) => {
            return Err(DbError::Unconfirmed(error.to_string()));
        }
        Err(error) => return reservation::withdraw(db, &plan).await.and(Err(error)),
    }
    if let Err(error) = finisher.finish(Arc::new(pending)).await {
        warn!(escrow_id = %command.escrow_id, cause = %error, "Committed; the sweep will write the delivery, the audit entry and the event");
    }
    Ok(Applied::change(plan.escrow))
}

async fn commit(db: &Database, write: Write) -> Result<(), DbError> {
    match statement::send(db, Durability::Durable, ESCROWS, vec![write]).await? {
        1 => Ok(()),
        _ => Err(DbError::Stale),
    }
}
