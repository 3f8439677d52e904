//! An escrow, read from either layout.

use bson::{RawDocument, RawDocumentBuf};

use super::{
    Fields,
    layout::{self, Layout, PENDING_WRITES, SHARED_TRANSACTIONS},
};
use crate::domain::{Escrow, Id, Settlement, Transaction, TransactionKind, TxHash, Unreadable};

/// Every field that a decision can rest on.
#[rustfmt::skip]
pub const READ_FIELDS: [&str; 25] = [
    "delivery", "contractId", "onChainId", "amount", "asset", "assetCode", "assetIssuer", "fundedBy",
    "payerAddress", "payeeAddress", "lockStatus", "status", "syncedStatus", "lockedAt", "expiresAt",
    "releasedAt", "refundedAt", "transactions", "lockTransactionHash", "releaseTransactionHash",
    "refundTransactionHash", "sharedTransactions", "settlement", "createdAt", "updatedAt",
];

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
    StoredEscrow {
        escrow: escrow(&fields),
        delivery: fields.id("delivery").ok().flatten(),
        layout: Layout::of(&fields),
        pending: fields
            .get(PENDING_WRITES.as_str())
            .and_then(|pending| pending.as_document())
            .map(ToOwned::to_owned),
        document: document.to_owned(),
    }
}

/// For a reader that will not write.
pub fn parse(document: &RawDocument) -> Result<Escrow, Unreadable> {
    escrow(&Fields::of("escrow", document))
}

fn escrow(fields: &Fields<'_>) -> Result<Escrow, Unreadable> {
    Ok(Escrow {
        id: fields.required("_id", Fields::id)?,
        delivery: fields.id("delivery")?,
        contract_id: fields.text("contractId")?,
        on_chain_id: fields.whole_number("onChainId")?,
        amount: fields.required("amount", Fields::amount)?,
        asset: fields.text("asset")?.or(fields.text("assetCode")?),
        // Version 0.1 did not read these or a resolution's fields, so a wrong type there counts as absent.
        asset_issuer: fields.text("assetIssuer").unwrap_or_default(),
        payee_address: fields.person("payeeAddress"),
        expires_at: fields.time("expiresAt").unwrap_or_default(),
        funded_by: fields.person("fundedBy").or_else(|| fields.person("payerAddress")),
        state: Layout::of(fields).state(fields)?,
        locked_at: fields.time("lockedAt")?,
        released_at: fields.time("releasedAt")?,
        refunded_at: fields.time("refundedAt")?,
        resolved_at: fields.time("resolvedAt").unwrap_or_default(),
        resolved_by: fields.person("resolvedBy"),
        resolution_notes: fields.text("resolutionNotes").unwrap_or_default(),
        settlement: settlement(fields),
        transactions: transactions(fields)?,
        created_at: fields.time("createdAt")?,
        updated_at: fields.time("updatedAt")?,
    })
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
    let mut list = Vec::new();
    for entry in fields.read(name, |value| value.as_array())?.into_iter().flatten() {
        let entry = entry.ok().and_then(|entry| entry.as_document());
        let entry =
            Fields::of("escrow", entry.ok_or_else(|| fields.unreadable(name))?).under("transactions.");
        list.push(Transaction {
            hash: entry.required("hash", Fields::text)?,
            kind: entry.required("type", Fields::text)?,
            ledger: entry.whole_number("ledger")?,
            recorded_at: entry.time("recordedAt")?,
        });
    }
    Ok(list)
}

/// The list, with each of the second layout's hashes that it lacks.
fn transactions(fields: &Fields<'_>) -> Result<Vec<Transaction>, Unreadable> {
    let mut list = listed(fields, "transactions")?;
    for shared in listed(fields, SHARED_TRANSACTIONS.as_str())? {
        list.insert(if shared.is(TransactionKind::Fund) { 0 } else { list.len() }, shared);
    }
    for kind in TransactionKind::ALL {
        let Some(hash) = fields.text(layout::hash_field(kind).as_str())?.filter(|hash| !hash.is_empty())
        else {
            continue;
        };
        if !list.iter().any(|entry| entry.is(kind) && TxHash::key_of(&entry.hash) == TxHash::key_of(&hash)) {
            let recorded_at = fields.time(layout::time_field(kind).as_str())?;
            let position = if kind == TransactionKind::Fund { 0 } else { list.len() };
            list.insert(
                position,
                Transaction { hash, kind: kind.name().to_owned(), ledger: None, recorded_at },
            );
        }
    }
    Ok(list)
}
