//! Stores the audit entries of refusals, failures and replays, behind the replies.

use std::{sync::Arc, time::Duration};

use backon::{ConstantBuilder, Retryable};
use tokio::{sync::mpsc, time::Instant};
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

use crate::{
    domain::AuditEntry,
    metrics::Metrics,
    store::Store,
    worker::{Round, Worker, Workers},
};

const MAX_QUEUED: usize = 10_000;
const MAX_PER_WRITE: usize = 500;
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
/// Long enough to sit out an election.
const RETRIES: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_secs(1)).with_max_times(15);

/// The token makes shutdown wait for the entry.
type Queued = (AuditEntry, TaskTrackerToken);

#[derive(Clone)]
pub struct AuditQueue {
    queue: mpsc::Sender<Queued>,
    metrics: Arc<Metrics>,
    tasks: TaskTracker,
}

impl AuditQueue {
    pub fn start(store: Store, metrics: Arc<Metrics>, tasks: TaskTracker, workers: &Workers) -> Self {
        let (queue, entries) = mpsc::channel(MAX_QUEUED);
        workers.spawn("audit writer", AuditWriter { store, queue: entries, metrics: Arc::clone(&metrics) });
        Self { queue, metrics, tasks }
    }

    /// Never waits and never fails: an entry that finds the queue full is counted and left to the log.
    pub fn add(&self, entry: AuditEntry) {
        if self.queue.try_send((entry, self.tasks.token())).is_err() {
            self.metrics.audit_dropped.inc();
        }
    }
}

struct AuditWriter {
    store: Store,
    queue: mpsc::Receiver<Queued>,
    metrics: Arc<Metrics>,
}

impl Worker for AuditWriter {
    async fn round(&mut self) -> Round {
        let mut batch = Vec::new();
        self.queue.recv_many(&mut batch, MAX_PER_WRITE).await;
        let (entries, _tokens): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
        let write = || self.store.record(entries.clone(), Instant::now() + WRITE_TIMEOUT);
        if let Err(error) = write.retry(RETRIES).await {
            self.metrics.audit_dropped.inc_by(entries.len() as u64);
            return Err(error.into());
        }
        Ok(Duration::ZERO)
    }
}
