//! An escrow's fields as they are stored.

use bson::{
    RawArrayBuf, RawBson, RawDocumentBuf,
    raw::{CStr, cstr},
    rawdoc,
};

use super::{
    correction,
    layout::{self, FIRST_STATE, Layout, SECOND_STATE, SYNCED_STATE},
    number, put, record,
};
use crate::domain::{Escrow, People, PreparedCall, Settlement, Transaction, TransactionKind};

/// Those of [`every_field`] that have a value.
pub fn fields(escrow: &Escrow, layout: Layout) -> Vec<(&'static CStr, RawBson)> {
    every_field(escrow, layout)
        .into_iter()
        .filter_map(|(name, value)| Some((name, value?)))
        .collect()
}

/// The escrow's fields under the names that `layout` gives them, without `_id` and `transactions`.
pub fn every_field(escrow: &Escrow, layout: Layout) -> Vec<(&'static CStr, Option<RawBson>)> {
    // Every field is named, so that the compiler asks about a new one.
    let Escrow {
        id: _,
        delivery,
        contract_id,
        former_contract_id,
        on_chain_id,
        amount,
        asset,
        asset_issuer,
        funded_by,
        payee_address,
        prepared_calls,
        funded_for,
        settled_for,
        state,
        locked_at,
        expires_at,
        expired_at: _,
        released_at,
        refunded_at,
        resolved_at,
        resolved_by,
        resolution_notes,
        resolved_delivery_status,
        settlement: shares,
        transactions: _,
        corrections,
        created_at,
        updated_at,
        has_unreadable_time: _,
    } = escrow;

    let people = |people: &People| {
        if *people == People::default() {
            None
        } else {
            record(people)
        }
    };
    let text = |value: &Option<String>| value.clone().map(RawBson::String);
    let state = || Some(RawBson::String(state.to_string()));

    let mut fields = vec![
        (cstr!("delivery"), delivery.map(|id| id.0.into())),
        (cstr!("contractId"), text(contract_id)),
        (cstr!("formerContractId"), text(former_contract_id)),
        (cstr!("onChainId"), on_chain_id.map(number)),
        (cstr!("amount"), Some(number(amount))),
        (cstr!("assetIssuer"), text(asset_issuer)),
        (cstr!("payeeAddress"), text(payee_address)),
        (cstr!("preparedCalls"), calls(prepared_calls)),
        (
            cstr!("settlement"),
            shares.as_ref().map(|shares| settlement(shares).into()),
        ),
        (cstr!("corrections"), correction::encode(corrections)),
        (cstr!("fundedFor"), people(funded_for)),
        (cstr!("settledFor"), people(settled_for)),
        (cstr!("resolvedBy"), text(resolved_by)),
        (cstr!("resolutionNotes"), text(resolution_notes)),
        (
            cstr!("resolvedDeliveryStatus"),
            text(resolved_delivery_status),
        ),
    ];
    let times = [
        (cstr!("createdAt"), created_at),
        (cstr!("lockedAt"), locked_at),
        (cstr!("expiresAt"), expires_at),
        (cstr!("releasedAt"), released_at),
        (cstr!("refundedAt"), refunded_at),
        (cstr!("resolvedAt"), resolved_at),
        (cstr!("updatedAt"), updated_at),
    ];
    fields.extend(times.map(|(name, time)| (name, time.map(|time| time.0.into()))));

    if layout != Layout::Second {
        fields.push((FIRST_STATE, state()));
        fields.push((cstr!("asset"), text(asset)));
        fields.push((cstr!("fundedBy"), text(funded_by)));
    }
    if layout != Layout::First {
        fields.push((SECOND_STATE, state()));
        fields.push((
            cstr!("assetCode"),
            escrow.named_asset().map(|asset| asset.code.into()),
        ));
        fields.push((cstr!("payerAddress"), text(funded_by)));
        for kind in TransactionKind::ALL {
            let latest = escrow.latest(kind);
            fields.push((
                layout::hash_field(kind),
                latest.map(|entry| entry.hash.as_str().into()),
            ));
        }
    }
    if layout == Layout::Synced {
        fields.push((SYNCED_STATE, state()));
    }
    fields
}

fn calls(calls: &[PreparedCall]) -> Option<RawBson> {
    if calls.is_empty() {
        return None;
    }
    Some(RawArrayBuf::from_iter(calls.iter().filter_map(record)).into())
}

fn settlement(shares: &Settlement) -> RawDocumentBuf {
    let mut document = rawdoc! {
        "payerAmount": number(&shares.payer_amount),
        "payeeAmount": number(&shares.payee_amount),
    };
    put(
        &mut document,
        cstr!("feeAmount"),
        shares.fee_amount.as_ref().map(number),
    );
    document
}

pub fn entry(transaction: &Transaction) -> RawDocumentBuf {
    let mut entry =
        rawdoc! { "hash": transaction.hash.as_str(), "type": transaction.kind.as_str() };
    put(&mut entry, cstr!("ledger"), transaction.ledger.map(number));
    put(
        &mut entry,
        cstr!("recordedAt"),
        transaction.recorded_at.map(|time| time.0),
    );
    entry
}
