//! The write path that every operation shares: read the facts, decide, write the plan.
//!
//! With transactions, concurrent commands share one (`group_commit`, `transaction`). Without,
//! each takes the few ordered steps in `standalone`.

mod group_commit;
mod held;
mod standalone;
mod transaction;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::{
    sync::{OwnedSemaphorePermit, mpsc, oneshot},
    time::{Instant, sleep, timeout_at},
};
use tracing::Span;

pub use self::standalone::finish_then_read;
use super::{DbError, MAX_TASKS, StoreError, Topology, pool::Pool};
use crate::{
    domain::{Command, Escrow},
    metrics::Metrics,
    telemetry::TraceContext,
    worker::Workers,
};

const RETRY_DELAYS: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(2))
    .with_max_delay(Duration::from_millis(100))
    .with_jitter()
    .without_max_times();
/// Retries stop this long before the deadline, so that the caller hears "nothing changed" rather
/// than "unknown".
const LAST_ATTEMPT_TIME: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub struct Applied {
    pub escrow: Escrow,
    pub is_replay: bool,
}

impl Applied {
    pub fn change(escrow: Escrow) -> Self {
        Self { escrow, is_replay: false }
    }

    pub fn replay(escrow: Escrow) -> Self {
        Self { escrow, is_replay: true }
    }
}

/// Set once, by whichever comes first: the commit's start or the caller's deadline. So a caller
/// who is told that nothing changed is never proved wrong by a late commit.
#[derive(PartialEq)]
enum CommitState {
    Committing,
    Abandoned,
}

struct Job {
    command: Command,
    deadline: Instant,
    trace: TraceContext,
    sender: oneshot::Sender<Result<Applied, StoreError>>,
    commit_state: Arc<OnceLock<CommitState>>,
    delays: ExponentialBackoff,
    _permit: OwnedSemaphorePermit,
}

impl Job {
    fn may_commit(&self) -> bool {
        *self.commit_state.get_or_init(|| CommitState::Committing) == CommitState::Committing
    }

    fn reply(self, result: Result<Applied, StoreError>) {
        // The caller is gone only when its deadline has passed.
        self.sender.send(result).ok();
    }

    /// Pauses and returns true if the error may pass and there is time for another attempt.
    async fn wait_to_retry(&mut self, error: &DbError) -> bool {
        let in_time = |delay: &Duration| Instant::now() + *delay + LAST_ATTEMPT_TIME < self.deadline;
        match self.delays.next().filter(in_time) {
            Some(delay) if error.is_transient() => {
                sleep(delay).await;
                true
            }
            _ => false,
        }
    }
}

/// When the last of the jobs runs out of time.
fn last_deadline(jobs: &[Job]) -> Instant {
    jobs.iter().map(|job| job.deadline).max().unwrap_or_else(Instant::now)
}

fn fail_all(jobs: Vec<Job>, error: DbError) {
    let error = StoreError::from(error);
    jobs.into_iter().for_each(|job| job.reply(Err(error.clone())));
}

struct Context {
    pool: Pool,
    metrics: Arc<Metrics>,
}

impl Context {
    fn count_commit(&self, began: Instant, commands: usize) {
        self.metrics.commit_seconds.observe(began.elapsed().as_secs_f64());
        self.metrics.batch_size.observe(commands as f64);
    }
}

#[derive(Clone)]
pub struct Writer {
    queue: mpsc::Sender<Job>,
}

impl Writer {
    pub fn start(pool: Pool, metrics: Arc<Metrics>, workers: &Workers) -> Self {
        let (queue, jobs) = mpsc::channel(MAX_TASKS);
        let context = Arc::new(Context { pool, metrics });
        match context.pool.background().topology {
            Topology::Standalone => standalone::start(context, jobs, workers),
            Topology::ReplicaSet | Topology::Sharded => group_commit::start(context, jobs, workers),
        }
        Self { queue }
    }

    pub async fn apply(
        &self,
        command: Command,
        deadline: Instant,
        permit: OwnedSemaphorePermit,
    ) -> Result<Applied, StoreError> {
        let (sender, reply) = oneshot::channel();
        let commit_state = Arc::new(OnceLock::new());
        let job = Job {
            command,
            deadline,
            trace: TraceContext::of(&Span::current()),
            sender,
            commit_state: Arc::clone(&commit_state),
            delays: RETRY_DELAYS.build(),
            _permit: permit,
        };
        self.queue.try_send(job).map_err(|_| StoreError::backlog())?;
        if let Ok(Ok(result)) = timeout_at(deadline, reply).await {
            return result;
        }
        Err(match commit_state.get_or_init(|| CommitState::Abandoned) {
            CommitState::Abandoned => StoreError::Unavailable("no answer in time".to_owned()),
            CommitState::Committing => {
                StoreError::OutcomeUnknown("the commit was not confirmed in time".to_owned())
            }
        })
    }
}
