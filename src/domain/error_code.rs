//! The `code` of every failure, as replies, audit entries and metrics spell it.

use serde::{Deserialize, Serialize};
use strum::{EnumIter, IntoStaticStr, VariantNames};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, EnumIter, IntoStaticStr, VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ErrorCode {
    InvalidRequest,
    Unauthenticated,
    Forbidden,
    EscrowNotFound,
    DeliveryNotFound,
    LockNotFound,
    DiscrepancyNotFound,
    ReceiverNotFound,
    PeriodNotFound,
    RouteNotFound,
    MethodNotAllowed,
    RequestTimeout,
    AlreadyReleased,
    InvalidState,
    EscrowChanged,
    HashReused,
    TermsMismatch,
    DeliveryBlocked,
    AmbiguousContract,
    ContractInUse,
    ContractShortfall,
    NumberInUse,
    PayeeUnknown,
    WrongPayee,
    StillHeld,
    HolderChanged,
    PeriodClosed,
    FollowerBehind,
    CursorExpired,
    BodyTooLarge,
    ProofRequired,
    TransactionNotFound,
    TransactionFailed,
    TransactionMismatch,
    RateLimited,
    LockUnavailable,
    DatabaseUnavailable,
    OutcomeUnknown,
    InvalidRecord,
    InternalError,
    Overloaded,
    ChainUnavailable,
}

impl ErrorCode {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether the cause lies with this service or what it depends on, not with the request.
    pub fn is_server_error(self) -> bool {
        matches!(
            self,
            Self::LockUnavailable
                | Self::DatabaseUnavailable
                | Self::OutcomeUnknown
                | Self::InvalidRecord
                | Self::InternalError
                | Self::Overloaded
                | Self::ChainUnavailable
        )
    }
}
