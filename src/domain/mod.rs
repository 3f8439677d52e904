//! The types and rules of an escrow. Nothing here does I/O.

mod amount;
mod asset;
mod audit;
mod authorize;
mod caller;
mod chain_event;
mod code;
mod command;
mod decide;
mod delivery;
mod discrepancy;
mod escrow;
mod event;
mod evidence;
mod hash;
mod id;
#[cfg(test)]
mod properties;
mod proven;
mod refusal;
mod repeat;
mod search;
mod settlement;
mod timestamp;
mod totals;
mod transition;

pub use amount::{Amount, whole_number};
pub use asset::{Asset, is_same_code};
pub use audit::{AuditEntry, AuditFilter, FORCE_UNLOCK, LockEvent, LockWait, Outcome, Stamp};
pub use authorize::check_role;
pub use caller::{Account, Caller, Role};
pub use chain_event::{
    ChainEvent, Deposit, Effect, Payout, on_chain_id_from_funding, prove_funding, prove_settlement,
};
pub use code::ErrorCode;
pub use command::{Action, Actor, Command, Funding, Operation, Policy, Request, Resolution};
pub use decide::{Decision, Facts, Plan, decide};
pub use delivery::{Delivery, DeliveryChange, DeliveryStep, NewDelivery, Terms};
pub use discrepancy::{Discrepancy, DiscrepancyKind};
pub use escrow::{Escrow, State, Transaction, TransactionKind};
pub use event::Event;
pub use evidence::{Evidence, Verified};
pub use hash::TxHash;
pub use id::{EscrowRef, Id, is_contract_id, is_word};
pub use refusal::{Refusal, Unreadable};
pub use search::{EscrowFilter, Period};
pub use settlement::Settlement;
pub use timestamp::Timestamp;
pub use totals::Totals;
