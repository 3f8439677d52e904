//! The one table of error codes: each one's status, where it can occur, and an example of its
//! message.

use std::time::Duration;

use axum::http::StatusCode;

use crate::domain::ErrorCode;

#[derive(Clone, Copy)]
pub enum Routes {
    Any,
    /// Those that take a body.
    Bodies,
    /// Those with a parameter in their path.
    Parameters,
    /// Those that take an escrow's name.
    Lookups,
    Changes,
    /// Changes, and the admin's routes for locks.
    Locks,
    /// Preparing a payment, and recording one.
    Fundings,
    Closing,
    /// Those of either kind.
    Either(&'static Routes, &'static Routes),
    EndingIn(&'static str),
    Under(&'static str),
}

impl Routes {
    pub fn include(self, path: &str, has_body: bool) -> bool {
        let is_about_escrow = path.starts_with("/api/v1/escrow/");
        match self {
            Self::Any => true,
            Self::Bodies => has_body,
            Self::Parameters => path.contains('{'),
            Self::Lookups => {
                is_about_escrow || path.ends_with("/audit") || path.ends_with("/history")
            }
            Self::Changes => is_about_escrow && has_body,
            Self::Locks => Self::Changes.include(path, has_body) || path.contains("/locks"),
            Self::Fundings => path.ends_with("/escrow/prepare") || path.ends_with("/escrow/fund"),
            Self::Closing => has_body && path.ends_with("/periods"),
            Self::Either(one, other) => {
                one.include(path, has_body) || other.include(path, has_body)
            }
            Self::EndingIn(end) => path.ends_with(end),
            Self::Under(start) => path.starts_with(start),
        }
    }
}

pub fn describe(code: ErrorCode) -> (u16, Routes, &'static str) {
    use {ErrorCode::*, Routes::*};
    match code {
        InvalidRequest => (400, Any, "Invalid escrowId format"),
        Unauthenticated => (401, Any, "The token has expired"),
        Forbidden => (403, Any, "You may not release this escrow"),
        EscrowNotFound => (
            404,
            Either(&Lookups, &EndingIn("/{onChainId}")),
            "Escrow not found",
        ),
        DeliveryNotFound => (
            404,
            Either(&Fundings, &Under("/api/v1/admin/deliveries/")),
            "Delivery not found",
        ),
        LockNotFound => (
            404,
            EndingIn("/locks/{escrowId}"),
            "No lock is held on this escrow",
        ),
        DiscrepancyNotFound => (404, EndingIn("/acknowledge"), "Discrepancy not found"),
        ReceiverNotFound => (
            404,
            Under("/api/v1/admin/webhooks/"),
            "No such webhook receiver is configured",
        ),
        PeriodNotFound => (404, Under("/api/v1/admin/periods/"), "Period not found"),
        RouteNotFound => (404, Parameters, "Route not found"),
        MethodNotAllowed => (405, Parameters, "Method not allowed"),
        RequestTimeout => (408, Bodies, "The request body did not arrive in time"),
        AlreadyReleased => (409, Changes, "Escrow has already been released"),
        InvalidState => (
            409,
            Changes,
            "Escrow cannot be released from status: pending",
        ),
        EscrowChanged => (
            409,
            EndingIn("/escrow/correct"),
            "The escrow has changed since that updatedAt; read it again",
        ),
        HashReused => (
            409,
            Changes,
            "This transaction hash has already funded or settled an escrow",
        ),
        TermsMismatch => (
            409,
            Fundings,
            "The delivery's escrowAmount is 100, and the funding differs",
        ),
        DeliveryBlocked => (409, Changes, "The escrow's delivery is cancelled"),
        AmbiguousContract => (
            409,
            Lookups,
            "This contract id matches several escrows; name the escrow by its id",
        ),
        ContractInUse => (
            409,
            Changes,
            "Another escrow has this contractId, and the database allows only one",
        ),
        ContractShortfall => (
            409,
            Fundings,
            "The contract holds less than it owes, so nothing more should be paid into it",
        ),
        NumberInUse => (
            409,
            Fundings,
            "The onChainId 7 is already used in the contract",
        ),
        PayeeUnknown => (
            409,
            EndingIn("/escrow/prepare"),
            "The contract must be told whom it will pay, and the delivery has no driver yet",
        ),
        WrongPayee => (
            409,
            EndingIn("/escrow/release"),
            "The contract will pay GA…, and the delivery's driver has the wallet GB…",
        ),
        StillHeld => (
            409,
            Changes,
            "The transaction only moved the escrow to Holdback, so the contract still holds the money",
        ),
        HolderChanged => (
            409,
            EndingIn("/locks/{escrowId}"),
            "The lock has another holder now, and was left alone",
        ),
        PeriodClosed => (
            409,
            Closing,
            "The books are closed up to 2026-02-01T00:00:00.000Z, and nothing reopens them",
        ),
        FollowerBehind => (
            409,
            Closing,
            "The follower has not yet read the chain up to that time, so payments may be missing",
        ),
        CursorExpired => (
            410,
            EndingIn("/events"),
            "Events after this cursor have expired; start again without a cursor",
        ),
        BodyTooLarge => (413, Bodies, "The request body is larger than 64 KiB"),
        ProofRequired => (
            422,
            EndingIn("/escrow/release"),
            "The delivery has no proof of delivery yet",
        ),
        TransactionNotFound => (
            422,
            Changes,
            "The Stellar RPC node does not know this transaction",
        ),
        TransactionFailed => (
            422,
            Changes,
            "The transaction failed on the Stellar network",
        ),
        TransactionMismatch => (
            422,
            Changes,
            "The transaction does not match: it is in ledger 12346, not 12345",
        ),
        RateLimited => (429, Any, "Too many requests; try again shortly"),
        LockUnavailable => (
            500,
            Locks,
            "Failed to acquire lock for escrow:release:507f1f77bcf86cd799439011",
        ),
        DatabaseUnavailable => (500, Any, "The database is unavailable; nothing was changed"),
        OutcomeUnknown => (
            500,
            Either(
                &Bodies,
                &Either(
                    &EndingIn("/locks/{escrowId}"),
                    &Under("/api/v1/admin/webhooks/"),
                ),
            ),
            "The change may have been committed; repeat the request, with the same \
             transactionHash if it has one",
        ),
        InvalidRecord => (
            500,
            Any,
            "The stored escrow has an unreadable field: amount",
        ),
        InternalError => (500, Any, "Internal error"),
        Overloaded => (
            503,
            Any,
            "The service cannot take more requests now; try again shortly",
        ),
        ChainUnavailable => (
            503,
            Either(&Changes, &EndingIn("/{onChainId}")),
            "The Stellar RPC node is unavailable; nothing was changed",
        ),
    }
}

pub fn status_of(code: ErrorCode) -> StatusCode {
    StatusCode::from_u16(describe(code).0).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}

/// How long to wait before repeating, for the failures that are worth repeating.
pub fn retry_after(code: ErrorCode) -> Option<Duration> {
    use ErrorCode::*;
    match code {
        LockUnavailable | DatabaseUnavailable | OutcomeUnknown | Overloaded | RateLimited
        | RequestTimeout => Some(Duration::from_secs(1)),
        // A ledger closes about every five seconds.
        TransactionNotFound | ChainUnavailable | FollowerBehind => Some(Duration::from_secs(5)),
        _ => None,
    }
}
