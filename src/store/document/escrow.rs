//! An escrow, read from either layout.

use bson::{RawDocument, RawDocumentBuf};

use super::{
    correction,
    fields::Fields,
    layout::{self, Layout, PENDING_WRITES, SHARED_TRANSACTIONS},
};
use crate::domain::{
    Asset, Escrow, Id, People, Settlement, Transaction, TransactionKind, TxHash, Unreadable,
};

/// A stored escrow. Its delivery is known even when the rest is unreadable, so that permission can
/// be checked first.
#[derive(Clone)]
pub struct StoredEscrow {
    pub escrow: Result<Escrow, Unreadable>,
    pub delivery: Option<Id>,
    pub pending: Option<RawDocumentBuf>,
    pub layout: Layout,
    pub document: RawDocumentBuf,
}

pub fn read(document: &RawDocument) -> StoredEscrow {
    let fields = Fields::of("escrow", document);
    let pending = fields
        .get(PENDING_WRITES.as_str())
        .and_then(|value| value.as_document());

    StoredEscrow {
        escrow: escrow(&fields),
        delivery: fields.id("delivery").ok().flatten(),
        layout: Layout::of(&fields),
        pending: pending.map(ToOwned::to_owned),
        document: document.to_owned(),
    }
}

/// For a reader that will not write.
pub fn parse(document: &RawDocument) -> Result<Escrow, Unreadable> {
    escrow(&Fields::of("escrow", document))
}

/// The fields that say whose money it is, how much, and whether it has moved must be readable. Any
/// other field that cannot be read counts as absent, and stays as it is stored.
fn escrow(fields: &Fields<'_>) -> Result<Escrow, Unreadable> {
    let time = |name| fields.time(name).unwrap_or_default();
    let text = |name| fields.text(name).unwrap_or_default();

    let code = match fields.text("asset")? {
        Some(code) => Some(code),
        None => fields.text("assetCode")?,
    };
    let asset = Asset::read(
        code.as_deref().unwrap_or_default(),
        text("assetIssuer").as_deref(),
    );

    let mut escrow = Escrow {
        id: fields.required("_id", |fields, name| {
            fields.read(name, |id| id.as_object_id().map(Id))
        })?,
        delivery: fields.id("delivery")?,
        amount: fields.required("amount", Fields::amount)?,
        asset: code.and(Some(asset.code)),
        state: Layout::of(fields).state(fields)?,
        transactions: transactions(fields)?,
        corrections: Vec::new(),
        funded_for: people(fields, "fundedFor"),
        settled_for: people(fields, "settledFor"),
        contract_id: text("contractId"),
        former_contract_id: text("formerContractId"),
        on_chain_id: fields.whole_number("onChainId").unwrap_or_default(),
        asset_issuer: asset.issuer,
        funded_by: fields
            .person("fundedBy")
            .or_else(|| fields.person("payerAddress")),
        payee_address: fields.person("payeeAddress"),
        prepared_calls: fields
            .record("preparedCalls")
            .ok()
            .flatten()
            .unwrap_or_default(),
        locked_at: time("lockedAt"),
        expires_at: time("expiresAt"),
        expired_at: time("expiredAt"),
        released_at: time("releasedAt"),
        refunded_at: time("refundedAt"),
        resolved_at: time("resolvedAt"),
        resolved_by: fields.person("resolvedBy"),
        resolution_notes: fields.prose("resolutionNotes").unwrap_or_default(),
        resolved_delivery_status: text("resolvedDeliveryStatus"),
        settlement: settlement(fields),
        created_at: time("createdAt"),
        updated_at: time("updatedAt"),
        has_unreadable_time: ["lockedAt", "releasedAt", "refundedAt", "resolvedAt"]
            .iter()
            .any(|name| fields.time(name).is_err()),
    };

    escrow.state = escrow.true_state();
    correction::read(fields, &mut escrow)?;
    Ok(escrow)
}

fn people(fields: &Fields<'_>, name: &str) -> People {
    fields.record(name).ok().flatten().unwrap_or_default()
}

fn settlement(fields: &Fields<'_>) -> Option<Settlement> {
    let shares = Fields::of("escrow", fields.get("settlement")?.as_document()?);
    Some(Settlement {
        payer_amount: shares.amount("payerAmount").ok()??,
        payee_amount: shares.amount("payeeAmount").ok()??,
        fee_amount: shares.amount("feeAmount").ok()?,
    })
}

fn listed(fields: &Fields<'_>, name: &str) -> Result<Vec<Transaction>, Unreadable> {
    fields.each(name, "transactions.", |entry| {
        Ok(Transaction {
            hash: entry.required("hash", Fields::text)?,
            kind: entry.required("type", Fields::text)?,
            ledger: entry.whole_number("ledger").unwrap_or_default(),
            recorded_at: entry.time("recordedAt").unwrap_or_default(),
        })
    })
}

/// The list, with each of the second layout's hashes that it lacks.
fn transactions(fields: &Fields<'_>) -> Result<Vec<Transaction>, Unreadable> {
    let mut list = listed(fields, "transactions")?;

    for shared in listed(fields, SHARED_TRANSACTIONS.as_str())? {
        add_transaction(&mut list, shared);
    }

    for kind in TransactionKind::ALL {
        let Some(hash) = fields.text(layout::hash_field(kind).as_str())? else {
            continue;
        };
        let is_same = |entry: &Transaction| {
            entry.is(kind) && TxHash::key_of(&entry.hash) == TxHash::key_of(&hash)
        };
        if hash.is_empty() || list.iter().any(is_same) {
            continue;
        }

        let time_field = layout::time_field(kind).as_str();
        let transaction = Transaction {
            hash,
            kind: kind.name().to_owned(),
            ledger: None,
            recorded_at: fields.time(time_field).unwrap_or_default(),
        };
        add_transaction(&mut list, transaction);
    }

    Ok(list)
}

/// A funding goes first, and anything else last.
fn add_transaction(list: &mut Vec<Transaction>, transaction: Transaction) {
    if transaction.is(TransactionKind::Fund) {
        list.insert(0, transaction);
    } else {
        list.push(transaction);
    }
}
