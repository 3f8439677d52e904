//! The types and rules of an escrow. Nothing here does I/O.

mod audit;
mod caller;
mod command;
mod error_code;
mod escrow;
#[cfg(test)]
mod examples;
mod proof;
#[cfg(test)]
pub mod properties;
mod value;

pub use self::{
    audit::{
        AuditEntry, AuditFilter, EscrowNames, FORCE_UNLOCK, LockEvent, LockWait, Outcome, Stamp,
    },
    caller::{Account, Caller, Role},
    command::{
        Action, Actor, Annotate, Case, Command, Decision, Event, Facts, Fund, Operation, Plan,
        Planner, Policy, Refund, Refusal, Release, Request, Resolve, Rules, Screened, Unreadable,
        decide, screen,
    },
    error_code::ErrorCode,
    escrow::{
        CONTRACT_PATTERN, Correction, Deliveries, Delivery, DeliveryChange, DeliveryStep, Drivers,
        Escrow, EscrowFilter, Explanation, FUNDING_HASH, FieldValue, FieldValues, ListCursor,
        ListPage, MAX_CORRECTIONS, MAX_PREPARED_CALLS, Movement, MovementKind, NewDelivery,
        Parties, Party, People, Period, PreparedCall, SETTLEMENT_HASH, Settlement, Standing, State,
        Terms, Transaction, TransactionKind, canonical_user_id, is_contract_address,
    },
    proof::{
        ChainEvent, Deposit, Discrepancy, DiscrepancyKind, DiscrepancyStatus, Effect, Evidence,
        Payout, mismatch,
    },
    value::{
        Amount, Asset, EscrowRef, Id, Timestamp, TxHash, chain_address, is_contract_id,
        is_same_code, is_same_wallet, is_word, whole_number,
    },
};
