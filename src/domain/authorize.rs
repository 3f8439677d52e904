//! Whether a command may be asked for: by this actor, from this state, for this delivery.

use super::{
    Action, Actor, Caller, Command, Delivery, Escrow, Facts, Funding, Operation, Policy, Refusal, State,
    Terms, Transaction, TransactionKind, is_same_asset,
};

/// What can be refused before anything is read.
pub fn check_role(caller: &Caller, action: Action, policy: Policy) -> Result<(), Refusal> {
    match action {
        Action::Dispute | Action::Link => Err(Refusal::Forbidden("Only the chain reports this")),
        _ if caller.is_staff() => Ok(()),
        Action::Release => Ok(()),
        Action::Fund if policy.has_full_proof => Ok(()),
        Action::Fund | Action::Refund => {
            Err(Refusal::Forbidden("Only an admin or a service may fund or refund an escrow"))
        }
        Action::Resolve => Err(Refusal::Forbidden("Only an admin or a service may resolve a dispute")),
    }
}

/// Anyone but staff must be the delivery's customer. The driver gets the money, so being the
/// driver grants nothing here.
pub(super) fn check_permission(command: &Command, facts: &Facts) -> Result<(), Refusal> {
    let Actor::Caller(caller) = &command.actor else { return Ok(()) };
    check_role(caller, command.action(), command.policy)?;
    match command.action() {
        _ if caller.is_staff() || caller.is_customer(facts.readable_delivery()) => Ok(()),
        Action::Fund => Err(Refusal::Forbidden("You may not fund this delivery")),
        _ if matches!(facts.escrow, Ok(None)) => Err(Refusal::EscrowNotFound),
        _ => Err(Refusal::Forbidden("You may not release this escrow")),
    }
}

pub(super) fn check_stated_amount(command: &Command, escrow: &Escrow) -> Result<(), Refusal> {
    match &command.operation {
        Operation::Release { amount: Some(amount) } | Operation::Refund { amount: Some(amount) }
            if *amount != escrow.amount =>
        {
            Err(Refusal::Invalid(format!(
                "amount must be the escrow's {}, since a {} moves all of it. To record a split, use \
                 POST /api/v1/escrow/resolve",
                escrow.amount,
                command.action().name()
            )))
        }
        Operation::Resolve(resolution) if resolution.payer_amount > escrow.amount => {
            Err(Refusal::Invalid(format!("payerAmount must be at most the escrow's {}", escrow.amount)))
        }
        _ => Ok(()),
    }
}

pub(super) fn check_rules(command: &Command, escrow: &Escrow, facts: &Facts) -> Result<(), Refusal> {
    check_state(command.action(), escrow.state.clone())?;
    check_state(command.action(), escrow.effective_state())?;
    // With proof, the transaction is known to concern this escrow, whichever others it concerns.
    if command.proof().is_none() {
        check_hash_unused(command, escrow, facts)?;
    }
    let delivery = || facts.delivery.as_ref().map(Option::as_ref).map_err(Clone::clone);
    match &command.operation {
        Operation::Fund(funding) => check_fundable(funding, delivery()?),
        Operation::Release { .. } if escrow.delivery.is_some() => {
            check_releasable(command, delivery()?, facts)
        }
        Operation::Release { .. } | Operation::Refund { .. } | Operation::Resolve(_) => {
            Ok(delivery().map(drop)?)
        }
        Operation::Link { .. } if escrow.on_chain_id.is_some() => {
            Err(Refusal::FundedDifferently("onChainId"))
        }
        Operation::Dispute | Operation::Link { .. } => Ok(()),
    }
}

fn check_state(action: Action, state: State) -> Result<(), Refusal> {
    let is_allowed = match action {
        Action::Fund => state == State::Pending,
        Action::Release => state == State::Locked,
        Action::Refund | Action::Resolve => state.is_held(),
        Action::Dispute => matches!(state, State::Locked | State::Expired),
        Action::Link => state != State::Pending,
    };
    if is_allowed { Ok(()) } else { Err(wrong_state(action, state)) }
}

pub(super) fn wrong_state(action: Action, state: State) -> Refusal {
    match state {
        State::Released if action != Action::Fund => Refusal::AlreadyReleased,
        state => Refusal::InvalidState { action, state },
    }
}

fn check_hash_unused(command: &Command, escrow: &Escrow, facts: &Facts) -> Result<(), Refusal> {
    // A pending escrow may already list its funding hash. That does not count as reuse.
    let is_awaited = |entry: &Transaction| escrow.state == State::Pending && entry.is(TransactionKind::Fund);
    let is_use =
        |entry: &Transaction| !is_awaited(entry) && command.hashes().any(|hash| hash.same_as(&entry.hash));
    if facts.hash_used_elsewhere || escrow.transactions.iter().any(is_use) {
        Err(Refusal::HashReused)
    } else {
        Ok(())
    }
}

fn check_fundable(funding: &Funding, delivery: Option<&Delivery>) -> Result<(), Refusal> {
    match delivery {
        Some(delivery) => check_terms(funding, delivery.terms.clone()?).and_then(|()| check_active(delivery)),
        None if funding.create_delivery.is_some() => Ok(()),
        None => Err(Refusal::DeliveryNotFound),
    }
}

fn check_terms(funding: &Funding, terms: Terms) -> Result<(), Refusal> {
    if let Some(agreed) = terms.amount.filter(|amount| *amount != funding.amount) {
        return Err(Refusal::TermsMismatch { field: "escrowAmount", agreed: agreed.to_string() });
    }
    match terms.asset.filter(|asset| !is_same_asset(asset, &funding.asset)) {
        Some(agreed) => Err(Refusal::TermsMismatch { field: "escrowAsset", agreed }),
        None => Ok(()),
    }
}

fn check_releasable(command: &Command, delivery: Option<&Delivery>, facts: &Facts) -> Result<(), Refusal> {
    let delivery = delivery.ok_or(Refusal::DeliveryBlocked("is missing"))?;
    check_active(delivery)?;
    if facts.has_open_dispute {
        Err(Refusal::DeliveryBlocked("has an open dispute"))
    } else if command.policy.needs_proof_of_delivery && !delivery.has_proof {
        Err(Refusal::ProofRequired)
    } else {
        Ok(())
    }
}

fn check_active(delivery: &Delivery) -> Result<(), Refusal> {
    if delivery.is_deleted {
        Err(Refusal::DeliveryBlocked("is deleted"))
    } else if delivery.status_is("cancelled") {
        Err(Refusal::DeliveryBlocked("is cancelled"))
    } else {
        Ok(())
    }
}
