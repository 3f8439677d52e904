//! The types and rules of an escrow. Nothing here does I/O.

mod amount;
mod asset;
mod audit;
mod authorize;
mod caller;
mod code;
mod command;
mod decide;
mod delivery;
mod escrow;
mod evidence;
mod hash;
mod id;
#[cfg(test)]
mod properties;
mod refusal;
mod repeat;
mod timestamp;
mod transition;

pub use amount::{Amount, whole_number};
pub use asset::is_same_asset;
pub use audit::{AuditEntry, AuditFilter, FORCE_UNLOCK, LockEvent, LockWait, Outcome, Stamp};
pub use authorize::check_role;
pub use caller::{Account, Caller, Role};
pub use code::ErrorCode;
pub use command::{Action, Actor, Command, Funding, Operation, Policy, Request};
pub use decide::{Decision, Facts, Plan, decide};
pub use delivery::{Delivery, DeliveryChange, DeliveryStep, NewDelivery, Terms};
pub use escrow::{Escrow, State, Transaction, TransactionKind};
pub use evidence::{Evidence, Verified};
pub use hash::TxHash;
pub use id::{EscrowRef, Id, is_contract_id, is_word};
pub use refusal::{Refusal, Unreadable};
pub use timestamp::Timestamp;
