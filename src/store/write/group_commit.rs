//! Whatever is waiting shares the next transaction; a lone command starts one at once.
//!
//! One batch at a time reads and writes. The next begins as soon as that one is sent to commit,
//! so the wait for the disk and the replicas overlaps with work.
//!
//! A batch that fails is halved, and the halves run side by side, until the command at fault is
//! alone. That happens outside the slot, so the queue keeps moving.

use std::sync::Arc;

use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};
use tokio::{sync::mpsc, time::Instant};

use super::{
    Context, Job,
    batches::{self, Slot},
    transaction,
};
use crate::store::{Fault, StoreError};

pub(super) async fn serve(context: Arc<Context>, queue: mpsc::Receiver<Job>) {
    batches::serve(queue, |batch, slot| carry_out(Arc::clone(&context), batch, slot)).await;
}

/// Answers every job. Boxed because it spawns itself.
fn carry_out(context: Arc<Context>, mut batch: Vec<Job>, mut slot: Slot) -> BoxFuture<'static, ()> {
    async move {
        loop {
            for late in batch.extract_if(.., |job| job.deadline <= Instant::now()) {
                late.answer(Err(StoreError::Unavailable("its turn came too late".to_owned())));
            }
            if batch.is_empty() {
                return;
            }
            let prepared = slot.hold_during(transaction::prepare(&context.db, &mut batch));
            match prepared.and_then(|prepared| prepared.commit(&context)).await {
                Ok(rulings) => batch = batch.into_iter().zip(rulings).filter_map(answer_or_keep).collect(),
                Err(fault) if is_everyones(&fault) => {
                    return batch.into_iter().for_each(|job| job.fail(&fault));
                }
                Err(fault) => {
                    if let [lone] = batch.as_mut_slice() {
                        if !lone.waits_to_retry(&fault).await {
                            return batch.into_iter().for_each(|job| job.fail(&fault));
                        }
                    } else {
                        let half = batch.split_off(batch.len() / 2);
                        tokio::spawn(carry_out(Arc::clone(&context), half, Slot::default()));
                    }
                }
            }
        }
    }
    .boxed()
}

fn answer_or_keep((job, ruling): (Job, transaction::Ruling)) -> Option<Job> {
    match ruling {
        transaction::Ruling::Decided(result) => {
            job.answer(Ok(*result));
            None
        }
        transaction::Ruling::Deferred => Some(job),
    }
}

/// No single command is to blame, and after an unconfirmed commit the body must never run again.
fn is_everyones(fault: &Fault) -> bool {
    fault.is_outage() || matches!(fault, Fault::Unconfirmed(_))
}
