//! What a decision rests on, and what it comes to.

use crate::domain::{
    AuditEntry, Delivery, DeliveryChange, Discrepancy, Escrow, Event, Timestamp, Unreadable,
};

/// What the database holds that bears on one command.
#[derive(Clone, Debug)]
pub struct Facts {
    pub escrow: Result<Option<Escrow>, Unreadable>,
    pub delivery: Option<Delivery>,
    /// The wallets of the delivery's drivers. They are read only for a proved payout.
    pub driver_wallets: Vec<String>,
    pub has_open_dispute: bool,
    pub hash_used_elsewhere: bool,
    /// When a correction last took the command's proved payment off an escrow.
    pub undone_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    Apply(Box<Plan>),
    /// This very command has already been applied.
    Replay(Box<Escrow>),
}

/// Everything that one command writes. The store applies all of it or none, and never asks which
/// operation it came from.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// The escrow afterwards. A new transaction, if any, is its last.
    pub escrow: Escrow,
    /// Whether it was settled before, so that a cache may hold it.
    pub was_settled: bool,
    pub delivery: Option<DeliveryChange>,
    pub audit: AuditEntry,
    pub event: Option<Event>,
    /// The plan fails if another has been stored under this key.
    pub idempotency_key: Option<String>,
    /// Whether another escrow already lists the new transaction, which moved the money of both.
    pub is_hash_shared: bool,
    pub discrepancies: Vec<Discrepancy>,
}
