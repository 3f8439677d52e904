//! A queue of jobs that each wait for a reply, served in batches: whatever is waiting goes
//! together, and a lone item goes at once.
//!
//! One batch at a time holds the permit, and the next one grows meanwhile. It starts without the
//! permit once it is large enough, compared with the work that is already under way. So a few
//! batches overlap when MongoDB is far away, and they stay large when it is busy.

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
    sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot},
    time::{Instant, timeout},
};

use super::error::DbError;
use crate::runtime::{Round, Worker, Workers};

/// Bounds the work that can pile up behind a database that has stopped answering.
pub const MAX_WAITING: usize = 8192;
/// A larger batch spreads a transaction's fixed costs further, and takes more memory.
const FULL_BATCH: usize = 128;
/// A batch is large enough when the items at work are at most this many times its own.
const OVERLAP: usize = 3;
/// With more items at work than this, fixed costs matter more than waiting, so a batch must match
/// their number.
const BUSY: usize = 64;
/// A batch that takes longer is waiting for something, and gives up the permit.
const STALL: Duration = Duration::from_millis(100);

pub struct Job<Request, Reply> {
    pub request: Request,
    pub deadline: Instant,
    sender: oneshot::Sender<Result<Reply, DbError>>,
}

impl<Request, Reply> Job<Request, Reply> {
    pub fn reply(self, reply: Result<Reply, DbError>) {
        // The caller is gone only when its deadline has passed.
        self.sender.send(reply).ok();
    }
}

/// When the last of the jobs runs out of time.
pub fn last_deadline<Request, Reply>(jobs: &[Job<Request, Reply>]) -> Instant {
    jobs.iter()
        .map(|job| job.deadline)
        .max()
        .unwrap_or_else(Instant::now)
}

pub fn fail_all<Request, Reply>(jobs: Vec<Job<Request, Reply>>, error: DbError) {
    for job in jobs {
        job.reply(Err(error.clone()));
    }
}

pub struct Queue<Request, Reply>(mpsc::Sender<Job<Request, Reply>>);

impl<Request, Reply> Clone for Queue<Request, Reply> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<Request: Send + 'static, Reply: Send + 'static> Queue<Request, Reply> {
    /// `task` gets each batch, and replies to its jobs.
    pub fn start<Task: Future<Output = ()> + Send + 'static>(
        name: &'static str,
        workers: &Workers,
        task: impl Fn(Vec<Job<Request, Reply>>, BatchPermit) -> Task + Send + 'static,
    ) -> Self {
        let (sender, queue) = mpsc::channel(MAX_WAITING);
        workers.spawn(
            name,
            Batcher {
                queue,
                one_at_a_time: Arc::new(Semaphore::new(1)),
                at_work: Arc::default(),
                task,
            },
        );
        Self(sender)
    }

    /// The reply may take until the last deadline in the job's batch.
    pub async fn ask(&self, request: Request, deadline: Instant) -> Result<Reply, DbError> {
        let (sender, reply) = oneshot::channel();
        let job = Job {
            request,
            deadline,
            sender,
        };
        self.0.try_send(job).map_err(|_| DbError::BACKLOG)?;

        reply.await.unwrap_or(Err(DbError::Timeout))
    }
}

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

const IDLE_ROUND: Duration = Duration::from_secs(30);

/// Starts each batch as a task of its own.
struct Batcher<T, F> {
    queue: mpsc::Receiver<T>,
    one_at_a_time: Arc<Semaphore>,
    at_work: Arc<AtomicUsize>,
    task: F,
}

impl<T, F, Task> Worker for Batcher<T, F>
where
    T: Send + 'static,
    F: Fn(Vec<T>, BatchPermit) -> Task + Send + 'static,
    Task: Future<Output = ()> + Send + 'static,
{
    async fn round(&mut self) -> Round {
        // End the round even when idle, to show that the worker is alive.
        let Ok(first) = timeout(IDLE_ROUND, self.queue.recv()).await else {
            return Ok(Duration::ZERO);
        };
        let Some(first) = first else {
            return pending().await;
        };

        let mut batch = vec![first];
        let mut acquire = pin!(Arc::clone(&self.one_at_a_time).acquire_owned());
        let permit = loop {
            let room = FULL_BATCH - batch.len();
            let at_work = self.at_work.load(Ordering::Relaxed);
            let overlap = if at_work > BUSY { 1 } else { OVERLAP };
            let is_large_enough = batch.len() * overlap >= at_work;

            tokio::select! {
                biased;
                added = self.queue.recv_many(&mut batch, room) => if added == 0 { break None },
                permit = &mut acquire => break permit.ok(),
                () = async {}, if is_large_enough => break None,
            }
        };

        let size = batch.len();
        let at_work = Arc::clone(&self.at_work);
        at_work.fetch_add(size, Ordering::Relaxed);
        let task = (self.task)(batch, BatchPermit(permit));
        tokio::spawn(async move {
            task.await;
            at_work.fetch_sub(size, Ordering::Relaxed);
        });
        Ok(Duration::ZERO)
    }
}
