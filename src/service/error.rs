//! Every way in which a call fails. The text is what the caller reads; causes go to the log.

use std::time::Duration;

use crate::{
    domain::{ErrorCode, Refusal, Unreadable},
    redis::LockError,
    stellar::ChainError,
    store::StoreError,
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The request could not be read. Its transport says why.
    #[error("{message}")]
    BadRequest { code: ErrorCode, message: String },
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
    #[error("Discrepancy not found")]
    DiscrepancyNotFound,
    #[error("No such webhook receiver is configured")]
    ReceiverNotFound,
    #[error("Events after this cursor have expired; start again without a cursor")]
    CursorExpired,
    #[error(
        "The feed has gone back, as after a restore, and no longer has this cursor's event; start again without a cursor"
    )]
    FeedWentBack,
    #[error("The lock has another holder now, and was left alone")]
    HolderChanged,
    #[error("The database is unavailable; nothing was changed")]
    Database(String),
    #[error("The database rejects this change, and will until its cause is mended; nothing was changed")]
    Rejected(String),
    #[error(
        "The change may have been committed; repeat the request, with the same transactionHash if it has one"
    )]
    OutcomeUnknown(String),
    #[error(transparent)]
    Unverified(#[from] ChainError),
}

impl Error {
    pub fn invalid(message: impl Into<String>) -> Self {
        Refusal::Invalid(message.into()).into()
    }

    pub fn code(&self) -> ErrorCode {
        match self {
            Self::Refused(refusal) => refusal.code(),
            Self::BadRequest { code, .. } => *code,
            Self::RateLimited { .. } => ErrorCode::RateLimited,
            Self::Overloaded => ErrorCode::Overloaded,
            Self::Lock { .. } | Self::Redis(_) => ErrorCode::LockUnavailable,
            Self::Unauthenticated(_) => ErrorCode::Unauthenticated,
            Self::LockNotFound => ErrorCode::LockNotFound,
            Self::DiscrepancyNotFound => ErrorCode::DiscrepancyNotFound,
            Self::ReceiverNotFound => ErrorCode::ReceiverNotFound,
            Self::CursorExpired | Self::FeedWentBack => ErrorCode::CursorExpired,
            Self::HolderChanged => ErrorCode::HolderChanged,
            Self::Database(_) | Self::Rejected(_) => ErrorCode::DatabaseUnavailable,
            Self::OutcomeUnknown(_) => ErrorCode::OutcomeUnknown,
            Self::Unverified(ChainError::NotFound) => ErrorCode::TransactionNotFound,
            Self::Unverified(ChainError::Failed) => ErrorCode::TransactionFailed,
            Self::Unverified(ChainError::Unavailable(_)) => ErrorCode::ChainUnavailable,
        }
    }

    /// For operators: it may name hosts and other details that callers should not see.
    pub fn cause(&self) -> String {
        match self {
            Self::Lock { cause, .. } | Self::Redis(cause) => cause.to_string(),
            Self::Database(cause) | Self::Rejected(cause) | Self::OutcomeUnknown(cause) => cause.clone(),
            Self::Unverified(error) => error.cause(),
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
