//! Why a transaction was not accepted.

use std::time::Duration;

use crate::{domain::ErrorCode, runtime::outgoing, service::Error};

#[derive(Debug, thiserror::Error)]
pub enum ChainError {
    #[error(
        "The Stellar RPC node does not know this transaction: it is not in a ledger yet, or is \
         older than the node's history"
    )]
    NotFound,
    #[error("The transaction failed on the Stellar network")]
    Failed,
    #[error(
        "You have just reported a transaction that the node does not know; wait two seconds \
         before the next"
    )]
    TooManyUnknown,
    /// The cause is for the log.
    #[error("The Stellar RPC node is unavailable; nothing was changed")]
    Unavailable(Outage),
}

#[derive(Debug, thiserror::Error)]
pub enum Outage {
    #[error("the node answered 429 Too Many Requests")]
    RateLimited { retry_after: Option<Duration> },
    #[error("the node rations its calls, and too many are waiting")]
    BudgetSpent,
    #[error("the node answered with JSON-RPC error {0}")]
    Rpc(i64),
    #[error("the node lags behind ledger {followed}: its latest is {latest}")]
    Behind { followed: u32, latest: u32 },
    /// Asking again will not help.
    #[error("{0}")]
    Undecodable(String),
    #[error("{0}")]
    Other(String),
}

impl From<Outage> for ChainError {
    fn from(outage: Outage) -> Self {
        Self::Unavailable(outage)
    }
}

impl ChainError {
    pub fn cause(&self) -> String {
        match self {
            Self::Unavailable(cause) => cause.to_string(),
            refusal => refusal.to_string(),
        }
    }
}

impl From<ChainError> for Error {
    fn from(error: ChainError) -> Self {
        let code = match error {
            ChainError::NotFound => ErrorCode::TransactionNotFound,
            ChainError::Failed => ErrorCode::TransactionFailed,
            ChainError::TooManyUnknown => ErrorCode::RateLimited,
            ChainError::Unavailable(_) => ErrorCode::ChainUnavailable,
        };
        Self::Other {
            code,
            message: error.to_string(),
            cause: Some(error.cause()),
        }
    }
}

impl From<reqwest::Error> for ChainError {
    fn from(error: reqwest::Error) -> Self {
        Outage::Other(outgoing::root_cause(error)).into()
    }
}

impl From<stellar_xdr::Error> for ChainError {
    fn from(error: stellar_xdr::Error) -> Self {
        Outage::Undecodable(format!("the reply's XDR cannot be decoded: {error}")).into()
    }
}
