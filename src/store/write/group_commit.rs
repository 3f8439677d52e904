//! Whatever is waiting shares the next transaction; a lone command starts one at once.
//!
//! A batch gives up its permit as soon as it is sent to commit, so the wait for the disk and the
//! replicas overlaps with work.
//!
//! When a batch fails, what follows depends on the cause:
//!
//! - If MongoDB rejects a document, its command fails and the rest run again.
//! - A conflict is usually with a brief write to a delivery, so the whole batch is tried again,
//!   and claims its deliveries before it reads.
//! - While MongoDB itself is in passing trouble, the batch stays whole and waits longer each time.
//! - If conflicts go on, or after any other failure, the batch is halved. The halves run side by
//!   side, until the command that caused it is alone.

use std::{mem::take, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::time::{Instant, sleep};

use super::{
    contended::ContendedEscrows,
    job::{Applied, LAST_ATTEMPT_TIME, Retry, Submission, WriteJob},
    transaction::{BatchFailure, BatchOutcome, Transactions},
};
use crate::{
    runtime::Workers,
    store::driver::{BatchPermit, DbError, Queue, fail_all},
};

/// A lone command's escrow counts as contended after this many conflicts, including those of the
/// batches that it was in.
const CONFLICTS_BEFORE_CONTENDED: u32 = 4;
const CONFLICTS_BEFORE_HALVING: u32 = 3;
const PAUSE_BEFORE_HALVING: Duration = Duration::from_millis(25);

struct GroupCommit {
    transactions: Transactions,
    contended: Arc<ContendedEscrows>,
}

pub fn start(
    transactions: Transactions,
    contended: Arc<ContendedEscrows>,
    workers: &Workers,
) -> Queue<Submission, Applied> {
    let writer = Arc::new(GroupCommit {
        transactions,
        contended,
    });
    Queue::start("writer", workers, move |batch, permit| {
        Arc::clone(&writer).run_batch(batch, permit, 0)
    })
}

impl GroupCommit {
    /// Replies to every job. Boxed because it spawns itself.
    fn run_batch(
        self: Arc<Self>,
        mut batch: Vec<WriteJob>,
        mut permit: BatchPermit,
        mut conflicts: u32,
    ) -> BoxFuture<'static, ()> {
        async move {
            let mut claims = Vec::new();
            loop {
                fail_late_jobs(&mut batch);
                self.set_aside_contended(&mut batch);
                if batch.is_empty() {
                    return;
                }

                let result = self
                    .transactions
                    .run(&batch, &take(&mut claims), &mut permit)
                    .await;
                let failure = match result {
                    Ok(outcomes) => {
                        batch = reply_and_keep_deferred(batch, outcomes);
                        continue;
                    }
                    Err(failure) => failure,
                };

                let error = failure.error;
                if let Some(position) = failure.culprit {
                    batch.remove(position).reply(Err(error));
                    continue;
                }
                if fails_whole_batch(&error) {
                    return fail_all(batch, error);
                }

                claims = failure.deliveries;
                if error.is_conflict() {
                    conflicts += 1;
                }

                if let [lone] = batch.as_mut_slice() {
                    if conflicts >= CONFLICTS_BEFORE_CONTENDED {
                        self.contended.insert(lone.request.command.escrow_id).await;
                    }
                    if lone.wait_to_retry(&error).await == Retry::GiveUp {
                        return fail_all(batch, error);
                    }
                } else if is_refusing_everyone(&error) {
                    // The first job has waited longest. Once its time is up, the next sets the
                    // pace.
                    if batch[0].wait_to_retry(&error).await == Retry::GiveUp {
                        batch.remove(0).reply(Err(error));
                    }
                } else if conflicts >= CONFLICTS_BEFORE_HALVING || !error.is_conflict() {
                    if !error.is_conflict() && !matches!(error, DbError::DuplicateKey) {
                        sleep(PAUSE_BEFORE_HALVING).await;
                    }
                    claims.clear();
                    let half = batch.split_off(batch.len() / 2);
                    let no_permit = BatchPermit::default();
                    tokio::spawn(Arc::clone(&self).run_batch(half, no_permit, conflicts));
                }
            }
        }
        .boxed()
    }

    /// Takes the jobs of contended escrows out of the batch, and runs each alone.
    fn set_aside_contended(self: &Arc<Self>, batch: &mut Vec<WriteJob>) {
        let is_contended =
            |job: &mut WriteJob| self.contended.contains(job.request.command.escrow_id);
        for job in batch.extract_if(.., is_contended) {
            tokio::spawn(Arc::clone(self).run_contended(job));
        }
    }

    async fn run_contended(self: Arc<Self>, job: WriteJob) {
        let escrow = job.request.command.escrow_id;
        let last_start = job.deadline - LAST_ATTEMPT_TIME;

        while let Some(permit) = self.contended.wait_for_attempt(last_start).await {
            let alone = std::slice::from_ref(&job);
            let result = self
                .transactions
                .run(alone, &[], &mut BatchPermit::default())
                .await;

            match result {
                Ok(mut outcomes) => {
                    self.contended.remove(escrow).await;
                    // A lone command is never deferred, so this replies.
                    if let Some(outcome) = outcomes.pop() {
                        reply_or_keep(job, outcome);
                    }
                    return;
                }
                Err(BatchFailure { error, .. }) if error.is_transient() => {
                    self.contended.insert(escrow).await;
                    self.contended
                        .pause_after_conflict(permit, last_start)
                        .await;
                }
                Err(BatchFailure { error, .. }) => return job.reply(Err(error)),
            }
        }

        let busy = DbError::Busy("another transaction holds the escrow or its delivery");
        job.reply(Err(busy));
    }
}

fn fail_late_jobs(batch: &mut Vec<WriteJob>) {
    for job in batch.extract_if(.., |job| job.deadline <= Instant::now()) {
        let busy = DbError::Busy("it waited in the queue past its deadline");
        job.reply(Err(busy));
    }
}

/// Returns the jobs that need the next transaction.
fn reply_and_keep_deferred(batch: Vec<WriteJob>, outcomes: Vec<BatchOutcome>) -> Vec<WriteJob> {
    batch
        .into_iter()
        .zip(outcomes)
        .filter_map(|(job, outcome)| reply_or_keep(job, outcome))
        .collect()
}

/// Replies to the job, or gives it back if it was deferred.
fn reply_or_keep(job: WriteJob, outcome: BatchOutcome) -> Option<WriteJob> {
    match outcome {
        BatchOutcome::Done(applied) => job.reply(Ok(*applied)),
        BatchOutcome::Refused(refusal) => job.reply(Err(refusal.into())),
        BatchOutcome::Deferred => return Some(job),
    }
    None
}

/// A transient failure that no document caused. Halving would only add to MongoDB's load.
fn is_refusing_everyone(error: &DbError) -> bool {
    error.is_transient() && !error.is_conflict()
}

/// No single command causes an outage, and after an unconfirmed commit the writes must never run
/// again.
fn fails_whole_batch(error: &DbError) -> bool {
    error.is_outage() || matches!(error, DbError::Timeout | DbError::Unconfirmed(_))
}
