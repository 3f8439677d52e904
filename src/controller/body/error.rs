//! Why a body was refused.

use crate::{domain::ErrorCode, service};

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("{0}")]
    Invalid(String),
    #[error("The request body is larger than 64 KiB")]
    TooLarge,
    #[error("The request body did not arrive in time")]
    TooSlow,
}

impl BodyError {
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::Invalid(message.into())
    }

    pub fn code(&self) -> ErrorCode {
        match self {
            Self::Invalid(_) => ErrorCode::InvalidRequest,
            Self::TooLarge => ErrorCode::BodyTooLarge,
            Self::TooSlow => ErrorCode::RequestTimeout,
        }
    }
}

impl From<BodyError> for service::Error {
    fn from(error: BodyError) -> Self {
        Self::BadRequest { code: error.code(), message: error.to_string() }
    }
}
