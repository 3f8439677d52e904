//! Turns a queue into batches: whatever is waiting goes together, and a lone item goes at once.
//!
//! One batch at a time holds the permit, and the next one grows meanwhile. It starts without the permit
//! once it is large enough, compared with the work that is already under way. So a few batches overlap
//! when MongoDB is far away, and they stay large when it is busy.

use std::{
    future::pending,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    time::timeout,
};

use crate::worker::{Round, Worker};

/// Larger batches measure no faster, and take more memory.
const FULL_BATCH: usize = 64;
/// A batch is large enough when the items at work are at most this many times its own.
const OVERLAP: usize = 3;
/// A batch that takes longer is waiting for something, and gives up the permit.
const STALL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct BatchPermit(Option<OwnedSemaphorePermit>);

impl BatchPermit {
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

/// Starts each batch as a task of its own.
pub struct Batcher<T, F> {
    queue: mpsc::Receiver<T>,
    one_at_a_time: Arc<Semaphore>,
    at_work: Arc<AtomicUsize>,
    task: F,
}

impl<T, F: Fn(Vec<T>, BatchPermit) -> Task, Task> Batcher<T, F> {
    pub fn new(queue: mpsc::Receiver<T>, task: F) -> Self {
        Self { queue, one_at_a_time: Arc::new(Semaphore::new(1)), at_work: Arc::default(), task }
    }
}

impl<T, F, Task> Worker for Batcher<T, F>
where
    T: Send + 'static,
    F: Fn(Vec<T>, BatchPermit) -> Task + Send + 'static,
    Task: Future<Output = ()> + Send + 'static,
{
    async fn round(&mut self) -> Round {
        let Some(first) = self.queue.recv().await else { return pending().await };
        let mut batch = vec![first];
        let mut acquire = pin!(Arc::clone(&self.one_at_a_time).acquire_owned());
        let permit = loop {
            let room = FULL_BATCH - batch.len();
            let is_large_enough = batch.len() * OVERLAP >= self.at_work.load(Ordering::Relaxed);
            tokio::select! {
                biased;
                added = self.queue.recv_many(&mut batch, room) => if added == 0 { break None },
                permit = &mut acquire => break permit.ok(),
                () = async {}, if is_large_enough => break None,
            }
        };
        let (size, at_work) = (batch.len(), Arc::clone(&self.at_work));
        at_work.fetch_add(size, Ordering::Relaxed);
        let task = (self.task)(batch, BatchPermit(permit));
        tokio::spawn(async move {
            task.await;
            at_work.fetch_sub(size, Ordering::Relaxed);
        });
        Ok(Duration::ZERO)
    }
}
