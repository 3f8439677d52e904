//! What a correction does to an escrow.

use super::{Correct, invalid, snapshot::Snapshot};
use crate::domain::{
    Asset, Case, ChainEvent, Correction, DeliveryStep, Discrepancy, Escrow, Explanation, People,
    Refusal, Settlement, State, Timestamp, Transaction, TransactionKind, TxHash, is_same_code,
};

/// The escrow with the correction made and on its record, and what happens to its delivery.
pub fn apply(asked: &Correct, case: &Case<'_>) -> Result<(Escrow, Option<DeliveryStep>), Refusal> {
    let start = asked.starting_point(case.escrow, case.now)?;
    let mut corrected = correct_fields(asked, &start, case)?;
    check_hash_is_free(asked, case)?;
    if wrong_payee(case, &corrected).is_some() {
        corrected.settled_for.name_no_driver();
    }

    let delivery = case.facts.delivery.as_ref();
    let status = delivery.and_then(|delivery| delivery.status.as_deref().ok());
    let new_status = new_delivery_status(asked, case.escrow, &start, &corrected, status)
        .or_else(|| revived_delivery_status(asked, case, &corrected));
    if new_status.is_some() && delivery.is_none() {
        return Err(Refusal::DeliveryBlocked("is missing"));
    }

    let old = Snapshot::of(case.escrow, status);
    let new = Snapshot::of(&corrected, new_status.as_deref().or(status));
    let before = old.values_not_in(&new);
    let after = new.values_not_in(&old);
    if before.is_empty() && after.is_empty() {
        return Err(invalid("This correction would change nothing"));
    }

    corrected.corrections.push(Correction {
        at: case.now,
        explanation: Some(Explanation {
            by: case.command.actor.as_caller().user_id,
            reason: asked.reason.clone(),
        }),
        before,
        after,
        fingerprint: asked.fingerprint(),
        stood: case.escrow.standing().movements,
        left: corrected.standing().movements,
    });

    let step = new_status.map(|status| DeliveryStep::Correct {
        status,
        corrections: corrected.correction_count(),
    });
    Ok((corrected, step))
}

/// The discrepancy, if the correction records a proved payout that went to somebody other than the
/// delivery's driver. One that was recorded with its proof has been judged then.
pub fn wrong_payee(case: &Case<'_>, corrected: &Escrow) -> Option<Discrepancy> {
    let proof = case.command.proof()?;
    let was_judged = case.escrow.is_proved() && case.escrow.is_settled_by(&proof.hash);
    if was_judged || !corrected.is_settled() {
        return None;
    }
    case.wrong_payee()
}

/// The starting point with the fields that were asked for.
fn correct_fields(asked: &Correct, start: &Escrow, case: &Case<'_>) -> Result<Escrow, Refusal> {
    let mut corrected = Escrow {
        updated_at: Some(case.now),
        ..start.clone()
    };

    if !asked.is_undo {
        let request = adopt_from_chain(asked, case.escrow);
        set_terms(&mut corrected, &request)?;
        set_state(&mut corrected, start, &request, case.now)?;
        set_people(&mut corrected, start, case);
    }

    if corrected.state == State::Locked && case.escrow.state != State::Locked {
        // An extension that has not run out still holds.
        let extended = corrected.expires_at.filter(|at| *at > case.now);
        corrected.expires_at = extended.max(case.command.policy.expiry(None, case.now));
    }
    if let Some(expires_at) = asked.expires_at {
        move_expiry(&mut corrected, asked, expires_at, case.now)?;
    }
    Ok(corrected)
}

/// An escrow that has expired is locked again, unless the request names a state.
fn move_expiry(
    escrow: &mut Escrow,
    asked: &Correct,
    expires_at: Timestamp,
    now: Timestamp,
) -> Result<(), Refusal> {
    if expires_at <= now {
        return Err(invalid("expiresAt must be in the future"));
    }
    if !escrow.is_held() {
        return Err(invalid("expiresAt is only for an escrow that holds money"));
    }

    escrow.expires_at = Some(expires_at);
    if escrow.state == State::Expired && asked.state.is_none() {
        escrow.state = State::Locked;
    }
    Ok(())
}

/// A cancelled delivery can be neither proved nor paid for. So a new expiry also takes back the
/// cancellation that came with the old one.
fn revived_delivery_status(asked: &Correct, case: &Case<'_>, corrected: &Escrow) -> Option<String> {
    let delivery = case.facts.delivery.as_ref()?;
    let is_extended = !asked.is_undo && corrected.state == State::Locked;
    if !is_extended || !delivery.was_cancelled_by_expiry(case.escrow) {
        return None;
    }

    let status = if delivery.has_proof_of_delivery {
        "in_progress"
    } else if delivery.people.drivers.is_empty() {
        "funded"
    } else {
        "assigned"
    };
    Some(status.to_owned())
}

