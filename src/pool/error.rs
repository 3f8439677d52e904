//! Why a call to Redis gave no answer.

use redis::RedisError;

/// Cluster and Sentinel clients wrap these causes as text, so text is what there is to match.
const REJECTION_MARKS: [&str; 5] = ["authentication", "noauth", "wrongpass", "noperm", "certificate"];

#[derive(Clone, Debug, thiserror::Error)]
pub enum RedisFailure {
    #[error("{0}")]
    Redis(RedisError),
    #[error(
        "the password, ACL user or certificate was not accepted (check REDIS_URL and REDIS_CA_FILE): {0}"
    )]
    Rejected(RedisError),
    #[error("no answer in time")]
    Timeout,
    #[error("no pooled connection in time")]
    Pool,
    #[error("the circuit breaker is open")]
    BreakerOpen,
}

impl From<RedisError> for RedisFailure {
    fn from(error: RedisError) -> Self {
        let text = error.to_string().to_lowercase();
        if error.is_timeout() {
            Self::Timeout
        } else if REJECTION_MARKS.iter().any(|mark| text.contains(mark)) {
            Self::Rejected(error)
        } else {
            Self::Redis(error)
        }
    }
}
