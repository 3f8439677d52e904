//! The lock on one escrow: Redlock, where a single server is a quorum of one.
//!
//! A caller sets the key to a random token on every node at once, and holds the lock when a
//! majority has agreed and some of the TTL is left. Only that token frees or extends it.
//!
//! The lock orders callers; no promise rests on it. A lease can run out under a paused process
//! and a failover can lose it, so the store checks every write again.

mod error;
mod guard;
mod inspect;
mod vote;

use std::{sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio_util::task::TaskTracker;

pub use self::{
    error::LockError,
    guard::LockGuard,
    inspect::{ActiveLock, ActiveLocks},
};
use super::Redis;
use crate::{config::LockConfig, domain::Id, runtime::Metrics};

/// The Node backend locks the same keys.
const KEY_PREFIX: &str = "escrow:release:";

pub struct Locks {
    redis: Redis,
    config: LockConfig,
    metrics: Arc<Metrics>,
    /// Shutdown waits for these, so that no key outlives the process.
    tasks: TaskTracker,
}

impl Locks {
    /// [`LockError::cause`], and the two steps at which a held lock can turn out to be lost.
    pub const FAILURE_CAUSES: [&str; 6] = ["timeout", "redis", "pool", "breaker_open", "extend", "unlock"];

    pub fn new(redis: Redis, config: LockConfig, metrics: Arc<Metrics>, tasks: TaskTracker) -> Self {
        Self { redis, config, metrics, tasks }
    }

    pub fn key(escrow: Id) -> String {
        format!("{KEY_PREFIX}{escrow}")
    }

    /// The pauses between attempts: doubling, give or take half the first.
    pub fn retry_delays(&self) -> impl Iterator<Item = Duration> + use<> {
        retry_delays(self.config)
    }

    pub fn count_failure(&self, cause: &'static str) {
        self.metrics.lock_failures.get_or_create(&[("cause", cause)]).inc();
    }
}

fn retry_delays(config: LockConfig) -> impl Iterator<Item = Duration> {
    let first = config.retry_delay;
    let doubling = ExponentialBuilder::new().with_min_delay(first).with_max_times(config.retry_count).build();
    doubling.map(move |delay| delay.saturating_sub(first / 2) + first.mul_f64(fastrand::f64()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_delays_double_and_stray_by_half_the_first_either_way() {
        let config =
            LockConfig { ttl: Duration::ZERO, retry_count: 3, retry_delay: Duration::from_millis(200) };
        let runs: Vec<Vec<u128>> =
            (0..500).map(|_| retry_delays(config).map(|delay| delay.as_millis()).collect()).collect();

        assert!(runs.iter().all(|run| run.len() == 3));
        for (retry, middle) in [200, 400, 800].into_iter().enumerate() {
            let delays = || runs.iter().map(|run| run[retry]);
            assert!((middle - 100..middle - 80).contains(&delays().min().unwrap()));
            assert!((middle + 80..=middle + 100).contains(&delays().max().unwrap()));
        }
    }
}
