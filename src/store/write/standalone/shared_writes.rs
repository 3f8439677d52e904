//! Concurrent writes to one collection share a command and its wait for the journal. Each has its own result.

use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use crate::{
    store::{
        DbError, MAX_TASKS,
        batches::{BatchPermit, Batcher},
        document::Write,
        pool::Pool,
        statement,
    },
    worker::Workers,
};

struct Queued {
    write: Write,
    deadline: Instant,
    sender: oneshot::Sender<Result<(), DbError>>,
}

pub struct SharedWrites(mpsc::Sender<Queued>);

impl SharedWrites {
    pub fn start(name: &'static str, collection: &'static str, pool: Pool, workers: &Workers) -> Self {
        let (queue, queued) = mpsc::channel(MAX_TASKS);
        workers.spawn(
            name,
            Batcher::new(queued, move |batch, permit| send_batch(pool.clone(), collection, batch, permit)),
        );
        Self(queue)
    }

    /// The write is on disk when this succeeds.
    pub async fn send(&self, write: Write, deadline: Instant) -> Result<(), DbError> {
        let (sender, result) = oneshot::channel();
        self.0.send(Queued { write, deadline, sender }).await.map_err(|_| DbError::Timeout)?;
        result.await.unwrap_or(Err(DbError::Timeout))
    }
}

async fn send_batch(pool: Pool, collection: &str, batch: Vec<Queued>, mut permit: BatchPermit) {
    let db = pool.until(batch.iter().map(|it| it.deadline).max().unwrap_or_else(Instant::now));
    let (writes, senders): (Vec<_>, Vec<_>) = batch.into_iter().map(|it| (it.write, it.sender)).unzip();
    let results = permit.hold_during(statement::send_each(&db, collection, writes)).await;
    for (sender, result) in senders.into_iter().zip(results) {
        sender.send(result).ok();
    }
}
