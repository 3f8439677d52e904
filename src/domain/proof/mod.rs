//! What the chain showed, and where the books differ from it.

mod chain_event;
mod discrepancy;
mod evidence;

pub use self::{
    chain_event::{ChainEvent, Deposit, Effect, Payout, mismatch},
    discrepancy::{Discrepancy, DiscrepancyKind, DiscrepancyStatus},
    evidence::Evidence,
};
