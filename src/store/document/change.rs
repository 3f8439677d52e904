//! A change to an escrow, written back in the layout found.

use bson::{
    Decimal128, RawArrayBuf, RawBson, RawDocument, RawDocumentBuf,
    raw::{CStr, CString, cstr},
    rawdoc,
};

use super::{
    Reach, Write,
    layout::{self, FIRST_STATE, Layout, Listing, OWED, SECOND_STATE, Shape},
};
use crate::domain::{Action, Change, Escrow, Transaction};

/// For a transaction, whose snapshot is the guard.
pub fn by_id(action: Action, Change { from, escrow, .. }: &Change, shape: Shape) -> Write {
    match from {
        None => Write::Insert(insertion(escrow, None)),
        Some(_) => {
            Write::update(Reach::One, rawdoc! { "_id": escrow.id.0 }, update(action, escrow, shape, None))
        }
    }
}

/// For standalone MongoDB: it matches only the state that was read, and adds the note of what is `owed`.
pub fn if_unchanged(
    action: Action,
    Change { from, escrow, .. }: &Change,
    shape: Shape,
    owed: &RawDocument,
) -> Write {
    let Some(state) = from else { return Write::Insert(insertion(escrow, Some(owed))) };
    let mut unchanged = rawdoc! { "_id": escrow.id.0 };
    unchanged.append(shape.layout.deciding_state(), state.to_string());
    unchanged.append(OWED, rawdoc! { "$exists": false });
    Write::update(Reach::AmongIds, unchanged, update(action, escrow, shape, Some(owed)))
}

/// The whole document of a newly funded escrow.
fn insertion(escrow: &Escrow, owed: Option<&RawDocument>) -> RawDocumentBuf {
    let mut document = rawdoc! { "_id": escrow.id.0 };
    put(&mut document, cstr!("delivery"), escrow.delivery.map(|id| id.0));
    put(&mut document, cstr!("createdAt"), escrow.created_at.map(|time| time.0));
    put_changed_fields(&mut document, Action::Fund, escrow, Shape::NEW, owed);
    document
}

/// The update that records `action`, touching no other field. No value is ever an expression,
/// so a hash such as `$amount` stays text.
fn update(action: Action, escrow: &Escrow, shape: Shape, owed: Option<&RawDocument>) -> RawDocumentBuf {
    let mut set = RawDocumentBuf::new();
    put_changed_fields(&mut set, action, escrow, shape, owed);
    let mut update = rawdoc! { "$set": set };
    if let Some(transaction) = escrow.transactions.last().filter(|_| shape.listing == Listing::Append) {
        update.append(cstr!("$push"), rawdoc! { "transactions": entry(transaction) });
    }
    update
}

fn put_changed_fields(
    fields: &mut RawDocumentBuf,
    action: Action,
    escrow: &Escrow,
    Shape { layout, listing }: Shape,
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
        match listing {
            Listing::Start => {
                fields.append(cstr!("transactions"), RawArrayBuf::from_iter([entry(transaction)]))
            }
            Listing::Append => {}
            Listing::Complete(position) => put_entry_at(fields, position, transaction),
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

/// Field by field, so that the stored entry keeps any others.
fn put_entry_at(fields: &mut RawDocumentBuf, position: usize, transaction: &Transaction) {
    for (name, value) in entry(transaction).iter().flatten() {
        if let Ok(path) = CString::try_from(format!("transactions.{position}.{name}")) {
            fields.append(path, value);
        }
    }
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
