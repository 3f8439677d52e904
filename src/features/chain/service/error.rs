//! Why following, searching or comparing the chain did not finish.

use crate::{
    features::chain::stellar::{ChainError, Outage},
    service::Error,
    store::driver::StoreError,
};

/// The text is for operators: it goes to the log, or into the report of `check`.
#[derive(Debug, thiserror::Error)]
pub enum WorkError {
    /// MongoDB failed.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The Stellar node failed, or lacks a transaction that the work needs.
    #[error("{}", .0.cause())]
    Node(#[from] ChainError),
    /// The work could not go on, for this reason.
    #[error("{0}")]
    GaveUp(String),
}

impl WorkError {
    pub fn gave_up(reason: impl Into<String>) -> Self {
        Self::GaveUp(reason.into())
    }
}

/// The answer to a caller who was waiting for the work.
impl From<WorkError> for Error {
    fn from(error: WorkError) -> Self {
        let cause = match error {
            WorkError::Store(error) => return error.into(),
            // Even "not found" counts as an outage here. It is about a transaction that the work
            // looked up, and says nothing about the one that the caller reported.
            WorkError::Node(error) => error.cause(),
            WorkError::GaveUp(reason) => reason,
        };

        ChainError::Unavailable(Outage::Other(cause)).into()
    }
}
