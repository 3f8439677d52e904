//! Whatever is waiting shares the next transaction; a lone command starts one at once.
//!
//! A batch gives up its permit as soon as it is sent to commit, so the wait for the disk and the
//! replicas overlaps with work.
//!
//! If MongoDB rejects a document, its command fails and the rest run again. A conflict is usually with a
//! passing write to a delivery, so the whole batch is tried again, and claims its deliveries before it reads. If
//! that keeps failing, or after any other failure, the batch is halved, and the halves run side by side until the command that caused it is alone.

use std::{mem::take, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::{sync::mpsc, time::Instant};
use tracing::{Instrument, field::Empty, info_span};

use super::{
    Context, Job, LAST_ATTEMPT_TIME, fail_all,
    held::HeldEscrows,
    transaction::{self, BatchOutcome, Failure},
};
use crate::{
    domain::Id,
    store::{
        DbError, StoreError,
        batches::{BatchPermit, Batcher},
    },
    telemetry::TraceContext,
    worker::Workers,
};

/// A lone command's escrow counts as held after this many conflicts, including those of the batches that it was in.
const CONFLICTS_BEFORE_HELD: u32 = 4;
const CONFLICTS_BEFORE_HALVING: u32 = 3;

struct GroupCommit {
    context: Arc<Context>,
    held: HeldEscrows,
}

pub(super) fn start(context: Arc<Context>, queue: mpsc::Receiver<Job>, workers: &Workers) {
    let writer = Arc::new(GroupCommit { context, held: HeldEscrows::new() });
    workers.spawn(
        "writer",
        Batcher::new(queue, move |batch, permit| Arc::clone(&writer).run_batch(batch, permit, 0)),
    );
}

impl GroupCommit {
    /// Replies to every job. Boxed because it spawns itself.
    fn run_batch(
        self: Arc<Self>,
        mut batch: Vec<Job>,
        mut permit: BatchPermit,
        mut conflicts: u32,
    ) -> BoxFuture<'static, ()> {
        async move {
            let mut claims = Vec::new();
            loop {
                for late in batch.extract_if(.., |job| job.deadline <= Instant::now()) {
                    late.reply(Err(StoreError::Unavailable(
                        "it waited in the queue past its deadline".to_owned(),
                    )));
                }
                for job in batch.extract_if(.., |job| self.held.contains(job.command.escrow_id)) {
                    tokio::spawn(Arc::clone(&self).run_held(job));
                }
                if batch.is_empty() {
                    return;
                }
                let error = match self.attempt(&batch, &take(&mut claims), &mut permit).await {
                    Ok(outcomes) => {
                        batch = batch.into_iter().zip(outcomes).filter_map(reply_or_keep).collect();
                        continue;
                    }
                    Err(Failure { error, culprit: Some(position), .. }) => {
                        batch.remove(position).reply(Err(error.into()));
                        continue;
                    }
                    Err(Failure { error, .. }) if fails_whole_batch(&error) => return fail_all(batch, error),
                    Err(Failure { error, deliveries, .. }) => {
                        claims = deliveries;
                        error
                    }
                };
                conflicts += u32::from(error.is_conflict());
                if let [lone] = batch.as_mut_slice() {
                    if conflicts >= CONFLICTS_BEFORE_HELD {
                        self.held.insert(lone.command.escrow_id).await;
                    }
                    if !lone.wait_to_retry(&error).await {
                        return fail_all(batch, error);
                    }
                } else if conflicts >= CONFLICTS_BEFORE_HALVING || !error.is_conflict() {
                    claims.clear();
                    let half = batch.split_off(batch.len() / 2);
                    tokio::spawn(Arc::clone(&self).run_batch(half, BatchPermit::default(), conflicts));
                }
            }
        }
        .boxed()
    }

    async fn run_held(self: Arc<Self>, job: Job) {
        let (escrow, last_start) = (job.command.escrow_id, job.deadline - LAST_ATTEMPT_TIME);
        while let Some(permit) = self.held.wait_for_attempt(last_start).await {
            match self.attempt(std::slice::from_ref(&job), &[], &mut BatchPermit::default()).await {
                Err(Failure { error, .. }) if error.is_transient() => {
                    self.held.insert(escrow).await;
                    self.held.pause_after_conflict(permit, last_start).await;
                }
                Err(Failure { error, .. }) => return job.reply(Err(error.into())),
                Ok(mut outcomes) => {
                    self.held.remove(escrow).await;
                    // A lone command is never deferred.
                    outcomes.pop().and_then(|outcome| reply_or_keep((job, outcome)));
                    return;
                }
            }
        }
        job.reply(Err(StoreError::Unavailable(
            "another transaction holds the escrow or its delivery".to_owned(),
        )));
    }

    async fn attempt(
        &self,
        jobs: &[Job],
        claims: &[Id],
        permit: &mut BatchPermit,
    ) -> Result<Vec<BatchOutcome>, Failure> {
        let span = TraceContext::shared_span(jobs.iter().map(|job| &job.trace), || {
            info_span!(
                "transaction",
                otel.kind = "client",
                otel.status_code = Empty,
                db.system.name = "mongodb",
                commands = jobs.len() as i64
            )
        });
        let run = async {
            Ok(permit
                .hold_during(transaction::prepare(&self.context, jobs, claims))
                .await?
                .commit(&self.context)
                .await?)
        };
        let result = run.instrument(span.clone()).await;
        span.record("otel.status_code", result.is_err().then_some("error"));
        result
    }
}

fn reply_or_keep((job, outcome): (Job, BatchOutcome)) -> Option<Job> {
    match outcome {
        BatchOutcome::Done(applied) => job.reply(Ok(*applied)),
        BatchOutcome::Refused(refusal) => job.reply(Err(refusal.into())),
        BatchOutcome::Deferred => return Some(job),
    }
    None
}

/// No single command causes an outage, and after an unconfirmed commit the writes must never run again.
fn fails_whole_batch(error: &DbError) -> bool {
    error.is_outage() || matches!(error, DbError::Timeout | DbError::Unconfirmed(_))
}
