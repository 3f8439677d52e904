//! Whatever is waiting shares the next transaction; a lone command starts one at once.
//!
//! A batch gives up its permit as soon as it is sent to commit, so the wait for the disk and the
//! replicas overlaps with work.
//!
//! If MongoDB rejects a document, its command fails and the rest run again. A conflict is usually with a
//! passing write to a delivery, so the whole batch is tried again, and claims its deliveries before it reads. If
//! that keeps failing, or after any other failure, the batch is halved, and the halves run side by side until the command that caused it is alone.
//! While MongoDB itself is in passing trouble, the batch stays whole and waits longer each time.

use std::{mem::take, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::time::{Instant, sleep};

use super::{
    contended::ContendedEscrows,
    job::{Applied, LAST_ATTEMPT_TIME, Submission, WriteJob},
    transaction::{BatchFailure, BatchOutcome, Transactions},
};
use crate::{
    runtime::Workers,
    store::driver::{BatchPermit, DbError, Queue, fail_all},
};

/// A lone command's escrow counts as contended after this many conflicts, including those of the batches that it was in.
const CONFLICTS_BEFORE_CONTENDED: u32 = 4;
const CONFLICTS_BEFORE_HALVING: u32 = 3;
const PAUSE_BEFORE_HALVING: Duration = Duration::from_millis(25);

struct GroupCommit {
    transactions: Transactions,
    contended: ContendedEscrows,
}

pub fn start(transactions: Transactions, workers: &Workers) -> Queue<Submission, Applied> {
    let writer = Arc::new(GroupCommit {
        transactions,
        contended: ContendedEscrows::new(),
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
                for late in batch.extract_if(.., |job| job.deadline <= Instant::now()) {
                    late.reply(Err(DbError::Busy(
                        "it waited in the queue past its deadline",
                    )));
                }
                for job in batch.extract_if(.., |job| {
                    self.contended.contains(job.request.command.escrow_id)
                }) {
                    tokio::spawn(Arc::clone(&self).run_contended(job));
                }
                if batch.is_empty() {
                    return;
                }
                let error = match self
                    .transactions
                    .run(&batch, &take(&mut claims), &mut permit)
                    .await
                {
                    Ok(outcomes) => {
                        batch = batch
                            .into_iter()
                            .zip(outcomes)
                            .filter_map(reply_or_keep)
                            .collect();
                        continue;
                    }
                    Err(BatchFailure {
                        error,
                        culprit: Some(position),
                        ..
                    }) => {
                        batch.remove(position).reply(Err(error));
                        continue;
                    }
                    Err(BatchFailure { error, .. }) if fails_whole_batch(&error) => {
                        return fail_all(batch, error);
                    }
                    Err(BatchFailure {
                        error, deliveries, ..
                    }) => {
                        claims = deliveries;
                        error
                    }
                };
                conflicts += u32::from(error.is_conflict());
                if let [lone] = batch.as_mut_slice() {
                    if conflicts >= CONFLICTS_BEFORE_CONTENDED {
                        self.contended.insert(lone.request.command.escrow_id).await;
                    }
                    if !lone.wait_to_retry(&error).await {
                        return fail_all(batch, error);
                    }
                } else if is_refusing_everyone(&error) {
                    // The first has waited longest. Once its time is up, the next one sets the pace.
                    if !batch[0].wait_to_retry(&error).await {
                        batch.remove(0).reply(Err(error));
                    }
                } else if conflicts >= CONFLICTS_BEFORE_HALVING || !error.is_conflict() {
                    if !error.is_conflict() && !matches!(error, DbError::DuplicateKey) {
                        sleep(PAUSE_BEFORE_HALVING).await;
                    }
                    claims.clear();
                    let half = batch.split_off(batch.len() / 2);
                    tokio::spawn(Arc::clone(&self).run_batch(
                        half,
                        BatchPermit::default(),
                        conflicts,
                    ));
                }
            }
        }
        .boxed()
    }

    async fn run_contended(self: Arc<Self>, job: WriteJob) {
        let (escrow, last_start) = (
            job.request.command.escrow_id,
            job.deadline - LAST_ATTEMPT_TIME,
        );
        while let Some(permit) = self.contended.wait_for_attempt(last_start).await {
            match self
                .transactions
                .run(std::slice::from_ref(&job), &[], &mut BatchPermit::default())
                .await
            {
                Err(BatchFailure { error, .. }) if error.is_transient() => {
                    self.contended.insert(escrow).await;
                    self.contended
                        .pause_after_conflict(permit, last_start)
                        .await;
                }
                Err(BatchFailure { error, .. }) => return job.reply(Err(error)),
                Ok(mut outcomes) => {
                    self.contended.remove(escrow).await;
                    // A lone command is never deferred.
                    outcomes
                        .pop()
                        .and_then(|outcome| reply_or_keep((job, outcome)));
                    return;
                }
            }
        }
        job.reply(Err(DbError::Busy(
            "another transaction holds the escrow or its delivery",
        )));
    }
}

fn reply_or_keep((job, outcome): (WriteJob, BatchOutcome)) -> Option<WriteJob> {
    match outcome {
        BatchOutcome::Done(applied) => job.reply(Ok(*applied)),
        BatchOutcome::Refused(refusal) => job.reply(Err(refusal.into())),
        BatchOutcome::Deferred => return Some(job),
    }
    None
}

/// A failure that passes, and that no document caused. Halving would only send more.
fn is_refusing_everyone(error: &DbError) -> bool {
    error.is_transient() && !error.is_conflict()
}

/// No single command causes an outage, and after an unconfirmed commit the writes must never run again.
fn fails_whole_batch(error: &DbError) -> bool {
    error.is_outage() || matches!(error, DbError::Timeout | DbError::Unconfirmed(_))
}
