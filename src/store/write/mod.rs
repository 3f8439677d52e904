//! The write path that fund, release and refund share: read, decide, write.
//!
//! With transactions, concurrent commands share one (`group_commit`, `transaction`). Without,
//! each takes the few ordered steps in `standalone`.

mod batches;
mod group_commit;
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

pub use self::standalone::load_current;
use super::{Database, Fault, MAX_TASKS, StoreError, Topology};
use crate::{
    domain::{AuditEntry, Command, Escrow, Refusal},
    metrics::Metrics,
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

/// The outer error is the database's, the inner one the rules'.
pub type Verdict = Result<Result<Applied, Refusal>, StoreError>;

/// Set once, by whichever comes first: the commit's start or the caller's deadline. So a caller
/// who is told that nothing changed is never proved wrong by a late commit.
#[derive(PartialEq)]
enum Fate {
    Committing,
    Abandoned,
}

struct Job {
    command: Command,
    entry: AuditEntry,
    deadline: Instant,
    reply: oneshot::Sender<Verdict>,
    fate: Arc<OnceLock<Fate>>,
    delays: ExponentialBackoff,
    _permit: OwnedSemaphorePermit,
}

impl Job {
    fn may_commit(&self) -> bool {
        *self.fate.get_or_init(|| Fate::Committing) == Fate::Committing
    }

    fn answer(self, verdict: Verdict) {
        // The caller is gone only when its deadline has passed.
        self.reply.send(verdict).ok();
    }

    fn fail(self, fault: &Fault) {
        self.answer(match fault {
            Fault::HashTaken => Ok(Err(Refusal::HashReused)),
            Fault::ContractTaken => Ok(Err(Refusal::ContractInUse)),
            Fault::Unconfirmed(_) => Err(StoreError::OutcomeUnknown(fault.to_string())),
            _ => Err(StoreError::Unavailable(fault.to_string())),
        });
    }

    /// Pauses and says yes if the fault may pass and there is time for another attempt.
    async fn waits_to_retry(&mut self, fault: &Fault) -> bool {
        let in_time = |delay: &Duration| Instant::now() + *delay + LAST_ATTEMPT_TIME < self.deadline;
        match self.delays.next().filter(in_time) {
            Some(delay) if fault.is_transient() => {
                sleep(delay).await;
                true
            }
            _ => false,
        }
    }
}

struct Context {
    db: Database,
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
    pub fn start(db: Database, metrics: Arc<Metrics>) -> Self {
        let (queue, jobs) = mpsc::channel(MAX_TASKS);
        let context = Arc::new(Context { db, metrics });
        match context.db.topology {
            Topology::Standalone => tokio::spawn(standalone::serve(context, jobs)),
            Topology::ReplicaSet | Topology::Sharded => tokio::spawn(group_commit::serve(context, jobs)),
        };
        Self { queue }
    }

    pub async fn apply(
        &self,
        command: Command,
        entry: AuditEntry,
        deadline: Instant,
        permit: OwnedSemaphorePermit,
    ) -> Verdict {
        let (reply, verdict) = oneshot::channel();
        let fate = Arc::new(OnceLock::new());
        let job = Job {
            command,
            entry,
            deadline,
            reply,
            fate: Arc::clone(&fate),
            delays: RETRY_DELAYS.build(),
            _permit: permit,
        };
        self.queue.try_send(job).map_err(|_| StoreError::backlog())?;
        match timeout_at(deadline, verdict).await {
            Ok(Ok(verdict)) => verdict,
            _ => Err(match fate.get_or_init(|| Fate::Abandoned) {
                Fate::Abandoned => StoreError::Unavailable("no answer in time".to_owned()),
                Fate::Committing => {
                    StoreError::OutcomeUnknown("the commit was not confirmed in time".to_owned())
                }
            }),
        }
    }
}
