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
mod shared_writes;
mod sweep;

use std::sync::Arc;

use futures_util::future::join_all;
use tokio::{sync::mpsc, time::Instant};
use tracing::warn;

pub use self::pending::finish_then_read;
use self::{
    pending::{Finisher, PendingWrites},
    shared_writes::SharedWrites,
    sweep::Sweep,
};
use super::{Applied, Context, Job, fail_all, last_deadline};
use crate::{
    domain::{Command, Decision},
    store::{
        DbError,
        batches::{BatchPermit, Batcher},
        database::{AUDIT, ESCROWS},
        document::change,
        facts::FactsBatch,
    },
    worker::Workers,
};

struct Standalone {
    context: Arc<Context>,
    reservations: SharedWrites,
    commits: SharedWrites,
    finisher: Finisher,
}

pub(super) fn start(context: Arc<Context>, queue: mpsc::Receiver<Job>, workers: &Workers) {
    let pool = || context.pool.clone();
    workers.spawn("sweep", Sweep::new(pool()));
    let writer = Arc::new(Standalone {
        reservations: SharedWrites::start("reservation writer", AUDIT, pool(), workers),
        commits: SharedWrites::start("commit writer", ESCROWS, pool(), workers),
        finisher: Finisher::start(pool(), workers),
        context,
    });
    workers.spawn(
        "writer",
        Batcher::new(queue, move |batch, permit| Arc::clone(&writer).run_batch(batch, permit)),
    );
}

impl Standalone {
    async fn run_batch(self: Arc<Self>, jobs: Vec<Job>, mut permit: BatchPermit) {
        let commands: Vec<&Command> = jobs.iter().map(|job| &job.command).collect();
        let db = self.context.pool.until(last_deadline(&jobs));
        let shared = match permit.hold_during(FactsBatch::read(&db, None, &commands)).await {
            Err(error) if error.is_outage() => return fail_all(jobs, error),
            batch => batch.ok().map(Arc::new),
        };
        // Together, so that their writes reach each step together.
        join_all(jobs.into_iter().map(|job| {
            let usable = shared.clone().filter(|batch| batch.pending_writes(&job.command).is_none());
            self.run_job(job, usable)
        }))
        .await;
    }

    /// Only the first attempt uses the shared read.
    async fn run_job(&self, mut job: Job, mut shared: Option<Arc<FactsBatch>>) {
        loop {
            match self.attempt(&job, shared.take()).await {
                Err(error) if job.wait_to_retry(&error).await => {}
                result => return job.reply(result.map_err(Into::into)),
            }
        }
    }

    async fn attempt(&self, job: &Job, shared: Option<Arc<FactsBatch>>) -> Result<Applied, DbError> {
        let (db, command) = (&self.context.pool.until(job.deadline), &job.command);
        let batch = match shared {
            Some(batch) => batch,
            None => Arc::new(Box::pin(finish_then_read(db, command)).await?),
        };
        let plan = match batch.decide(command)? {
            Decision::Apply(plan) => plan,
            Decision::Replay(escrow) => return Ok(Applied::replay(*escrow)),
        };
        let pending = PendingWrites::of(&plan, &job.trace)?;
        let write = change::if_unchanged(
            batch.stored(command),
            &plan,
            &bson::serialize_to_raw_document_buf(&pending)?,
        );

        reservation::reserve(db, &self.reservations, job, &plan).await?;
        let began = Instant::now();
        let committed =
            if job.may_commit() { self.commits.send(write, job.deadline).await } else { Err(DbError::Stale) };
        match committed {
            Ok(()) => self.context.count_commit(began, 1),
            Err(
                error @ (DbError::Driver(_) | DbError::Bson(_) | DbError::Timeout | DbError::Unconfirmed(_)),
            ) => {
                return Err(DbError::Unconfirmed(error.to_string()));
            }
            Err(error) => return Box::pin(reservation::withdraw(db, &plan)).await.and(Err(error)),
        }
        if let Err(error) = self.finisher.finish(Arc::new(pending)).await {
            warn!(escrow_id = %command.escrow_id, cause = %error, "Committed; the sweep will write the delivery, the audit entry and the event");
        }
        Ok(Applied::change(plan.escrow))
    }
}
