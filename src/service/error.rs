//! Every way in which a call fails. The text is what the caller reads; causes go to the log.

use std::time::Duration;

use crate::{
    domain::{ErrorCode, Refusal, Unreadable},
    redis::LockError,
    store::driver::StoreError,
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// A failure of a request's transport, or of something that a feature depends on.
    #[error("{message}")]
    Other {
        code: ErrorCode,
        message: String,
        cause: Option<String>,
    },
    #[error("Too many requests; try again shortly")]
    RateLimited { retry_after: Duration },
    #[error("The service cannot take more requests now; try again shortly")]
    Overloaded,
    #[error("Failed to acquire lock for {key}")]
    Lock { key: String, cause: LockError },
    #[error("Redis is unavailable")]
    Redis(#[from] LockError),
    #[error("{0}")]
    Unauthenticated(&'static str),
    #[error("No lock is held on this escrow")]
    LockNotFound,
    #[error("The lock has another holder now, and was left alone")]
    HolderChanged,
    #[error("The database is unavailable; nothing was changed")]
    Database(String),
    #[error(
        "The database rejects this change, and will until its cause is mended; nothing was changed"
    )]
    Rejected(String),
    #[error(
        "The change may have been committed; repeat the request, with the same \
         transactionHash if it has one"
    )]
    OutcomeUnknown(String),
}

impl Error {
    pub fn invalid(message: impl Into<String>) -> Self {
        Refusal::Invalid(message.into()).into()
    }

    pub fn other(code: ErrorCode, message: impl Into<String>) -> Self {
        Self::Other {
            code,
            message: message.into(),
            cause: None,
        }
    }

    pub fn code(&self) -> ErrorCode {
        match self {
            Self::Refused(refusal) => refusal.code(),
            Self::Other { code, .. } => *code,
            Self::RateLimited { .. } => ErrorCode::RateLimited,
            Self::Overloaded => ErrorCode::Overloaded,
            Self::Lock { .. } | Self::Redis(_) => ErrorCode::LockUnavailable,
            Self::Unauthenticated(_) => ErrorCode::Unauthenticated,
            Self::LockNotFound => ErrorCode::LockNotFound,
            Self::HolderChanged => ErrorCode::HolderChanged,
            Self::Database(_) | Self::Rejected(_) => ErrorCode::DatabaseUnavailable,
            Self::OutcomeUnknown(_) => ErrorCode::OutcomeUnknown,
        }
    }

    /// For operators: it may name hosts and other details that callers should not see.
    pub fn cause(&self) -> String {
        match self {
            Self::Lock { cause, .. } | Self::Redis(cause) => cause.to_string(),
            Self::Database(cause) | Self::Rejected(cause) | Self::OutcomeUnknown(cause) => {
                cause.clone()
            }
            Self::Other {
                cause: Some(cause), ..
            } => cause.clone(),
            other => other.to_string(),
        }
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Refused(refusal) => Self::Refused(refusal),
            StoreError::Rejected(cause) => Self::Rejected(cause),
            StoreError::Unavailable(cause) => Self::Database(cause),
            StoreError::OutcomeUnknown(cause) => Self::OutcomeUnknown(cause),
        }
    }
}

impl From<Unreadable> for Error {
    fn from(unreadable: Unreadable) -> Self {
        Refusal::from(unreadable).into()
    }
}