/// One transaction may serve several escrows, but only the chain can show that it does.
fn check_hash_is_free(asked: &Correct, case: &Case<'_>) -> Result<(), Refusal> {
    let is_shown_by_storage = asked.on_chain.is_some() && asked.settlement_hash.is_none();
    let is_shown_on_chain = case.command.proof().is_some() || is_shown_by_storage;

    if case.facts.hash_used_elsewhere && !is_shown_on_chain {
        return Err(Refusal::HashReused);
    }
    Ok(())
}

/// The status that was asked for, or that an undo puts back, or that follows from the funding.
fn new_delivery_status(
    asked: &Correct,
    escrow: &Escrow,
    start: &Escrow,
    corrected: &Escrow,
    status: Option<&str>,
) -> Option<String> {
    if let Some(asked_status) = asked.delivery_status {
        return Some(asked_status.to_owned());
    }
    if let Some(restored) = asked.restored_delivery_status(escrow, status) {
        return Some(restored);
    }

    let is_funded_again = !escrow.is_funded() && start.is_funded();
    match status {
        Some("funded") if corrected.state == State::Pending => Some("pending".to_owned()),
        Some("pending") if is_funded_again => Some("funded".to_owned()),
        _ => None,
    }
}

/// A request that sets nothing asks for what the chain shows.
fn adopt_from_chain(asked: &Correct, escrow: &Escrow) -> Correct {
    let mut request = asked.clone();

    if let Some(on_chain) = &asked.on_chain
        && asked.sets_nothing()
    {
        request.state = Some(on_chain.state.clone());
        request.amount = Some(on_chain.amount.clone());
        request.settlement_hash = on_chain.payout.as_ref().map(|event| event.hash.clone());

        let asset = &on_chain.asset;
        if escrow.named_asset() != Some(Asset::canonical(&asset.code, asset.issuer.as_deref())) {
            request.asset = Some(asset.code.clone());
            request.asset_issuer = Some(asset.issuer.clone());
        }
    }
    request
}

fn set_terms(escrow: &mut Escrow, request: &Correct) -> Result<(), Refusal> {
    let names_contract = request.contract_id.is_some() || request.on_chain_id.is_some();
    let state = request.state.as_ref().unwrap_or(&escrow.state);
    if *state == State::Pending && names_contract {
        return Err(invalid("A pending escrow has no contractId or onChainId"));
    }

    if let Some(asset) = &request.asset {
        // An issuer belongs to its asset, and the native asset has none.
        let old_asset = escrow.asset.as_ref();
        let is_another = old_asset.is_some_and(|old| !is_same_code(asset, old));
        if is_another || Asset::read(asset, None).is_native() {
            escrow.asset_issuer = None;
        }
        escrow.asset = Some(asset.clone());
    }
    if let Some(issuer) = &request.asset_issuer {
        escrow.asset_issuer = issuer.clone();
    }
    if let Some(amount) = &request.amount {
        escrow.amount = amount.clone();
    }
    if let Some(contract_id) = &request.contract_id {
        escrow.contract_id = Some(contract_id.clone());
    }
    if let Some(on_chain_id) = request.on_chain_id {
        escrow.on_chain_id = Some(on_chain_id);
    }
    Ok(())
}

fn set_state(
    escrow: &mut Escrow,
    before: &Escrow,
    request: &Correct,
    now: Timestamp,
) -> Result<(), Refusal> {
    let shares = shares(escrow, before, request)?;
    escrow.state = new_state(before, request, shares.as_ref())?;
    escrow.settlement = shares;

    if escrow.state != before.state && (before.is_settled() || !escrow.state.is_held()) {
        clear_outcome(escrow);
    }
    escrow.transactions.retain(|entry| !entry.is_settlement());

    if escrow.state == State::Pending {
        // A wallet may still hold the prepared call. Under a new number it could be paid twice.
        let awaits_payment = before.was_prepared() && !before.is_funded();
        if request.state.is_some() && !awaits_payment {
            clear_funding(escrow);
        }
    } else if !before.is_funded() && request.state.is_some() {
        escrow.locked_at = Some(now);
    }

    if escrow.is_settled() {
        return settle(escrow, before, request, now);
    }
    if request.settlement_hash.is_some() {
        return Err(invalid(
            "transactionHash is a settlement's, and the escrow would not be settled",
        ));
    }
    Ok(())
}

