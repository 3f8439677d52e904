//! Whether a command may be asked for: by this actor, from this state, for this delivery.

use super::{
    Action, Actor, Asset, Caller, Command, Delivery, Escrow, Facts, Funding, Operation, Policy, Refusal,
    Role, State, Timestamp, Transaction, TransactionKind, is_same_code,
};

/// What can be refused before anything is read.
pub fn check_role(caller: &Caller, action: Action, policy: Policy) -> Result<(), Refusal> {
    match action {
        Action::Dispute | Action::Link => Err(Refusal::Forbidden("Only the chain reports this")),
        _ if caller.role == Role::Finance => Err(Refusal::Forbidden("The role finance can change nothing")),
        Action::Correct => caller.may_administer(),
        _ if caller.is_staff() => Ok(()),
        Action::Release if policy.has_full_proof || policy.trusts_customers => Ok(()),
        Action::Release => Err(Refusal::Forbidden(
            "Only an admin or a service may report a release, because payments are not proved on chain here",
        )),
        Action::Fund if policy.has_full_proof => Ok(()),
        Action::Fund | Action::Refund => {
            Err(Refusal::Forbidden("Only an admin or a service may fund or refund an escrow"))
        }
        Action::Resolve | Action::Annotate => {
            Err(Refusal::Forbidden("Only an admin or a service may resolve a dispute"))
        }
    }
}

/// Anyone but staff must be the delivery's customer. The driver gets the money, so being the
/// driver grants nothing here.
pub(super) fn check_permission(command: &Command, facts: &Facts) -> Result<(), Refusal> {
    let Actor::Caller(caller) = &command.actor else { return Ok(()) };
    check_role(caller, command.action(), command.policy)?;
    match command.action() {
        _ if caller.is_staff() || caller.is_customer(facts.delivery.as_ref()) => Ok(()),
        Action::Fund => Err(Refusal::Forbidden("You may not fund this delivery")),
        _ if matches!(facts.escrow, Ok(None)) => Err(Refusal::EscrowNotFound),
        _ => Err(Refusal::Forbidden("You may not release this escrow")),
    }
}

/// A late repeat must not bring back what a correction undid. Only the chain's own settlement may.
pub(super) fn check_not_undone(command: &Command, escrow: &Escrow) -> Result<(), Refusal> {
    let may_return = match command.action() {
        Action::Correct => true,
        Action::Fund => false,
        _ => command.policy.has_full_proof || command.proof().is_some(),
    };
    if !may_return && command.hashes().any(|hash| escrow.has_undone(hash)) {
        Err(Refusal::Undone)
    } else {
        Ok(())
    }
}

