//! Corrections as format 3 stored them. It kept the movements that were new since the correction before, and
//! netted the rest into an adjustment. What stood before each one, and what it left, is rebuilt from those and its old values.

use super::fields::Fields;
use crate::domain::{
    Amount, Asset, Correction, Escrow, FieldValue, Movement, MovementKind, People, Settlement,
    State, Transaction, TransactionKind, Unreadable,
};

/// Fills `stood` and `left`. `escrow` is the record as it is now, with the corrections before this one.
pub fn rebuild(
    correction: &mut Correction,
    stored: &Fields<'_>,
    escrow: &Escrow,
) -> Result<(), Unreadable> {
    let booked = stored.each("booked", "corrections.booked.", |it| {
        Ok(Movement {
            kind: it.required("type", Fields::record)?,
            at: it.time("at")?.unwrap_or(correction.at),
            amount: it.required("amount", Fields::amount)?,
            asset: Asset::canonical(
                &it.required("asset", Fields::text)?,
                it.text("assetIssuer")?.as_deref(),
            ),
            hash: it.text("hash")?,
            people: People::default(),
            payee_address: None,
            overruled_at: None,
        })
    })?;
    let (adjustments, new): (Vec<_>, Vec<_>) = booked
        .into_iter()
        .partition(|it| it.kind == MovementKind::Adjustment);
    let mut stood = escrow
        .corrections
        .last()
        .map(|it| it.left.clone())
        .unwrap_or_default();
    stood.extend(new);
    let paid_to = text(correction.before.get("payeeAddress")).or(escrow.payee_address.clone());
    for movement in &mut stood {
        match movement.kind {
            // A funding whose settlement had no shares was dated on the day of the correction.
            MovementKind::Funded => {
                movement.at = escrow
                    .funded_at()
                    .map_or(movement.at, |at| at.min(movement.at))
            }
            MovementKind::Released => movement.payee_address.clone_from(&paid_to),
            _ => {}
        }
    }
    let excess = stood.iter().fold(Amount::default(), |sum, it| {
        &sum - &it.kind.effect(&it.amount)
    });
    if let Some(paid) = stood
        .iter()
        .rfind(|it| it.kind != MovementKind::Funded && !excess.is_zero())
    {
        stood.push(Movement {
            kind: MovementKind::Adjustment,
            amount: excess,
            payee_address: None,
            ..paid.clone()
        });
    }
    correction.stood = stood;
    let state = stored.required("leftAs", Fields::text)?.into();
    correction.left = as_left(correction, state, adjustments.last(), escrow)
        .standing()
        .movements;
    Ok(())
}

fn text(value: Option<&FieldValue>) -> Option<String> {
    if let Some(FieldValue::Text(text)) = value {
        Some(text.clone())
    } else {
        None
    }
}

/// The escrow just after the correction, as far as its movements go. A field that did not change is as it stood.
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
    let stood_as = |kind| stood.iter().find(|it| it.kind == kind);
    let text_or = |name, old: Option<String>| {
        text(after.get(name)).or(old.filter(|_| !before.contains_key(name)))
    };
    let number_or = |name, old: Option<&Movement>| match after.get(name) {
        Some(FieldValue::Number(number)) => Some(number.clone()),
        _ => old
            .filter(|_| !before.contains_key(name))
            .map(|it| it.amount.clone()),
    };
    // A correction that funded a pending escrow booked its amount as the adjustment.
    let funding = stood_as(MovementKind::Funded).or(adjustment);
    let amount = number_or("amount", funding).unwrap_or_else(|| now.amount.clone());
    let asset = funding.map_or_else(|| now.booked_asset(), |it| it.asset.clone());
    let shares = Settlement {
        payer_amount: number_or("payerAmount", stood_as(MovementKind::Refunded))
            .unwrap_or_default(),
        payee_amount: number_or("payeeAmount", stood_as(MovementKind::Released))
            .unwrap_or_default(),
        fee_amount: number_or("feeAmount", stood_as(MovementKind::Fee)),
    };
    let paid = stood.iter().find(|it| it.kind != MovementKind::Funded);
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
        let hash = text_or(name, old.and_then(|it| it.hash.clone()))?;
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
        settlement: Some(shares).filter(|it| it.total() == amount && it.state() == state),
        transactions: entries.into_iter().flatten().collect(),
        locked_at: Some(*at),
        updated_at: Some(*at),
        state,
        ..Escrow::pending(now.id, now.id, amount, *at)
    }
}
