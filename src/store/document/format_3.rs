//! Corrections as format 3 stored them. It kept the movements that were new since the correction
//! before, and netted the rest into an adjustment. What stood before each one, and what it left, is
//! rebuilt from those and its old values.

use super::fields::Fields;
use crate::domain::{
    Amount, Asset, Correction, Escrow, FieldValue, Movement, MovementKind, People, Settlement,
    State, Transaction, TransactionKind, Unreadable,
};

/// Fills `stood` and `left`. `escrow` is the record as it is now, with the corrections before this
/// one.
pub fn rebuild(
    correction: &mut Correction,
    stored: &Fields<'_>,
    escrow: &Escrow,
) -> Result<(), Unreadable> {
    let booked = stored.each("booked", "corrections.booked.", |entry| {
        Ok(Movement {
            kind: entry.required("type", Fields::record)?,
            at: entry.time("at")?.unwrap_or(correction.at),
            amount: entry.required("amount", Fields::amount)?,
            asset: Asset::canonical(
                &entry.required("asset", Fields::text)?,
                entry.text("assetIssuer")?.as_deref(),
            ),
            hash: entry.text("hash")?,
            people: People::default(),
            payee_address: None,
            overruled_at: None,
        })
    })?;
    let (adjustments, new): (Vec<_>, Vec<_>) = booked
        .into_iter()
        .partition(|movement| movement.kind == MovementKind::Adjustment);

    correction.stood = stood_before(correction, new, escrow);

    let state = stored.required("leftAs", Fields::text)?.into();
    let left = as_left(correction, state, adjustments.last(), escrow);
    correction.left = left.standing().movements;
    Ok(())
}

/// What the previous correction left, followed by the movements that were `new` since.
fn stood_before(correction: &Correction, new: Vec<Movement>, escrow: &Escrow) -> Vec<Movement> {
    let mut stood = match escrow.corrections.last() {
        Some(previous) => previous.left.clone(),
        None => Vec::new(),
    };
    stood.extend(new);

    let paid_to = text(correction.before.get("payeeAddress")).or(escrow.payee_address.clone());
    for movement in &mut stood {
        match movement.kind {
            // A funding whose settlement had no shares was dated on the day of the correction.
            MovementKind::Funded => {
                if let Some(funded_at) = escrow.funded_at() {
                    movement.at = funded_at.min(movement.at);
                }
            }
            MovementKind::Released => movement.payee_address.clone_from(&paid_to),
            _ => {}
        }
    }

    let excess = stood.iter().fold(Amount::default(), |sum, movement| {
        &sum - &movement.kind.effect(&movement.amount)
    });
    let last_paid = stood
        .iter()
        .rfind(|movement| movement.kind != MovementKind::Funded);
    if !excess.is_zero()
        && let Some(paid) = last_paid
    {
        stood.push(Movement {
            kind: MovementKind::Adjustment,
            amount: excess,
            payee_address: None,
            ..paid.clone()
        });
    }
    stood
}

fn text(value: Option<&FieldValue>) -> Option<String> {
    match value {
        Some(FieldValue::Text(text)) => Some(text.clone()),
        _ => None,
    }
}

/// The escrow just after the correction, as far as its movements go. A field that did not change is
/// as it stood.
fn as_left(
    correction: &Correction,
    state: State,
    adjustment: Option<&Movement>,
    now: &Escrow,
) -> Escrow {
    let Correction {
        before,
        after,
        stood,
        at,
        ..
    } = correction;

    // A field that is in `before` but not in `after` was removed by the correction.
    let stood_as = |kind| stood.iter().find(|movement| movement.kind == kind);
    let text_or = |name, old: Option<String>| match text(after.get(name)) {
        Some(new) => Some(new),
        None if before.contains_key(name) => None,
        None => old,
    };
    let number_or = |name, old: Option<&Movement>| match after.get(name) {
        Some(FieldValue::Number(number)) => Some(number.clone()),
        _ if before.contains_key(name) => None,
        _ => old.map(|movement| movement.amount.clone()),
    };

    // A correction that funded a pending escrow booked its amount as the adjustment.
    let funding = stood_as(MovementKind::Funded).or(adjustment);
    let amount = number_or("amount", funding).unwrap_or_else(|| now.amount.clone());
    let asset = funding.map_or_else(|| now.booked_asset(), |funding| funding.asset.clone());

    let shares = Settlement {
        payer_amount: number_or("payerAmount", stood_as(MovementKind::Refunded))
            .unwrap_or_default(),
        payee_amount: number_or("payeeAmount", stood_as(MovementKind::Released))
            .unwrap_or_default(),
        fee_amount: number_or("feeAmount", stood_as(MovementKind::Fee)),
    };
    let settlement = if shares.total() == amount && shares.state() == state {
        Some(shares)
    } else {
        None
    };

    let paid = stood
        .iter()
        .find(|movement| movement.kind != MovementKind::Funded);
    let settled_by = if state == State::Released {
        TransactionKind::Release
    } else {
        TransactionKind::Refund
    };
    let entries = [
        ("fundingHash", TransactionKind::Fund, funding),
        ("transactionHash", settled_by, paid),
    ]
    .map(|(name, kind, old)| {
        let hash = text_or(name, old.and_then(|movement| movement.hash.clone()))?;
        Some(Transaction {
            hash,
            kind: kind.name().to_owned(),
            ledger: None,
            recorded_at: None,
        })
    });

    Escrow {
        asset: text_or("asset", Some(asset.code)),
        asset_issuer: text_or("assetIssuer", asset.issuer),
        payee_address: text_or("payeeAddress", now.payee_address.clone()),
        settlement,
        transactions: entries.into_iter().flatten().collect(),
        locked_at: Some(*at),
        updated_at: Some(*at),
        state,
        ..Escrow::pending(now.id, now.id, amount, *at)
    }
}