pub(super) fn check_amounts(command: &Command, escrow: &Escrow) -> Result<(), Refusal> {
    if let Some(proof) = command.proof().filter(|_| command.payout().is_some()) {
        proof.check_terms(escrow)?;
    }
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

pub(super) fn check_rules(
    command: &Command,
    escrow: &Escrow,
    facts: &Facts,
    now: Timestamp,
) -> Result<(), Refusal> {
    check_state(command, escrow)?;
    // With proof, the transaction is known to concern this escrow, whichever others it concerns.
    if command.proof().is_none() && command.action() != Action::Correct {
        check_hash_unused(command, escrow, facts)?;
    }
    let delivery = facts.delivery.as_ref();
    match &command.operation {
        Operation::Fund(funding) => match delivery {
            Some(delivery) => check_planned_terms(command, funding, escrow)
                .and_then(|()| check_fundable(command, funding, delivery, now)),
            None => funding.create_delivery.as_ref().map(drop).ok_or(Refusal::DeliveryNotFound),
        },
        Operation::Release { .. } if escrow.delivery.is_some() => check_releasable(command, delivery, facts),
        // Staff may decide on such a refund, but the contract also lets the sender simply take one.
        Operation::Refund { .. }
            if command.proof().is_some() && delivery.is_some_and(Delivery::was_delivered) =>
        {
            Err(Refusal::DeliveryBlocked("was completed, or has proof of delivery"))
        }
        // They may cancel the delivery, which depends on its status.
        Operation::Refund { .. } | Operation::Resolve(_) => {
            Ok(delivery.map(|it| it.status.clone()).transpose().map(drop)?)
        }
        Operation::Link { .. } if escrow.on_chain_id.is_some() => {
            Err(Refusal::FundedDifferently("onChainId"))
        }
        Operation::Release { .. }
        | Operation::Annotate(_)
        | Operation::Dispute
        | Operation::Link { .. }
        | Operation::Correct(_) => Ok(()),
    }
}

fn check_state(command: &Command, escrow: &Escrow) -> Result<(), Refusal> {
    let (action, state) = (command.action(), escrow.state.clone());
    let is_allowed = match action {
        Action::Correct => true,
        Action::Fund => !escrow.is_funded() && !state.is_settled(),
        _ if !escrow.is_funded() && state.is_held() => return Err(Refusal::NeverFunded(action.past_tense())),
        // The contract knows nothing of the backend's expiry.
        Action::Release => {
            state == State::Locked || (state == State::Expired && command.policy.has_full_proof)
        }
        Action::Refund | Action::Resolve => state.is_held(),
        Action::Dispute => matches!(state, State::Locked | State::Expired),
        Action::Annotate => state.is_settled(),
        Action::Link => escrow.is_funded(),
    };
    if is_allowed { Ok(()) } else { Err(wrong_state(action, state)) }
}

fn wrong_state(action: Action, state: State) -> Refusal {
    match state {
        State::Released if action != Action::Fund => Refusal::AlreadyReleased,
        state => Refusal::InvalidState { done: action.past_tense(), state },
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

/// Staff may fund a pending escrow on other terms than were planned. Its customer may not.
fn check_planned_terms(command: &Command, funding: &Funding, planned: &Escrow) -> Result<(), Refusal> {
    match planned.named_asset() {
        _ if command.actor.customer().is_none() => Ok(()),
        _ if planned.amount != funding.amount => Err(Refusal::TermsMismatch {
            field: "pending escrow's amount",
            agreed: planned.amount.to_string(),
        }),
        Some(asset) if !paid_asset(command, funding, Some(&asset)).is_meant_by(&asset) => {
            Err(Refusal::TermsMismatch { field: "pending escrow's asset", agreed: asset.to_string() })
        }
        _ => Ok(()),
    }
}

/// Where neither the request nor the chain names an issuer, it is the one that was agreed.
pub(super) fn paid_asset(command: &Command, funding: &Funding, agreed: Option<&Asset>) -> Asset {
    let agreed = agreed.filter(|it| command.proof().is_none() && is_same_code(&it.code, &funding.asset));
    Asset {
        code: funding.asset.clone(),
        issuer: funding.asset_issuer.clone().or_else(|| agreed?.issuer.clone()),
    }
}

fn check_fundable(
    command: &Command,
    funding: &Funding,
    delivery: &Delivery,
    now: Timestamp,
) -> Result<(), Refusal> {
    let terms = delivery.terms.clone()?;
    if let Some(agreed) = terms.amount.filter(|amount| *amount != funding.amount) {
        return Err(Refusal::TermsMismatch { field: "escrowAmount", agreed: agreed.to_string() });
    }
    if let Some(agreed) = terms.asset.filter(|it| !paid_asset(command, funding, Some(it)).is_meant_by(it)) {
        return Err(Refusal::TermsMismatch { field: "escrowAsset", agreed: agreed.to_string() });
    }
    check_active(delivery)?;
    if delivery.status_is("pending") && delivery.fund_by.clone()?.is_some_and(|last| last <= now) {
        return Err(Refusal::DeliveryBlocked("was not funded before its fundBy time"));
    }
    Ok(())
}

fn check_releasable(command: &Command, delivery: Option<&Delivery>, facts: &Facts) -> Result<(), Refusal> {
    let delivery = delivery.ok_or(Refusal::DeliveryBlocked("is missing"))?;
    check_active(delivery)?;
    if facts.has_open_dispute {
        Err(Refusal::DeliveryBlocked("has an open dispute"))
    } else if command.policy.needs_proof_of_delivery.unwrap_or(delivery.is_from_newest_backend)
        && !delivery.has_proof_of_delivery
    {
        Err(Refusal::ProofRequired)
    } else {
        Ok(())
    }
}

fn check_active(delivery: &Delivery) -> Result<(), Refusal> {
    delivery.why_inactive()?.map_or(Ok(()), |why| Err(Refusal::DeliveryBlocked(why)))
}