/// The state that was asked for or that the shares imply. If there are both, they must agree.
fn new_state(
    before: &Escrow,
    request: &Correct,
    shares: Option<&Settlement>,
) -> Result<State, Refusal> {
    match (&request.state, shares) {
        (Some(state), Some(shares)) if *state != shares.state() => Err(invalid(
            "lockStatus does not fit payerAmount: 0 is released, all of it refunded, \
             and a part resolved",
        )),
        (Some(state), _) => Ok(state.clone()),
        (None, Some(shares)) => Ok(shares.state()),
        (None, None) => Ok(before.state.clone()),
    }
}

fn clear_outcome(escrow: &mut Escrow) {
    escrow.released_at = None;
    escrow.refunded_at = None;
    escrow.resolved_at = None;
    escrow.resolved_by = None;
    escrow.resolution_notes = None;
}

fn clear_funding(escrow: &mut Escrow) {
    escrow.transactions.clear();
    escrow.contract_id = None;
    escrow.on_chain_id = None;
    escrow.funded_by = None;
    escrow.payee_address = None;
    escrow.locked_at = None;
    escrow.expires_at = None;
}

/// Who got what, if that is known: as proved, or as before if that still fits, or as asked.
fn shares(
    escrow: &Escrow,
    before: &Escrow,
    request: &Correct,
) -> Result<Option<Settlement>, Refusal> {
    let fits = |shares: &Settlement| {
        let is_as_asked = match (&request.payer_amount, &request.state) {
            (Some(payer_amount), _) => *payer_amount == shares.payer_amount,
            (None, Some(state)) => *state == shares.state(),
            (None, None) => true,
        };
        is_as_asked && shares.total() == escrow.amount
    };

    if let Some(payout) = proof(request).and_then(ChainEvent::payout) {
        if !fits(&payout.shares) {
            return Err(Refusal::Mismatch(format!("it paid {}", payout.shares)));
        }
        return Ok(Some(payout.shares.clone()));
    }

    if let Some(kept) = &before.settlement
        && before.is_settled()
        && fits(kept)
    {
        return Ok(Some(kept.clone()));
    }

    let Some(payer_amount) = &request.payer_amount else {
        return Ok(None);
    };
    if *payer_amount > escrow.amount {
        let message = format!("payerAmount must be at most the escrow's {}", escrow.amount);
        return Err(invalid(message));
    }
    Ok(Some(Settlement::split(
        &escrow.amount,
        payer_amount.clone(),
    )))
}

/// The settlement on chain, if the correction names it.
fn proof(request: &Correct) -> Option<&ChainEvent> {
    match &request.on_chain {
        Some(on_chain) if request.settlement_hash.is_some() => on_chain.payout.as_ref(),
        _ => None,
    }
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

    let proof = proof(request);
    let kind = match escrow.state {
        State::Released => TransactionKind::Release,
        _ => TransactionKind::Refund,
    };
    if let Some(hash) = &request.settlement_hash {
        let entry = named_settlement(before, hash, kind, proof, now)?;
        escrow.transactions.push(entry);
    } else if let Some(entry) = before.latest(kind) {
        escrow.transactions.push(entry.clone());
    }

    if let Some(payout) = proof.and_then(ChainEvent::payout)
        && let Some(payee) = &payout.payee
    {
        escrow.payee_address = Some(payee.clone());
    }

    let settled_at = match proof {
        Some(event) => event.closed_at,
        None => before.settled_at().unwrap_or(now),
    };
    match escrow.state {
        State::Released => escrow.released_at = Some(settled_at),
        State::Refunded => escrow.refunded_at = Some(settled_at),
        _ => escrow.resolved_at = Some(settled_at),
    }
    Ok(())
}

/// The entry for the hash that the request names. One that was listed keeps its ledger and time.
fn named_settlement(
    before: &Escrow,
    hash: &TxHash,
    kind: TransactionKind,
    proof: Option<&ChainEvent>,
    now: Timestamp,
) -> Result<Transaction, Refusal> {
    if before.lists(TransactionKind::Fund, hash) {
        return Err(Refusal::HashReused);
    }

    let kind = kind.name().to_owned();
    let listed = before
        .transactions
        .iter()
        .find(|entry| hash.same_as(&entry.hash));
    Ok(match listed {
        Some(entry) => Transaction {
            kind,
            ..entry.clone()
        },
        None => Transaction {
            hash: hash.as_sent().to_owned(),
            kind,
            ledger: proof.map(|event| event.ledger.into()),
            recorded_at: Some(now),
        },
    })
}

/// Money that stays booked keeps its people. Money that the correction books gets the delivery's.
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
