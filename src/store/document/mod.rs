//! The main backend's documents, to and from the domain's types.

pub mod change;
mod correction;
pub mod delivery;
mod encode;
pub mod escrow;
mod fields;
mod format_3;
pub mod layout;

use bson::{Bson, Decimal128, Document, RawBson, RawDocument, RawDocumentBuf, doc, raw::CStr};

pub use self::fields::{Fields, has_usable_version};
use crate::domain::Id;

pub fn id_of(document: &RawDocument) -> Option<Id> {
    document.get_object_id("_id").ok().map(Id)
}

/// The forms in which the backend may have stored a reference to this id. A hex id may be an
/// ObjectId, or text in the letter case in which someone typed it.
pub fn reference_spellings(id: &str) -> Vec<Bson> {
    match id.parse::<Id>() {
        Ok(Id(parsed)) => vec![
            parsed.into(),
            parsed.to_hex().into(),
            parsed.to_hex().to_ascii_uppercase().into(),
            id.into(),
        ],
        Err(_) => vec![id.into()],
    }
}

/// A condition on an escrow's `delivery`, which imported data may hold as text.
pub fn any_reference_to(ids: &[Id]) -> Document {
    let spellings = |Id(id): &Id| {
        [
            Bson::from(id),
            id.to_hex().into(),
            id.to_hex().to_ascii_uppercase().into(),
        ]
    };
    doc! { "$in": ids.iter().flat_map(spellings).collect::<Vec<_>>() }
}

/// For a report, also when it is not an ObjectId.
pub fn shown_id(document: &RawDocument) -> String {
    match id_of(document) {
        Some(id) => id.to_string(),
        None => format!("{:?}", document.get("_id").ok().flatten()),
    }
}

/// Appends the field if it has a value.
pub fn put(document: &mut RawDocumentBuf, name: &CStr, value: Option<impl Into<RawBson>>) {
    if let Some(value) = value {
        document.append(name, value.into());
    }
}

/// The type that Node would write, or a Decimal128 where a double would round.
pub fn number(value: impl ToString) -> RawBson {
    let digits = value.to_string();

    if let Ok(integer) = digits.parse() {
        RawBson::Int32(integer)
    } else if let Ok(double) = digits.parse::<f64>()
        && double.to_string() == digits
    {
        RawBson::Double(double)
    } else if let Ok(decimal) = digits.parse::<Decimal128>() {
        RawBson::Decimal128(decimal)
    } else {
        RawBson::String(digits)
    }
}

/// One of this service's own nested records.
pub fn record(value: &impl serde::Serialize) -> Option<RawBson> {
    bson::serialize_to_raw_document_buf(value)
        .ok()
        .map(RawBson::from)
}
