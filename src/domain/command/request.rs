//! What is asked for: a [`Request`] as a caller sent it, and the [`Command`] that it becomes.

use std::{borrow::Cow, time::Duration};

use super::{
    Operation, action::Action, annotate::Annotate, fund::Fund, refund::Refund, release::Release,
    resolve::Resolve,
};
use crate::domain::{
    audit::LockWait,
    caller::{Caller, Role},
    escrow::State,
    proof::{ChainEvent, Evidence, Payout},
    value::{EscrowRef, Id, Timestamp, TxHash},
};

impl Operation {
    pub fn funding(&self) -> Option<&Fund> {
        if let Self::Fund(funding) = self {
            Some(funding)
        } else {
            None
        }
    }

    /// The operation that records this payout.
    pub fn recording(payout: &Payout) -> Self {
        match payout.shares.state() {
            State::Released if !payout.is_resolution => Self::Release(Release::default()),
            State::Refunded if !payout.is_resolution => Self::Refund(Refund::default()),
            _ => Self::Resolve(Resolve {
                payer_amount: payout.shares.payer_amount.clone(),
                notes: Annotate::default(),
            }),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    pub target: EscrowRef,
    pub operation: Operation,
    pub evidence: Option<Evidence>,
}

/// On whose authority a command runs.
#[derive(Clone, Debug)]
pub enum Actor {
    Caller(Caller),
    /// The follower, which reports what a listed contract did.
    Chain,
}

impl Actor {
    /// The caller, unless it is staff.
    pub fn customer(&self) -> Option<&Caller> {
        match self {
            Self::Caller(caller) if !caller.is_staff() => Some(caller),
            _ => None,
        }
    }

    /// As the audit trail shows the actor.
    pub fn as_caller(&self) -> Caller {
        match self {
            Self::Caller(caller) => caller.clone(),
            Self::Chain => Caller {
                user_id: "stellar".to_owned(),
                role: Role::Service,
            },
        }
    }
}

#[derive(Clone, Debug)]
pub struct Command {
    pub escrow_id: Id,
    pub actor: Actor,
    pub operation: Operation,
    /// None if no money moved, or if the caller only asks whether it may.
    pub evidence: Option<Evidence>,
    pub policy: Policy,
    pub request_id: String,
    pub lock_wait: LockWait,
}

/// The settings that change what the rules say.
#[derive(Clone, Copy, Debug, Default)]
pub struct Policy {
    /// If None, proof of delivery is needed where the backend needs it: for the deliveries that its
    /// newest generation wrote.
    pub needs_proof_of_delivery: Option<bool>,
    pub has_full_proof: bool,
    /// Whether a customer's word is enough for a release that nothing proves.
    pub trusts_customers: bool,
    /// How long after it was locked here an escrow expires.
    pub escrow_lifetime: Option<Duration>,
}

impl Policy {
    /// When an escrow that is locked now expires. Expiry is the backend's concern, so it counts
    /// from the moment that the backend can see the escrow as locked.
    pub fn expiry(self, planned: Option<Timestamp>, now: Timestamp) -> Option<Timestamp> {
        match self.escrow_lifetime {
            Some(lifetime) => Some(now.plus(lifetime)),
            None => planned.filter(|planned| *planned > now),
        }
    }
}

impl Command {
    pub fn by_chain(
        escrow_id: Id,
        operation: Operation,
        policy: Policy,
        request_id: String,
    ) -> Self {
        Self {
            escrow_id,
            actor: Actor::Chain,
            operation,
            evidence: None,
            policy,
            request_id,
            lock_wait: LockWait::default(),
        }
    }

    pub fn action(&self) -> Action {
        self.operation.action()
    }

    /// The delivery that the command names itself, for when its escrow may not exist yet.
    pub fn named_delivery(&self) -> Option<Id> {
        match &self.operation {
            Operation::Fund(funding) => Some(funding.delivery),
            Operation::Custom(planner) => planner.delivery(),
            _ => None,
        }
    }

    pub fn proof(&self) -> Option<&ChainEvent> {
        self.evidence.as_ref()?.proof()
    }

    /// The proved settlement that it reports. A correction may cite one, but reports none.
    pub fn payout(&self) -> Option<&Payout> {
        if self.action() == Action::Correct {
            return None;
        }
        self.proof()?.payout()
    }

    /// The command with the operation that the chain shows, which may not be the reported one.
    pub fn as_proved(&self) -> Cow<'_, Self> {
        if let Operation::Custom(_) = self.operation {
            return Cow::Borrowed(self);
        }

        match self.payout().map(Operation::recording) {
            Some(operation) if operation.action() != self.action() => Cow::Owned(Self {
                operation,
                ..self.clone()
            }),
            _ => Cow::Borrowed(self),
        }
    }

    /// Every hash that names this command's transaction, or one that it brings back.
    pub fn hashes(&self) -> impl Iterator<Item = &TxHash> {
        let further = match &self.operation {
            Operation::Custom(planner) => planner.further_hashes(),
            _ => &[],
        };
        self.evidence
            .iter()
            .flat_map(Evidence::hashes)
            .chain(further)
    }
}
