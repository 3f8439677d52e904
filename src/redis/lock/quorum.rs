//! Counting the nodes' answers, and why a lock was not taken.

use futures_util::{Stream, StreamExt};
use tokio::time::{Instant, timeout_at};

use crate::redis::pool::{Redis, RedisFailure};

/// Whether a node did as it was asked.
pub type Answer = Result<bool, RedisFailure>;

/// Returns as soon as the answers decide, so one slow node of three costs nothing.
pub async fn majority(
    redis: &Redis,
    mut answers: impl Stream<Item = Answer> + Unpin,
    deadline: Instant,
) -> Result<(), LockError> {
    let quorum = redis.quorum();
    let spare = redis.nodes().len() - quorum;

    let mut granted = 0;
    let mut denied = 0;
    let mut failures = Vec::new();
    while granted < quorum && denied + failures.len() <= spare {
        match timeout_at(deadline, answers.next()).await {
            Ok(Some(Ok(true))) => granted += 1,
            Ok(Some(Ok(false)) | None) => denied += 1,
            Ok(Some(Err(failure))) => failures.push(failure),
            Err(_) => return Err(RedisFailure::Timeout.into()),
        }
    }

    if granted == quorum && Instant::now() < deadline {
        return Ok(());
    }
    match failures.pop() {
        Some(failure) if denied == 0 => Err(failure.into()),
        _ => Err(LockError::HeldByOther),
    }
}

#[derive(Debug, thiserror::Error)]
pub enum LockError {
    #[error("someone else held the lock for the whole wait")]
    HeldByOther,
    #[error("Redis failed: {0}")]
    Redis(RedisFailure),
    #[error("the Redis pool had no connection in time")]
    Pool,
    #[error("the Redis circuit breaker is open")]
    BreakerOpen,
}

impl LockError {
    /// The `cause` label in logs and metrics.
    pub fn cause(&self) -> &'static str {
        match self {
            Self::HeldByOther => "timeout",
            Self::Redis(_) => "redis",
            Self::Pool => "pool",
            Self::BreakerOpen => "breaker_open",
        }
    }
}

impl From<RedisFailure> for LockError {
    fn from(failure: RedisFailure) -> Self {
        match failure {
            RedisFailure::Pool => Self::Pool,
            RedisFailure::BreakerOpen => Self::BreakerOpen,
            failure => Self::Redis(failure),
        }
    }
}
