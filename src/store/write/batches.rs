//! Turns a queue into batches: whatever is waiting goes together, and a lone item goes at once.
//!
//! One batch at a time has the slot, and the next one grows meanwhile. A full batch has nothing
//! to gain by waiting, and starts without it.

use std::{pin::pin, sync::Arc, time::Duration};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    time::timeout,
};

/// Larger batches measure no faster, and take more memory.
const FULL_BATCH: usize = 64;
/// A batch that takes longer is waiting for something, and gives up the slot.
const STALL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Slot(Option<OwnedSemaphorePermit>);

impl Slot {
    /// Holds the next batch back until `work` is done or has stalled.
    pub async fn hold_during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        let early = timeout(STALL, &mut work).await;
        self.0 = None;
        match early {
            Ok(result) => result,
            Err(_) => work.await,
        }
    }
}

/// Runs each batch as a task of its own, until the queue closes.
pub async fn serve<T, Task>(mut queue: mpsc::Receiver<T>, task: impl Fn(Vec<T>, Slot) -> Task)
where
    Task: Future<Output = ()> + Send + 'static,
{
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
        tokio::spawn(task(batch, Slot(slot)));
    }
}
