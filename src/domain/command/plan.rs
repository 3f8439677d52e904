//! The input of a decision, [`Facts`], and its output, a [`Plan`] or a replay.

use super::{refusal::Unreadable, rules::Case};
use crate::domain::{
    audit::{AuditEntry, Stamp},
    escrow::{Delivery, DeliveryChange, DeliveryStep, Escrow},
    proof::{Discrepancy, Evidence},
    value::Timestamp,
};

/// What the database holds that bears on one command.
#[derive(Clone, Debug)]
pub struct Facts {
    pub escrow: Result<Option<Escrow>, Unreadable>,
    pub delivery: Option<Delivery>,
    /// The wallets of the delivery's drivers. They are read only for a proved payout.
    pub driver_wallets: Vec<String>,
    pub has_open_dispute: bool,
    /// Whether another escrow lists one of the command's hashes.
    pub hash_used_elsewhere: bool,
    /// When a correction last took the command's proved payment off an escrow.
    pub undone_at: Option<Timestamp>,
}

impl Facts {
    /// When nothing is known but the escrow.
    pub fn of(escrow: Escrow) -> Self {
        Self {
            escrow: Ok(Some(escrow)),
            delivery: None,
            driver_wallets: Vec::new(),
            has_open_dispute: false,
            hash_used_elsewhere: false,
            undone_at: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    Apply(Box<Plan>),
    /// This very command has already been applied.
    Replay(Box<Escrow>),
}

impl Decision {
    pub fn apply(plan: Plan) -> Self {
        Self::Apply(Box::new(plan))
    }

    pub fn replay(escrow: &Escrow) -> Self {
        Self::Replay(Box::new(escrow.clone()))
    }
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

impl Plan {
    /// The plan that leaves the case's escrow as `escrow`, and takes its delivery this `step`.
    pub fn new(
        case: &Case<'_>,
        stamp: Stamp,
        mut escrow: Escrow,
        step: Option<DeliveryStep>,
    ) -> Self {
        let command = case.command;
        escrow.updated_at = Some(stamp.at);

        let delivery = match (escrow.delivery, step) {
            (Some(id), Some(step)) => Some(DeliveryChange { id, step }),
            _ => None,
        };
        let event_type = command.action().event_type(&escrow);

        Self {
            event: event_type.map(|kind| Event::new(kind, case.delivery(), delivery.as_ref())),
            audit: AuditEntry::of(command, stamp).with_amount_of(&escrow),
            was_settled: case.escrow.is_settled(),
            idempotency_key: command.evidence.as_ref().map(Evidence::idempotency_key),
            is_hash_shared: case.facts.hash_used_elsewhere,
            discrepancies: Vec::new(),
            delivery,
            escrow,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub kind: &'static str,
    /// The delivery's status after the change.
    pub delivery_status: Option<String>,
}

impl Event {
    pub fn new(
        kind: &'static str,
        delivery: Option<&Delivery>,
        change: Option<&DeliveryChange>,
    ) -> Self {
        let changed_status = change.map(|change| change.step.status().to_owned());
        Self {
            kind,
            delivery_status: changed_status.or_else(|| delivery?.status.clone().ok()),
        }
    }
}
