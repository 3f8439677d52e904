//! From a command and the facts to a plan: authorize, then transition. It is one pure function.

use super::{
    AuditEntry, Command, Delivery, DeliveryChange, DeliveryStep, Discrepancy, Escrow, Event, Evidence,
    Operation, Refusal, Stamp, Unreadable, authorize, proven, repeat::is_repeat, transition::transition,
};

/// What the database holds that bears on one command.
#[derive(Clone, Debug)]
pub struct Facts {
    pub escrow: Result<Option<Escrow>, Unreadable>,
    pub delivery: Option<Delivery>,
    pub has_open_dispute: bool,
    pub hash_used_elsewhere: bool,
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
    pub delivery: Option<DeliveryChange>,
    pub audit: AuditEntry,
    pub event: Option<Event>,
    /// The plan fails if another has been stored under this key.
    pub idempotency_key: Option<String>,
    /// Whether another escrow already lists the new transaction, which moved the money of both.
    pub is_hash_shared: bool,
    pub discrepancy: Option<Discrepancy>,
}

impl Plan {
    pub(super) fn new(
        command: &Command,
        escrow: Escrow,
        step: Option<DeliveryStep>,
        facts: &Facts,
        audit: AuditEntry,
    ) -> Self {
        let delivery = escrow.delivery.zip(step).map(|(id, step)| DeliveryChange { id, step });
        Self {
            event: Event::of(&escrow, facts.delivery.as_ref(), delivery.as_ref())
                .filter(|_| command.action().is_announced()),
            delivery,
            escrow,
            audit,
            idempotency_key: command.evidence.as_ref().map(Evidence::idempotency_key),
            is_hash_shared: facts.hash_used_elsewhere,
            discrepancy: None,
        }
    }
}

pub fn decide(command: &Command, facts: &Facts, stamp: Stamp) -> Result<Decision, Refusal> {
    // First, because every later answer tells something about the escrow.
    authorize::check_permission(command, facts)?;

    let escrow = match (facts.escrow.clone()?, &command.operation) {
        (Some(escrow), _) => escrow,
        (None, Operation::Fund(funding)) => {
            Escrow::pending(command.escrow_id, funding.delivery, funding.amount.clone(), stamp.at)
        }
        (None, _) => return Err(Refusal::EscrowNotFound),
    };
    authorize::check_stated_amount(command, &escrow)?;
    if let Some(event) = command.proof() {
        return proven::decide(command, event, escrow, facts, stamp);
    }
    if is_repeat(command, &escrow)? {
        return Ok(Decision::Replay(Box::new(escrow)));
    }
    authorize::check_rules(command, &escrow, facts, stamp.at)?;

    let (escrow, step) = transition(command, escrow, facts.delivery.as_ref(), stamp.at);
    Ok(Decision::Apply(Box::new(Plan::new(command, escrow, step, facts, AuditEntry::of(command, stamp)))))
}
