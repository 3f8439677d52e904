//! Why a transaction was not accepted.

#[derive(Debug, thiserror::Error)]
pub enum ChainError {
    #[error(
        "The Stellar RPC node does not know this transaction: it is not in a ledger yet, or is older \
         than the node's history"
    )]
    NotFound,
    #[error("The transaction failed on the Stellar network")]
    Failed,
    #[error("The transaction does not match: {0}")]
    Mismatch(String),
    /// The cause is for the log.
    #[error("The Stellar RPC node is unavailable; nothing was changed")]
    Unavailable(String),
}

impl ChainError {
    pub fn mismatch(what: impl Into<String>) -> Self {
        Self::Mismatch(what.into())
    }

    pub fn cause(&self) -> String {
        match self {
            Self::Unavailable(cause) => cause.clone(),
            refusal => refusal.to_string(),
        }
    }
}

impl From<reqwest::Error> for ChainError {
    fn from(error: reqwest::Error) -> Self {
        // The URL may hold an API key.
        let error = error.without_url();
        let root =
            std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source()).last();
        Self::Unavailable(root.map(ToString::to_string).unwrap_or_default())
    }
}

impl From<stellar_xdr::Error> for ChainError {
    fn from(error: stellar_xdr::Error) -> Self {
        Self::Unavailable(format!("the reply's XDR cannot be decoded: {error}"))
    }
}
