//! Single values, as they are stored.

use bson::{Decimal128, RawBson, RawDocumentBuf, raw::CStr};

pub fn put(document: &mut RawDocumentBuf, name: &CStr, value: Option<impl Into<RawBson>>) {
    if let Some(value) = value {
        document.append(name, value.into());
    }
}

/// The type that Node would write, or a Decimal128 where a double would round.
pub fn number(value: impl ToString) -> RawBson {
    let digits = value.to_string();
    let as_double = || digits.parse::<f64>().ok().filter(|double| double.to_string() == digits);
    (digits.parse().ok().map(RawBson::Int32))
        .or_else(|| as_double().map(RawBson::Double))
        .or_else(|| digits.parse::<Decimal128>().ok().map(RawBson::Decimal128))
        .unwrap_or(RawBson::String(digits))
}

/// One of this service's own nested records.
pub fn record(value: &impl serde::Serialize) -> Option<RawBson> {
    bson::serialize_to_raw_document_buf(value).ok().map(RawBson::from)
}
