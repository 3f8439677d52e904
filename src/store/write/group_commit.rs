//! Whatever is waiting shares the next transaction; a lone command starts one at once.
//!
//! One batch at a time reads and writes. The next begins as soon as that one is sent to commit,
//! so the wait for the disk and the replicas overlaps with work. A full batch has nothing to
//! gain by waiting, and starts without the slot.
//!
//! A batch that fails is halved, and the halves run side by side, until the command at fault is
//! alone. That happens outside the slot, so the queue keeps moving.

use std::{pin::pin, sync::Arc, time::Duration};

use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    time::{Instant, timeout},
};

use super::{Context, Job, transaction};
use crate::store::{Fault, StoreError};

/// Larger batches measure no faster, and take more memory.
const FULL_BATCH: usize = 64;
/// A batch that takes longer is waiting for something, and gives up the slot.
const STALL: Duration = Duration::from_millis(100);

pub(super) async fn serve(context: Arc<Context>, mut queue: mpsc::Receiver<Job>) {
    let one_at_a_time = Arc::new(Semaphore::new(1));
    while let Some(first) = queue.recv().await {
        let mut batch = vec![first];
        let mut turn = pin!(Arc::clone(&one_at_a_time).acquire_owned());
        let slot = loop {
            let room = FULL_BATCH - batch.len();
            tokio::select! {
                biased;
                added = queue.recv_many(&mut batch, room) => if added == 0 { break None },
                slot = &mut turn => break slot.ok(),
            }
        };
        tokio::spawn(carry_out(Arc::clone(&context), batch, slot));
    }
}

/// Answers every job. Boxed because it spawns itself.
fn carry_out(
    context: Arc<Context>,
    mut batch: Vec<Job>,
    mut slot: Option<OwnedSemaphorePermit>,
) -> BoxFuture<'static, ()> {
    async move {
        loop {
            for late in batch.extract_if(.., |job| job.deadline <= Instant::now()) {
                late.answer(Err(StoreError::Unavailable("its turn came too late".to_owned())));
            }
            if batch.is_empty() {
                return;
            }
            let prepared = in_slot(slot.take(), transaction::prepare(&context.db, &mut batch));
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
                        tokio::spawn(carry_out(Arc::clone(&context), half, None));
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

async fn in_slot<T>(slot: Option<OwnedSemaphorePermit>, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    let early = timeout(STALL, &mut work).await;
    drop(slot);
    match early {
        Ok(result) => result,
        Err(_) => work.await,
    }
}
