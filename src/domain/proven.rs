//! Money that has provably moved is recorded whatever the rules say.
//!
//! The rules are still asked. If they object, the delivery is left alone and a discrepancy is raised.

use super::{
    AuditEntry, ChainEvent, Command, Decision, Discrepancy, DiscrepancyKind, Effect, Escrow, Facts,
    Operation, Payout, Plan, Refusal, Stamp, State, authorize, repeat::is_repeat, transition::transition,
};

pub(super) fn decide(
    command: &Command,
    event: &ChainEvent,
    escrow: Escrow,
    facts: &Facts,
    stamp: Stamp,
) -> Result<Decision, Refusal> {
    let Effect::Settled(Ok(payout)) = &event.effect else {
        return decide_funding(command, event, escrow, facts, stamp);
    };
    event.check_terms(&escrow)?;
    if shows_already(&escrow, command, payout) {
        return Ok(Decision::Replay(Box::new(escrow)));
    }
    // The backend's admin routes settle without a hash.
    let lacks_only_the_hash = !escrow.lists_settlement() && is_settled_like(&escrow, payout);
    if !lacks_only_the_hash && (escrow.is_settled() || escrow.state == State::Pending) {
        return Err(authorize::wrong_state(command.action(), escrow.state));
    }

    // What happened decides which rules apply, whichever route reported it.
    let as_proved = match (&command.operation, payout.operation()) {
        (Operation::Resolve(_), Operation::Resolve(_)) => command.clone(),
        (_, operation) => Command { operation, ..command.clone() },
    };
    let objection =
        authorize::check_rules(&as_proved, &escrow, facts, stamp.at).err().filter(|_| !lacks_only_the_hash);
    let kept_state = lacks_only_the_hash.then(|| escrow.state.clone());
    let (mut escrow, step) = transition(&as_proved, escrow, facts.delivery.as_ref(), stamp.at);
    escrow.state = kept_state.unwrap_or(escrow.state);
    escrow.on_chain_id = Some(event.on_chain_id);
    escrow.settlement = Some(payout.shares.clone());
    escrow.payee_address = payout.payee.clone().or(escrow.payee_address);
    let plan = Plan::new(
        command,
        escrow,
        step.filter(|_| objection.is_none() && !lacks_only_the_hash),
        facts,
        AuditEntry::of(command, stamp),
    );
    Ok(over_objection(plan, event, objection))
}

/// Nothing on chain names the delivery, so the delivery must exist and have these terms. Only its
/// having been cancelled or deleted is overruled.
fn decide_funding(
    command: &Command,
    event: &ChainEvent,
    escrow: Escrow,
    facts: &Facts,
    stamp: Stamp,
) -> Result<Decision, Refusal> {
    // A contract funds each number once, so this also knows a repeat by a fee bump's other hash.
    let is_same_on_chain = escrow.contract_id.as_ref() == Some(&event.contract_id)
        && escrow.on_chain_id == Some(event.on_chain_id);
    if is_repeat(command, &escrow)? || (is_same_on_chain && escrow.state != State::Pending) {
        return Ok(Decision::Replay(Box::new(escrow)));
    }
    let objection = match authorize::check_rules(command, &escrow, facts, stamp.at) {
        Err(blocked @ Refusal::DeliveryBlocked(_)) => Some(blocked),
        rules => rules.map(|()| None)?,
    };
    let (escrow, step) = transition(command, escrow, facts.delivery.as_ref(), stamp.at);
    let step = step.filter(|_| objection.is_none());
    Ok(over_objection(
        Plan::new(command, escrow, step, facts, AuditEntry::of(command, stamp)),
        event,
        objection,
    ))
}

fn over_objection(mut plan: Plan, event: &ChainEvent, objection: Option<Refusal>) -> Decision {
    if let Some(objection) = objection {
        let detail = format!("The money moved, although the rules would have refused: {objection}");
        plan.discrepancy =
            Some(Discrepancy::of(DiscrepancyKind::SettledAgainstRules, event, Some(plan.escrow.id), detail));
    }
    Decision::Apply(Box::new(plan))
}

/// A contract settles each number once, so a proved settlement is this one under either hash of a fee bump.
fn shows_already(escrow: &Escrow, command: &Command, payout: &Payout) -> bool {
    let is_proved = escrow.settlement.as_ref() == Some(&payout.shares);
    is_settled_like(escrow, payout) && (is_proved || command.hashes().any(|hash| escrow.is_settled_by(hash)))
}

fn is_settled_like(escrow: &Escrow, payout: &Payout) -> bool {
    match escrow.payer_share() {
        Some(share) => share == payout.shares.payer_amount,
        // The backend marks an escrow `resolved` without saying who got what.
        None => escrow.state == State::Resolved && payout.is_resolution,
    }
}
