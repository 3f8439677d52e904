//! An escrow's `corrections`, as they are stored.

use bson::{RawArrayBuf, RawBson, RawBsonRef, RawDocumentBuf, raw::CString, rawdoc};

use super::{fields::Fields, format_3, number, record};
use crate::domain::{
    Correction, Escrow, Explanation, FieldValue, FieldValues, Movement, Timestamp, Unreadable,
};

pub fn encode(corrections: &[Correction]) -> Option<RawBson> {
    let movements = |all: &[Movement]| RawArrayBuf::from_iter(all.iter().filter_map(record));
    let entry = |it: &Correction| {
        rawdoc! {
            "at": it.at.0,
            "before": encode_values(&it.before), "after": encode_values(&it.after),
            "fingerprint": it.fingerprint.as_str(), "stood": movements(&it.stood), "left": movements(&it.left),
        }
    };
    (!corrections.is_empty()).then(|| RawArrayBuf::from_iter(corrections.iter().map(entry)).into())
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

/// Adds them to the escrow, whose other fields have been read.
pub fn read(stored: &Fields<'_>, escrow: &mut Escrow) -> Result<(), Unreadable> {
    let read_one = |it: &Fields<'_>| {
        let mut correction = Correction {
            at: it.required("at", Fields::time)?,
            // Format 3 has them here, until `migrate` has run.
            explanation: it
                .text("by")?
                .zip(it.prose("reason")?)
                .map(|(by, reason)| Explanation { by, reason }),
            before: it.required("before", |it, name| it.read(name, read_values))?,
            after: it.required("after", |it, name| it.read(name, read_values))?,
            fingerprint: it.required("fingerprint", Fields::text)?,
            stood: it.record("stood")?.unwrap_or_default(),
            left: it.record("left")?.unwrap_or_default(),
        };
        if it.get("left").is_none() {
            format_3::rebuild(&mut correction, it, escrow)?;
        }
        escrow.corrections.push(correction);
        Ok(())
    };
    stored
        .each("corrections", "corrections.", read_one)
        .map(drop)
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
