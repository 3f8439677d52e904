//! Whatever is waiting shares the next transaction; a lone command starts one at once.
//!
//! One batch at a time reads and writes. The next begins as soon as that one is sent to commit,
//! so the wait for the disk and the replicas overlaps with work.
//!
//! A batch that fails is halved, and the halves run side by side, until the command that caused
//! it is alone. The halves hold no permit, so the queue keeps moving.

use std::sync::Arc;

use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};
use tokio::{sync::mpsc, time::Instant};

use super::{
    Context, Job,
    batches::{BatchPermit, Batcher},
    fail_all,
    transaction::{self, BatchOutcome},
};
use crate::{
    store::{DbError, StoreError},
    worker::Workers,
};

pub(super) fn start(context: Arc<Context>, queue: mpsc::Receiver<Job>, workers: &Workers) {
    workers.spawn(
        "writer",
        Batcher::new(queue, move |batch, permit| run_batch(Arc::clone(&context), batch, permit)),
    );
}

/// Replies to every job. Boxed because it spawns itself.
fn run_batch(context: Arc<Context>, mut batch: Vec<Job>, mut permit: BatchPermit) -> BoxFuture<'static, ()> {
    async move {
        loop {
            for late in batch.extract_if(.., |job| job.deadline <= Instant::now()) {
                late.reply(Err(StoreError::Unavailable(
                    "it waited in the queue past its deadline".to_owned(),
                )));
            }
            if batch.is_empty() {
                return;
            }
            let prepared = permit.hold_during(transaction::prepare(&context.db, &batch));
            match prepared.and_then(|prepared| prepared.commit(&context)).await {
                Ok(outcomes) => batch = batch.into_iter().zip(outcomes).filter_map(reply_or_keep).collect(),
                Err(error) if fails_whole_batch(&error) => return fail_all(batch, error),
                Err(error) => {
                    if let [lone] = batch.as_mut_slice() {
                        if !lone.wait_to_retry(&error).await {
                            return fail_all(batch, error);
                        }
                    } else {
                        let half = batch.split_off(batch.len() / 2);
                        tokio::spawn(run_batch(Arc::clone(&context), half, BatchPermit::default()));
                    }
                }
            }
        }
    }
    .boxed()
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
    error.is_outage() || matches!(error, DbError::Unconfirmed(_))
}
