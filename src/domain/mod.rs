//! The types and rules of an escrow. Nothing here does I/O.

mod amount;
mod audit;
mod caller;
mod code;
mod command;
mod decide;
mod delivery;
mod escrow;
mod hash;
mod id;
#[cfg(test)]
mod properties;
mod refusal;
mod timestamp;

pub use amount::{Amount, whole_number};
pub use audit::{AuditAction, AuditEntry, AuditFilter, LockEvent, Outcome};
pub use caller::{Account, Caller, Role};
pub use code::ErrorCode;
pub use command::{Action, Command, Funding, Operation, Policy, Request, Verified};
pub use decide::{Change, Decision, Facts, decide};
pub use delivery::{Delivery, DeliveryChange, DeliveryStep, NewDelivery, Terms};
pub use escrow::{Escrow, State, Transaction};
pub use hash::TxHash;
pub use id::{EscrowRef, Id, is_contract_id, is_word};
pub use refusal::{Refusal, Unreadable};
pub use timestamp::Timestamp;
