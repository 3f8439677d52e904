//! The lock on one escrow: Redlock, where a single server is a quorum of one.
//!
//! A caller sets the key to a random token on every node at once, and holds the lock when a
//! majority has agreed and some of the TTL is left. Only that token frees or extends it.
//!
//! The lock makes callers take turns, but correctness does not depend on it. A lease can run out
//! under a paused process and a failover can lose it, so the store checks every write again.

mod inspect;
mod quorum;

use std::{sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::stream::{self, FuturesUnordered};
use redis::Cmd;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until, timeout_at},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::{debug, warn};
use uuid::Uuid;

use self::quorum::{Answer, majority};
pub use self::{
    inspect::{ActiveLock, ActiveLocks},
    quorum::LockError,
};
use super::pool::{Connection, Node, RESPONSE_TIMEOUT, Redis, RedisFailure};
use crate::{config::LockConfig, domain::Id, runtime::Metrics};

/// The Node backend locks the same keys.
const KEY_PREFIX: &str = "escrow:release:";

// The scripts are sent whole with EVAL, so a restart or `SCRIPT FLUSH` cannot take them away.
const UNLOCK: &str = r"
    if redis.call('GET', KEYS[1]) == ARGV[1] then
        return redis.call('DEL', KEYS[1])
    end
    return 0";
const EXTEND: &str = r"
    if redis.call('GET', KEYS[1]) == ARGV[1] then
        return redis.call('PEXPIRE', KEYS[1], ARGV[2])
    end
    return 0";

/// One attempt at a lock: the key, and the token that is ours alone.
struct Lease {
    key: String,
    token: String,
    ttl_ms: u64,
    /// Cancelled when the lock is no longer wanted, whether or not it was won.
    ended: CancellationToken,
}

impl Lease {
    /// `SET key token NX PX ttl` takes the key only if it is free. The key expires if we crash.
    fn lock_command(&self) -> Cmd {
        let mut set = redis::cmd("SET");
        set.arg(&self.key)
            .arg(&self.token)
            .arg("NX")
            .arg("PX")
            .arg(self.ttl_ms);
        set
    }

    fn extend_command(&self) -> Cmd {
        let mut eval = redis::cmd("EVAL");
        eval.arg(EXTEND)
            .arg(1)
            .arg(&self.key)
            .arg(&self.token)
            .arg(self.ttl_ms);
        eval
    }
}

fn unlock_command(key: &str, token: &[u8]) -> Cmd {
    let mut eval = redis::cmd("EVAL");
    eval.arg(UNLOCK).arg(1).arg(key).arg(token);
    eval
}

pub struct Locks {
    redis: Redis,
    config: LockConfig,
    metrics: Arc<Metrics>,
    /// Shutdown waits for these, so that no key outlives the process.
    tasks: TaskTracker,
}

impl Locks {
    /// [`LockError::cause`], and the two steps at which a held lock can turn out to be lost.
    pub const FAILURE_CAUSES: [&str; 6] = [
        "timeout",
        "redis",
        "pool",
        "breaker_open",
        "extend",
        "unlock",
    ];

    pub fn new(
        redis: Redis,
        config: LockConfig,
        metrics: Arc<Metrics>,
        tasks: TaskTracker,
    ) -> Self {
        Self {
            redis,
            config,
            metrics,
            tasks,
        }
    }

    /// One attempt, which ends by `deadline`.
    pub async fn try_lock(
        self: &Arc<Self>,
        escrow: Id,
        deadline: Instant,
    ) -> Result<Lock, LockError> {
        let lease = Arc::new(Lease {
            key: Self::key(escrow),
            token: format!("escrow-release-{}", Uuid::new_v4().simple()),
            ttl_ms: u64::try_from(self.config.ttl.as_millis()).unwrap_or(u64::MAX),
            ended: CancellationToken::new(),
        });

        let nodes = self.redis.nodes();
        let (locked_sender, mut locked) = mpsc::channel(nodes.len());
        let (unlocked_sender, unlocked) = mpsc::channel(nodes.len());
        let mut lock = Lock {
            locks: Arc::clone(self),
            lease,
            asked_at: Instant::now(),
            unlocked,
        };
        for node in nodes {
            self.tasks.spawn(hold_on_node(
                Arc::clone(&lock.lease),
                Arc::clone(node),
                locked_sender.clone(),
                unlocked_sender.clone(),
            ));
        }
        drop(locked_sender);
        drop(unlocked_sender);

        // A majority that arrives after the validity has run out is no lock.
        let too_late = deadline.min(lock.asked_at + self.validity());
        let answers = stream::poll_fn(|context| locked.poll_recv(context));
        if let Err(error) = majority(&self.redis, answers, too_late).await {
            lock.give_back(deadline).await;
            return Err(error);
        }

        debug!(key = lock.lease.key, "Lock taken");
        let extending = Arc::clone(self).keep_extending(Arc::clone(&lock.lease), lock.asked_at);
        let ended = lock.lease.ended.clone();
        tokio::spawn(ended.run_until_cancelled_owned(extending));
        Ok(lock)
    }

    /// Extends the lease whenever a third of it is left.
    async fn keep_extending(self: Arc<Self>, lease: Arc<Lease>, mut asked_at: Instant) {
        let validity = self.validity();
        loop {
            sleep_until(asked_at + validity * 2 / 3).await;
            let expiry = asked_at + validity;
            asked_at = Instant::now();

            let answers: FuturesUnordered<_> = self
                .redis
                .nodes()
                .iter()
                .map(|node| extend_on_node(&lease, node))
                .collect();
            if let Err(error) = majority(&self.redis, answers, expiry).await {
                self.report_lost(&lease, "extend", &error);
                return;
            }
            debug!(key = lease.key, "Lock extended");
        }
    }

