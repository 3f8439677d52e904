//! What an operation does to an escrow and its delivery. Whether it is allowed has been settled before,
//! and only a correction can still turn out to be impossible.

use super::{
    Actor, Command, Delivery, DeliveryStep, Escrow, Facts, Funding, Operation, Refusal, Resolution,
    Settlement, State, Timestamp, Transaction, TransactionKind, amend::amend, authorize::paid_asset,
};

pub(super) fn transition(
    command: &Command,
    mut escrow: Escrow,
    facts: &Facts,
    now: Timestamp,
) -> Result<(Escrow, Option<DeliveryStep>), Refusal> {
    let delivery = facts.delivery.as_ref();
    let at = command.proof().map_or(now, |event| event.closed_at);
    let step = match &command.operation {
        Operation::Correct(amendment) => return amend(command, amendment, &escrow, facts, now),
        Operation::Fund(funding) => {
            take_terms(&mut escrow, command, funding, delivery);
            (escrow.state, escrow.locked_at) = (State::Locked, Some(at));
            escrow.expires_at = command.policy.expiry(escrow.expires_at, now);
            list(&mut escrow, TransactionKind::Fund, command, now);
            match delivery {
                Some(delivery) => delivery.status_is("pending").then_some(DeliveryStep::Fund),
                None => funding.create_delivery.clone().map(DeliveryStep::CreateFunded),
            }
        }
        Operation::Release { .. } => settle(&mut escrow, State::Released, command, delivery, (at, now)),
        Operation::Refund { .. } => settle(&mut escrow, State::Refunded, command, delivery, (at, now)),
        Operation::Resolve(resolution) => {
            let settlement = Settlement::split(&escrow.amount, resolution.payer_amount.clone());
            let usual_step = settle(&mut escrow, settlement.state(), command, delivery, (at, now));
            (escrow.settlement, escrow.resolved_at) = (Some(settlement), Some(at));
            annotate(&mut escrow, resolution, command, delivery).or(usual_step)
        }
        Operation::Annotate(resolution) => annotate(&mut escrow, resolution, command, delivery),
        Operation::Dispute => {
            escrow.state = State::Disputed;
            None
        }
        Operation::Link { on_chain_id } => {
            escrow.on_chain_id = Some(*on_chain_id);
            None
        }
    };
    if let (Some(proof), Some(payout)) = (command.proof(), command.payout()) {
        (escrow.on_chain_id, escrow.settlement) = (Some(proof.on_chain_id), Some(payout.shares.clone()));
        escrow.payee_address = payout.payee.clone().or(escrow.payee_address);
    }
    escrow.updated_at = Some(now);
    Ok((escrow, step))
}

/// The follower's resolution is by nobody, which leaves room for a caller's word on it.
fn annotate(
    escrow: &mut Escrow,
    resolution: &Resolution,
    command: &Command,
    delivery: Option<&Delivery>,
) -> Option<DeliveryStep> {
    escrow.resolution_notes = resolution.reason.clone().or(escrow.resolution_notes.take());
    escrow.resolved_by = match &command.actor {
        Actor::Caller(caller) => Some(caller.user_id.clone()),
        Actor::Chain => None,
    };
    delivery.and(resolution.delivery_status.clone())
}

/// The money moved `at` one time, and is recorded `now`. A split leaves the delivery as it is.
fn settle(
    escrow: &mut Escrow,
    state: State,
    command: &Command,
    delivery: Option<&Delivery>,
    (at, now): (Timestamp, Timestamp),
) -> Option<DeliveryStep> {
    let (kind, step) = match state {
        State::Released => {
            escrow.released_at = Some(at);
            let is_active = delivery.is_some_and(|it| it.why_inactive() == Ok(None));
            (TransactionKind::Release, is_active.then_some(DeliveryStep::Complete))
        }
        State::Refunded => {
            escrow.refunded_at = Some(at);
            (
                TransactionKind::Refund,
                delivery.is_some_and(|it| !it.is_finished()).then_some(DeliveryStep::Cancel),
            )
        }
        _ => (TransactionKind::Refund, None),
    };
    escrow.state = state;
    list(escrow, kind, command, now);
    step
}

/// A pending escrow holds what was planned; the funding says what really moved.
fn take_terms(escrow: &mut Escrow, command: &Command, funding: &Funding, delivery: Option<&Delivery>) {
    let agreed = delivery.and_then(Delivery::agreed_asset).filter(|it| it.issuer.is_some()).cloned();
    escrow.asset_issuer = paid_asset(command, funding, agreed.or(escrow.named_asset()).as_ref()).issuer;
    escrow.contract_id = Some(funding.contract_id.clone());
    escrow.on_chain_id = funding.on_chain_id.or(escrow.on_chain_id);
    escrow.amount = funding.amount.clone();
    escrow.asset = Some(funding.asset.clone());
    escrow.funded_by = funding.funded_by.clone().or(escrow.funded_by.take());
}

/// Adds the command's transaction, in place of a pending escrow's own entry for it.
fn list(escrow: &mut Escrow, kind: TransactionKind, command: &Command, now: Timestamp) {
    let Some(evidence) = &command.evidence else { return };
    escrow.transactions.retain(|entry| !(entry.is(kind) && evidence.hash.same_as(&entry.hash)));
    escrow.transactions.push(Transaction {
        hash: evidence.hash.as_sent().to_owned(),
        kind: kind.name().to_owned(),
        ledger: evidence.ledger.map(u64::from),
        recorded_at: Some(now),
    });
}
