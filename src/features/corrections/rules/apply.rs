//! What a correction does to an escrow.

use super::{Correct, OnChain, invalid};
use crate::domain::{
    Asset, Case, ChainEvent, Correction, DeliveryStep, Escrow, Explanation, FieldValues, People,
    Refusal, Settlement, State, Timestamp, Transaction, TransactionKind, is_same_code,
};

/// Changes the escrow, and puts the correction on its record.
pub fn apply(
    asked: &Correct,
    corrected: &mut Escrow,
    case: &Case<'_>,
) -> Result<Option<DeliveryStep>, Refusal> {
    let Case {
        command,
        escrow,
        facts,
        now,
    } = *case;
    let (request, start) = (adopted(asked, escrow), asked.starting_point(escrow, now)?);
    *corrected = Escrow {
        updated_at: Some(now),
        ..start.clone()
    };
    if !asked.is_undo {
        set_terms(corrected, &request)?;
        set_state(corrected, &start, &request, now)?;
        set_people(corrected, &start, case);
    }
    if corrected.state == State::Locked && escrow.state != State::Locked {
        corrected.expires_at = command.policy.expiry(corrected.expires_at, now);
    }
    // One transaction may serve several escrows, which the contract's storage then tells apart.
    let is_borne_out =
        command.proof().is_some() || (asked.on_chain.is_some() && asked.settlement_hash.is_none());
    if facts.hash_used_elsewhere && !is_borne_out {
        return Err(Refusal::HashReused);
    }

    let status = facts
        .delivery
        .as_ref()
        .and_then(|it| it.status.as_deref().ok());
    let is_unfunded = corrected.state == State::Pending && status == Some("funded");
    let is_funded_again = !escrow.is_funded() && start.is_funded() && status == Some("pending");
    let restored_status = asked.restored_delivery_status(escrow, status);
    let new_status = (request.delivery_status.or(restored_status.as_deref()))
        .or(is_unfunded.then_some("pending"))
        .or(is_funded_again.then_some("funded"));
    if new_status.is_some() && facts.delivery.is_none() {
        return Err(Refusal::DeliveryBlocked("is missing"));
    }
    let (old, new) = (
        escrow.field_values(status),
        corrected.field_values(new_status.or(status)),
    );
    if old == new {
        return Err(invalid("This correction would change nothing"));
    }
    let changed = |these: &FieldValues, those: &FieldValues| {
        these
            .clone()
            .into_iter()
            .filter(|(name, value)| those.get(name) != Some(value))
            .collect()
    };
    corrected.corrections.push(Correction {
        at: now,
        explanation: Some(Explanation {
            by: command.actor.as_caller().user_id,
            reason: asked.reason.clone(),
        }),
        before: changed(&old, &new),
        after: changed(&new, &old),
        fingerprint: asked.fingerprint(),
        stood: escrow.standing().movements,
        left: corrected.standing().movements,
    });
    let corrections = corrected.correction_count();
    Ok(new_status.map(|status| DeliveryStep::Correct {
        status: status.to_owned(),
        corrections,
    }))
}

/// Money that stays booked keeps its people, and money that the correction books gets the delivery's.
fn set_people(corrected: &mut Escrow, before: &Escrow, case: &Case<'_>) {
    let has_paid = |escrow: &Escrow| escrow.is_funded() && !escrow.is_held();
    let people = |is_booked| {
        if is_booked {
            case.people()
        } else {
            People::default()
        }
    };
    if corrected.is_funded() != before.is_funded() {
        corrected.funded_for = people(corrected.is_funded());
    }
    if has_paid(corrected) != has_paid(before) {
        corrected.settled_for = people(has_paid(corrected));
    }
}

/// A request that sets nothing asks for what the chain shows.
fn adopted(asked: &Correct, escrow: &Escrow) -> Correct {
    let Some(OnChain {
        state,
        amount,
        asset,
        payout,
    }) = asked.on_chain.clone().filter(|_| asked.sets_nothing())
    else {
        return asked.clone();
    };
    let asset = Some(asset).filter(|it| {
        escrow.named_asset() != Some(Asset::canonical(&it.code, it.issuer.as_deref()))
    });
    Correct {
        state: Some(state),
        amount: Some(amount),
        asset_issuer: asset.as_ref().map(|it| it.issuer.clone()),
        asset: asset.map(|it| it.code),
        settlement_hash: payout.map(|event| event.hash),
        ..asked.clone()
    }
}

fn set_terms(escrow: &mut Escrow, request: &Correct) -> Result<(), Refusal> {
    let Correct {
        amount,
        asset,
        asset_issuer,
        contract_id,
        on_chain_id,
        ..
    } = request.clone();
    if request.state == Some(State::Pending) && (contract_id.is_some() || on_chain_id.is_some()) {
        return Err(invalid("A pending escrow has no contractId or onChainId"));
    }
    // An issuer belongs to its asset, and the native one has none.
    let keeps_issuer = asset.as_ref().is_none_or(|new| {
        !Asset::read(new, None).is_native()
            && escrow
                .asset
                .as_ref()
                .is_none_or(|old| is_same_code(new, old))
    });
    escrow.asset_issuer =
        asset_issuer.unwrap_or(escrow.asset_issuer.take().filter(|_| keeps_issuer));
    escrow.asset = asset.or(escrow.asset.take());
    escrow.amount = amount.unwrap_or_else(|| escrow.amount.clone());
    escrow.contract_id = contract_id.or(escrow.contract_id.take());
    escrow.on_chain_id = on_chain_id.or(escrow.on_chain_id);
    Ok(())
}

