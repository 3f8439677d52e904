//! What a command would come to now, without writing.
//!
//! Everyone who waits for a lock asks this. One set of queries each would open dozens of connections
//! and starve the very transaction that they wait for, so concurrent previews share their reads.

use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, timeout_at},
};

use super::{
    DbError, MAX_TASKS, StoreError,
    batches::{BatchPermit, Batcher},
    facts::FactsBatch,
    pool::Pool,
};
use crate::{
    domain::{Command, Decision},
    worker::Workers,
};

type Preview = Result<Option<Decision>, StoreError>;

struct Job {
    command: Command,
    deadline: Instant,
    sender: oneshot::Sender<Preview>,
}

#[derive(Clone)]
pub struct Previewer(mpsc::Sender<Job>);

impl Previewer {
    pub fn start(pool: Pool, workers: &Workers) -> Self {
        let (queue, jobs) = mpsc::channel(MAX_TASKS);
        workers.spawn(
            "previewer",
            Batcher::new(jobs, move |jobs, permit| run_batch(pool.clone(), jobs, permit)),
        );
        Self(queue)
    }

    pub async fn preview(&self, command: Command, deadline: Instant) -> Preview {
        let (sender, reply) = oneshot::channel();
        self.0.try_send(Job { command, deadline, sender }).map_err(|_| StoreError::backlog())?;
        timeout_at(deadline, reply).await.ok().and_then(Result::ok).ok_or(DbError::Timeout)?
    }
}

async fn run_batch(pool: Pool, jobs: Vec<Job>, mut permit: BatchPermit) {
    let db = pool.until(jobs.iter().map(|job| job.deadline).max().unwrap_or_else(Instant::now));
    let commands: Vec<&Command> = jobs.iter().map(|job| &job.command).collect();
    let batch = permit.hold_during(FactsBatch::read(&db, None, &commands)).await.map_err(StoreError::from);
    for Job { command, sender, .. } in jobs {
        let preview = match &batch {
            Err(error) => Err(error.clone()),
            Ok(batch) if batch.pending_writes(&command).is_some() => Ok(None),
            Ok(batch) => batch.decide(&command).map(Some).map_err(Into::into),
        };
        sender.send(preview).ok();
    }
}
