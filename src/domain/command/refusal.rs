//! Why the rules say no. A refusal changes nothing, and its text is what the caller reads.

use crate::domain::{
    error_code::ErrorCode,
    escrow::State,
    value::{Amount, Id},
};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Forbidden(&'static str),
    #[error("Escrow not found")]
    EscrowNotFound,
    #[error("Delivery not found")]
    DeliveryNotFound,
    #[error("Escrow has already been released")]
    AlreadyReleased,
    #[error("Escrow cannot be {done} from status: {state}")]
    InvalidState { done: &'static str, state: State },
    #[error("Escrow cannot be {0}: it expired before it was funded, and never held money")]
    NeverFunded(&'static str),
    #[error("This transaction hash has already funded or settled an escrow")]
    HashReused,
    /// The same refusal for staff, who may know which escrow it is.
    #[error("This transaction hash has already funded or settled an escrow: {0}")]
    HashReusedBy(Id),
    #[error("This transaction hash has already funded this escrow, with another {0}")]
    FundedDifferently(&'static str),
    #[error("This transaction hash has already settled this escrow, with a payerAmount of {0}")]
    SettledDifferently(Amount),
    #[error("This transaction hash is already recorded on this escrow, with another {0}")]
    RecordedDifferently(&'static str),
    #[error("An admin has corrected this escrow, and taken this transaction hash off it")]
    Undone,

    #[error("The transaction does not match: {0}")]
    Mismatch(String),
    #[error("The delivery's {field} is {agreed}, and the funding differs")]
    TermsMismatch { field: &'static str, agreed: String },
    #[error("The escrow's delivery {0}")]
    DeliveryBlocked(&'static str),
    #[error("This contract id matches several escrows; name the escrow by its id")]
    AmbiguousContract,
    #[error("Another escrow has this contractId, and the database allows only one")]
    ContractInUse,
    /// A feature's own refusal.
    #[error("{message}")]
    Other { code: ErrorCode, message: String },
    /// The service then repeats the command for that escrow, so a caller hears this only if it
    /// keeps changing.
    #[error("The delivery has another escrow by now")]
    DeliveryHasEscrow(Id),
    #[error("The delivery has no proof of delivery yet")]
    ProofRequired,
    #[error(
        "The escrow {escrow} cannot be changed, because the stored {record} is too large; \
         shorten its field {field}"
    )]
    TooLarge {
        escrow: Id,
        record: &'static str,
        field: String,
    },
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
}

impl Refusal {
    /// Whether it says that a delivery, an escrow or a funding is not there. A customer is forbidden
    /// a delivery that is missing.
    pub fn may_come_of_a_late_read(&self) -> bool {
        match self {
            Self::Forbidden(_) | Self::EscrowNotFound | Self::DeliveryNotFound => true,
            Self::InvalidState { state, .. } => *state == State::Pending,
            _ => false,
        }
    }

    pub fn other(code: ErrorCode, message: impl Into<String>) -> Self {
        Self::Other {
            code,
            message: message.into(),
        }
    }

    /// Whether proof that the money moved could change this answer.
    pub fn may_yield_to_proof(&self) -> bool {
        matches!(
            self,
            Self::AlreadyReleased
                | Self::InvalidState { .. }
                | Self::HashReused
                | Self::DeliveryBlocked(_)
                | Self::ProofRequired
        )
    }

    pub fn code(&self) -> ErrorCode {
        match self {
            Self::Invalid(_) => ErrorCode::InvalidRequest,
            Self::Forbidden(_) => ErrorCode::Forbidden,
            Self::EscrowNotFound => ErrorCode::EscrowNotFound,
            Self::DeliveryNotFound => ErrorCode::DeliveryNotFound,
            Self::AlreadyReleased => ErrorCode::AlreadyReleased,
            Self::InvalidState { .. } | Self::NeverFunded(_) | Self::DeliveryHasEscrow(_) => {
                ErrorCode::InvalidState
            }
            Self::HashReused
            | Self::HashReusedBy(_)
            | Self::Undone
            | Self::FundedDifferently(_)
            | Self::RecordedDifferently(_)
            | Self::SettledDifferently(_) => ErrorCode::HashReused,
            Self::Mismatch(_) => ErrorCode::TransactionMismatch,
            Self::TermsMismatch { .. } => ErrorCode::TermsMismatch,
            Self::DeliveryBlocked(_) => ErrorCode::DeliveryBlocked,
            Self::AmbiguousContract => ErrorCode::AmbiguousContract,
            Self::ContractInUse => ErrorCode::ContractInUse,
            Self::Other { code, .. } => *code,
            Self::ProofRequired => ErrorCode::ProofRequired,
            Self::Unreadable(_) | Self::TooLarge { .. } => ErrorCode::InvalidRecord,
        }
    }
}

/// A stored field that is missing, or of a type that it cannot have.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("The stored {record} has an unreadable field: {field}")]
pub struct Unreadable {
    pub record: &'static str,
    pub field: String,
}
