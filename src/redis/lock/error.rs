//! Why a lock was not taken.

use crate::redis::pool::RedisFailure;

#[derive(Debug, thiserror::Error)]
pub enum LockError {
    #[error("someone else held the lock for the whole wait")]
    Timeout,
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
            Self::Timeout => "timeout",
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
