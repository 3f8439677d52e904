//! An escrow's `corrections`, as they are stored.

use bson::{RawArrayBuf, RawBson, RawBsonRef, RawDocumentBuf, raw::CString, rawdoc};

use super::{fields::Fields, format_3, number, record};
use crate::domain::{
    Correction, Escrow, Explanation, FieldValue, FieldValues, Movement, Timestamp, Unreadable,
};

pub fn encode(corrections: &[Correction]) -> Option<RawBson> {
    if corrections.is_empty() {
        return None;
    }
    Some(RawArrayBuf::from_iter(corrections.iter().map(encode_one)).into())
}

fn encode_one(correction: &Correction) -> RawDocumentBuf {
    let movements = |all: &[Movement]| RawArrayBuf::from_iter(all.iter().filter_map(record));
    rawdoc! {
        "at": correction.at.0,
        "before": encode_values(&correction.before),
        "after": encode_values(&correction.after),
        "fingerprint": correction.fingerprint.as_str(),
        "stood": movements(&correction.stood),
        "left": movements(&correction.left),
    }
}

fn encode_values(values: &FieldValues) -> RawDocumentBuf {
    let encode = |value: &FieldValue| match value {
        FieldValue::Text(text) => text.as_str().into(),
        FieldValue::Number(amount) => number(amount),
        FieldValue::Time(time) => RawBson::from(time.0),
    };
    values
        .iter()
        .filter_map(|(name, value)| Some((CString::try_from(name.clone()).ok()?, encode(value))))
        .collect()
}

/// Adds the stored corrections to the escrow, whose other fields have been read.
pub fn read(stored: &Fields<'_>, escrow: &mut Escrow) -> Result<(), Unreadable> {
    stored.each("corrections", "corrections.", |entry| {
        let correction = read_one(entry, escrow)?;
        escrow.corrections.push(correction);
        Ok(())
    })?;
    Ok(())
}

fn read_one(entry: &Fields<'_>, escrow: &Escrow) -> Result<Correction, Unreadable> {
    let values = |name| entry.required(name, |entry, name| entry.read(name, read_values));

    let at = entry.required("at", Fields::time)?;
    // Format 3 keeps the author and the reason here, until `migrate` has run.
    let explanation = match (entry.text("by")?, entry.prose("reason")?) {
        (Some(by), Some(reason)) => Some(Explanation { by, reason }),
        _ => None,
    };
    let mut correction = Correction {
        at,
        explanation,
        before: values("before")?,
        after: values("after")?,
        fingerprint: entry.required("fingerprint", Fields::text)?,
        stood: entry.record("stood")?.unwrap_or_default(),
        left: entry.record("left")?.unwrap_or_default(),
    };

    if entry.get("left").is_none() {
        format_3::rebuild(&mut correction, entry, escrow)?;
    }
    Ok(correction)
}

fn read_values(stored: RawBsonRef<'_>) -> Option<FieldValues> {
    let document = stored.as_document()?;
    let numbers = Fields::of("escrow", document);
    let read = |name: &str, value| match value {
        RawBsonRef::String(text) => Some(FieldValue::Text(text.to_owned())),
        RawBsonRef::DateTime(time) => Some(FieldValue::Time(Timestamp(time))),
        _ => numbers.amount(name).ok()?.map(FieldValue::Number),
    };
    document
        .iter()
        .flatten()
        .map(|(name, value)| Some((name.to_string(), read(name.as_str(), value)?)))
        .collect()
}
