//! Why a call to Redis gave no answer.

use redis::{ErrorKind, RedisError, ServerErrorKind};

/// Cluster and Sentinel clients wrap these causes as text, so text is what there is to match.
const REJECTION_MARKS: [&str; 7] = [
    "authentication",
    "noauth",
    "wrongpass",
    "noperm",
    "acl failure",
    "user executing the script",
    "certificate",
];

#[derive(Clone, Debug, thiserror::Error)]
pub enum RedisFailure {
    #[error("{0}")]
    Redis(RedisError),
    #[error(
        "the password, ACL user or certificate was not accepted \
         (check REDIS_URL and REDIS_CA_FILE): {0}"
    )]
    Rejected(RedisError),
    #[error("this server is one node of a Redis Cluster; set REDIS_MODE=cluster")]
    ClusterNode,
    #[error(
        "the Cluster announces the address {0}, which its TLS certificate does not name. \
         Have it announce host names (cluster-announce-hostname, with \
         cluster-preferred-endpoint-type hostname), or add the addresses to the certificate"
    )]
    UnnamedAddress(String),
    #[error("no answer in time")]
    Timeout,
    #[error("no pooled connection in time")]
    Pool,
    #[error("the circuit breaker is open")]
    BreakerOpen,
}

impl RedisFailure {
    /// Whether waiting will not help.
    pub fn is_misconfiguration(&self) -> bool {
        matches!(
            self,
            Self::Rejected(_) | Self::ClusterNode | Self::UnnamedAddress(_)
        )
    }

    /// Only a Cluster redirects.
    pub(super) fn outside_cluster_mode(self) -> Self {
        match self {
            Self::Redis(error) if error.kind() == ErrorKind::Server(ServerErrorKind::Moved) => {
                Self::ClusterNode
            }
            other => other,
        }
    }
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