    /// The TTL less the clock drift that Redlock allows for: 1% and 2 ms.
    fn validity(&self) -> Duration {
        let drift = self.config.ttl / 100 + Duration::from_millis(2);
        self.config.ttl.saturating_sub(drift)
    }

    fn report_lost(&self, lease: &Lease, step: &'static str, error: &LockError) {
        self.count_failure(step);
        match error {
            LockError::HeldByOther => warn!(
                key = lease.key,
                step, "The lock had expired or been removed"
            ),
            _ => warn!(key = lease.key, step, cause = %error, "The lock is left to expire"),
        }
    }

    pub fn key(escrow: Id) -> String {
        format!("{KEY_PREFIX}{escrow}")
    }

    /// The pauses between attempts: doubling, give or take half the first.
    pub fn retry_delays(&self) -> impl Iterator<Item = Duration> + use<> {
        retry_delays(self.config)
    }

    pub fn count_failure(&self, cause: &'static str) {
        self.metrics
            .lock_failures
            .get_or_create(&[("cause", cause)])
            .inc();
    }
}

/// A held lock, which extends itself. Dropping it unlocks in the background.
pub struct Lock {
    locks: Arc<Locks>,
    lease: Arc<Lease>,
    asked_at: Instant,
    unlocked: mpsc::Receiver<Answer>,
}

impl Lock {
    /// Has every node run the unlock script, and waits for a majority. If that fails, the lock
    /// expires by itself.
    pub async fn unlock(mut self, deadline: Instant) {
        let held_for = self.asked_at.elapsed().as_secs_f64();
        self.locks.metrics.lock_hold_seconds.observe(held_for);

        // This wakes each node's `hold_on_node`, which runs the script.
        self.lease.ended.cancel();

        let is_cut_short = deadline < Instant::now() + RESPONSE_TIMEOUT;
        let answers = stream::poll_fn(|context| self.unlocked.poll_recv(context));
        match majority(&self.locks.redis, answers, answer_deadline(deadline)).await {
            Ok(()) => debug!(key = self.lease.key, "Lock freed"),
            // The work left Redis no time to answer. The unlock goes on in the background.
            Err(LockError::Redis(RedisFailure::Timeout)) if is_cut_short => {}
            Err(error) => self.locks.report_lost(&self.lease, "unlock", &error),
        }
    }

    /// Frees the minority of nodes that granted a lock which was not won.
    async fn give_back(&mut self, deadline: Instant) {
        self.lease.ended.cancel();
        let all_unlocked = async { while self.unlocked.recv().await.is_some() {} };
        timeout_at(answer_deadline(deadline), all_unlocked)
            .await
            .ok();
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        self.lease.ended.cancel();
    }
}

/// Sets the key on one node, waits until the lock is no longer wanted, and frees the key. It runs
/// as a task of its own, so a slow node holds nobody up and an abandoned request still unlocks.
async fn hold_on_node(
    lease: Arc<Lease>,
    node: Arc<Node>,
    locked: mpsc::Sender<Answer>,
    unlocked: mpsc::Sender<Answer>,
) {
    // Sending fails once a majority has answered, because nobody listens any more.
    let mut connection = match node.connection().await {
        Ok(connection) => connection,
        Err(failure) => {
            locked.try_send(Err(failure)).ok();
            return;
        }
    };

    let answer = connection.run(&lease.lock_command()).await;
    if answer.is_ok() {
        node.traffic.note_success();
    }
    locked.try_send(answer).ok();
    drop(locked);

    // The key is freed whatever the answer was. A SET whose reply was lost may have taken the key,
    // and when the Cluster client repeats that SET, it is told that the key is taken.
    lease.ended.cancelled().await;
    let answer = unlock_on_node(&lease, &node, connection).await;
    unlocked.try_send(answer).ok();
}

/// Tries the SET's own connection first, so that a frozen node later runs the two in order.
async fn unlock_on_node(lease: &Lease, node: &Node, mut connection: Connection) -> Answer {
    let unlock = unlock_command(&lease.key, lease.token.as_bytes());
    match connection.run(&unlock).await {
        Err(_) => node.connection().await?.run(&unlock).await,
        answer => answer,
    }
}

async fn extend_on_node(lease: &Lease, node: &Node) -> Answer {
    node.connection().await?.run(&lease.extend_command()).await
}

fn answer_deadline(deadline: Instant) -> Instant {
    deadline.min(Instant::now() + RESPONSE_TIMEOUT)
}

fn retry_delays(config: LockConfig) -> impl Iterator<Item = Duration> {
    let first = config.retry_delay;
    let doubling = ExponentialBuilder::new()
        .with_min_delay(first)
        .with_max_times(config.retry_count)
        .build();
    doubling.map(move |delay| delay.saturating_sub(first / 2) + first.mul_f64(fastrand::f64()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_delays_double_and_stray_by_half_the_first_either_way() {
        let config = LockConfig {
            ttl: Duration::ZERO,
            retry_count: 3,
            retry_delay: Duration::from_millis(200),
        };
        let runs: Vec<Vec<u128>> = (0..500)
            .map(|_| {
                retry_delays(config)
                    .map(|delay| delay.as_millis())
                    .collect()
            })
            .collect();

        assert!(runs.iter().all(|run| run.len() == 3));
        for (retry, middle) in [200, 400, 800].into_iter().enumerate() {
            let delays = || runs.iter().map(|run| run[retry]);
            assert!((middle - 100..middle - 80).contains(&delays().min().unwrap()));
            assert!((middle + 80..=middle + 100).contains(&delays().max().unwrap()));
        }
    }
}
