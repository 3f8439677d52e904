//! An escrow: read from either layout, and written back in the one found.

use bson::{
    Decimal128, RawArrayBuf, RawBson, RawDocument, RawDocumentBuf,
    raw::{CStr, cstr},
    rawdoc,
};

use super::{
    Fields,
    layout::{self, FIRST_STATE, Layout, OWED, SECOND_STATE, Shape},
};
use crate::domain::{Action, Escrow, Id, Transaction, TxHash, Unreadable};

/// A stored escrow. Its delivery is known even when the rest is unreadable, so that permission can
/// be checked first.
#[derive(Clone)]
pub struct Stored {
    pub escrow: Result<Escrow, Unreadable>,
    pub delivery: Option<Id>,
    pub shape: Shape,
    pub owed: Option<RawDocumentBuf>,
}

pub fn read(document: &RawDocument) -> Stored {
    let fields = Fields::of("escrow", document);
    Stored {
        escrow: escrow(&fields),
        delivery: fields.id("delivery").ok().flatten(),
        shape: Shape::of(&fields),
        owed: fields.get(OWED.as_str()).and_then(|owed| owed.as_document()).map(ToOwned::to_owned),
    }
}

fn escrow(fields: &Fields<'_>) -> Result<Escrow, Unreadable> {
    Ok(Escrow {
        id: fields.required("_id", Fields::id)?,
        delivery: fields.id("delivery")?,
        contract_id: fields.text("contractId")?,
        on_chain_id: fields.whole_number("onChainId")?,
        amount: fields.required("amount", Fields::amount)?,
        asset: fields.text("asset")?.or(fields.text("assetCode")?),
        funded_by: fields.person("fundedBy").or_else(|| fields.person("payerAddress")),
        state: fields.required(Layout::of(fields).deciding_state().as_str(), Fields::text)?.into(),
        locked_at: fields.time("lockedAt")?,
        released_at: fields.time("releasedAt")?,
        refunded_at: fields.time("refundedAt")?,
        transactions: transactions(fields)?,
        created_at: fields.time("createdAt")?,
        updated_at: fields.time("updatedAt")?,
    })
}

/// The list, with each of the second layout's hashes that it lacks.
fn transactions(fields: &Fields<'_>) -> Result<Vec<Transaction>, Unreadable> {
    let mut list = Vec::new();
    for entry in fields.read("transactions", |value| value.as_array())?.into_iter().flatten() {
        let entry = entry.ok().and_then(|entry| entry.as_document());
        let entry = Fields::of("escrow", entry.ok_or_else(|| fields.unreadable("transactions"))?)
            .under("transactions.");
        list.push(Transaction {
            hash: entry.required("hash", Fields::text)?,
            kind: entry.required("type", Fields::text)?,
            ledger: entry.whole_number("ledger")?,
            recorded_at: entry.time("recordedAt")?,
        });
    }
    for action in Action::ALL {
        let Some(hash) = fields.text(layout::hash_field(action).as_str())?.filter(|hash| !hash.is_empty())
        else {
            continue;
        };
        if !list.iter().any(|entry| entry.is(action) && TxHash::key_of(&entry.hash) == TxHash::key_of(&hash))
        {
            let recorded_at = fields.time(layout::time_field(action).as_str())?;
            let place = if action == Action::Fund { 0 } else { list.len() };
            list.insert(
                place,
                Transaction { hash, kind: action.name().to_owned(), ledger: None, recorded_at },
            );
        }
    }
    Ok(list)
}

/// The whole document of a newly funded escrow.
pub fn insertion(escrow: &Escrow, owed: Option<&RawDocument>) -> RawDocumentBuf {
    let mut document = rawdoc! { "_id": escrow.id.0 };
    put(&mut document, cstr!("delivery"), escrow.delivery.map(|id| id.0));
    put(&mut document, cstr!("createdAt"), escrow.created_at.map(|time| time.0));
    put_changed_fields(&mut document, Action::Fund, escrow, Shape::NEW, owed);
    document
}

/// The update that records `action`, touching no other field. No value is ever an expression,
/// so a hash such as `$amount` stays text.
pub fn update(action: Action, escrow: &Escrow, shape: Shape, owed: Option<&RawDocument>) -> RawDocumentBuf {
    let mut set = RawDocumentBuf::new();
    put_changed_fields(&mut set, action, escrow, shape, owed);
    let mut update = rawdoc! { "$set": set };
    if let Some(transaction) = escrow.transactions.last().filter(|_| shape.has_transactions) {
        update.append(cstr!("$push"), rawdoc! { "transactions": entry(transaction) });
    }
    update
}

fn put_changed_fields(
    fields: &mut RawDocumentBuf,
    action: Action,
    escrow: &Escrow,
    Shape { layout, has_transactions }: Shape,
    owed: Option<&RawDocument>,
) {
    for name in layout.names(FIRST_STATE, SECOND_STATE) {
        fields.append(name, escrow.state.to_string());
    }
    if action == Action::Fund {
        put(fields, cstr!("contractId"), escrow.contract_id.as_deref());
        put(fields, cstr!("onChainId"), escrow.on_chain_id.map(number));
        fields.append(cstr!("amount"), number(&escrow.amount));
        for name in layout.names(cstr!("asset"), cstr!("assetCode")) {
            put(fields, name, escrow.asset.as_deref());
        }
        for name in layout.names(cstr!("fundedBy"), cstr!("payerAddress")) {
            put(fields, name, escrow.funded_by.as_deref());
        }
    }
    if let Some(transaction) = escrow.transactions.last() {
        if layout != Layout::First {
            fields.append(layout::hash_field(action), transaction.hash.as_str());
        }
        if !has_transactions {
            fields.append(cstr!("transactions"), RawArrayBuf::from_iter([entry(transaction)]));
        }
    }
    for name in [layout::time_field(action), cstr!("updatedAt")] {
        put(fields, name, escrow.updated_at.map(|time| time.0));
    }
    put(fields, OWED, owed.map(ToOwned::to_owned));
}

fn entry(transaction: &Transaction) -> RawDocumentBuf {
    let mut entry = rawdoc! { "hash": transaction.hash.as_str(), "type": transaction.kind.as_str() };
    put(&mut entry, cstr!("ledger"), transaction.ledger.map(number));
    put(&mut entry, cstr!("recordedAt"), transaction.recorded_at.map(|time| time.0));
    entry
}

fn put(document: &mut RawDocumentBuf, name: &CStr, value: Option<impl Into<RawBson>>) {
    if let Some(value) = value {
        document.append(name, value.into());
    }
}

/// The type that Node would write, or a Decimal128 where a double would round.
fn number(value: impl ToString) -> RawBson {
    let digits = value.to_string();
    let as_double = || digits.parse::<f64>().ok().filter(|double| double.to_string() == digits);
    (digits.parse().ok().map(RawBson::Int32))
        .or_else(|| as_double().map(RawBson::Double))
        .or_else(|| digits.parse::<Decimal128>().ok().map(RawBson::Decimal128))
        .unwrap_or(RawBson::String(digits))
}