fn set_state(
    escrow: &mut Escrow,
    before: &Escrow,
    request: &Correct,
    now: Timestamp,
) -> Result<(), Refusal> {
    let shares = shares(escrow, before, request)?;
    escrow.state = request
        .state
        .clone()
        .or(shares.as_ref().map(Settlement::state))
        .unwrap_or_else(|| before.state.clone());
    if shares.as_ref().is_some_and(|it| it.state() != escrow.state) {
        return Err(invalid(
            "lockStatus does not fit payerAmount: 0 is released, all of it refunded, and a part resolved",
        ));
    }
    if escrow.state != before.state && (before.is_settled() || !escrow.state.is_held()) {
        (escrow.released_at, escrow.refunded_at, escrow.resolved_at) = (None, None, None);
        (escrow.resolved_by, escrow.resolution_notes) = (None, None);
    }
    escrow.settlement = shares;
    escrow.transactions.retain(|entry| !entry.is_settlement());
    if escrow.state == State::Pending {
        escrow.transactions.clear();
        (
            escrow.contract_id,
            escrow.on_chain_id,
            escrow.funded_by,
            escrow.payee_address,
        ) = (None, None, None, None);
        (escrow.locked_at, escrow.expires_at) = (None, None);
    } else if !before.is_funded() && request.state.is_some() {
        escrow.locked_at = Some(now);
    }
    match (escrow.is_settled(), &request.settlement_hash) {
        (true, _) => settle(escrow, before, request, now),
        (false, Some(_)) => Err(invalid(
            "transactionHash is a settlement's, and the escrow would not be settled",
        )),
        (false, None) => Ok(()),
    }
}

/// Who got what, if the record will say: as proved, as asked, or as before if that still fits.
fn shares(
    escrow: &Escrow,
    before: &Escrow,
    request: &Correct,
) -> Result<Option<Settlement>, Refusal> {
    let proved = proof(request)
        .and_then(ChainEvent::payout)
        .map(|it| it.shares.clone());
    let fits = |shares: &Settlement| {
        shares.total() == escrow.amount
            && request.payer_amount.as_ref().map_or(
                request
                    .state
                    .as_ref()
                    .is_none_or(|it| *it == shares.state()),
                |it| *it == shares.payer_amount,
            )
    };
    let kept = before.settlement.clone().filter(|_| before.is_settled());
    match (proved, kept.filter(fits), &request.payer_amount) {
        (Some(proved), ..) if !fits(&proved) => Err(Refusal::Mismatch(format!("it paid {proved}"))),
        (Some(shares), ..) | (None, Some(shares), _) => Ok(Some(shares)),
        (.., Some(payer)) if *payer > escrow.amount => Err(invalid(format!(
            "payerAmount must be at most the escrow's {}",
            escrow.amount
        ))),
        (.., Some(payer)) => Ok(Some(Settlement::split(&escrow.amount, payer.clone()))),
        (.., None) => Ok(None),
    }
}

/// The settlement on chain, if it is the one that the correction names.
fn proof(request: &Correct) -> Option<&ChainEvent> {
    request
        .on_chain
        .as_ref()?
        .payout
        .as_ref()
        .filter(|_| request.settlement_hash.is_some())
}

/// Leaves at most one settlement listed, of the kind that the state needs.
fn settle(
    escrow: &mut Escrow,
    before: &Escrow,
    request: &Correct,
    now: Timestamp,
) -> Result<(), Refusal> {
    if escrow.state == State::Resolved && escrow.settlement.is_none() {
        return Err(invalid(
            "payerAmount is required, because the money was split",
        ));
    }
    let kind = if escrow.state == State::Released {
        TransactionKind::Release
    } else {
        TransactionKind::Refund
    };
    let proof = proof(request);
    let entry = match &request.settlement_hash {
        None => before.latest(kind).cloned(),
        Some(hash) if before.lists(TransactionKind::Fund, hash) => return Err(Refusal::HashReused),
        Some(hash) => before
            .transactions
            .iter()
            .find(|it| hash.same_as(&it.hash))
            .cloned()
            .or_else(|| {
                let ledger = proof.map(|event| event.ledger.into());
                Some(Transaction {
                    hash: hash.as_sent().to_owned(),
                    kind: String::new(),
                    ledger,
                    recorded_at: Some(now),
                })
            }),
    };
    escrow.transactions.extend(entry.map(|entry| Transaction {
        kind: kind.name().to_owned(),
        ..entry
    }));
    escrow.payee_address = proof
        .and_then(|event| event.payout()?.payee.clone())
        .or(escrow.payee_address.take());
    let at = proof
        .map(|event| event.closed_at)
        .or(before.settled_at())
        .or(Some(now));
    match escrow.state {
        State::Released => escrow.released_at = at,
        State::Refunded => escrow.refunded_at = at,
        _ => escrow.resolved_at = at,
    }
    Ok(())
}
