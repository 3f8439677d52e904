//! An escrow's `corrections`, as they are stored.

use bson::{
    RawArrayBuf, RawBson, RawBsonRef, RawDocumentBuf,
    raw::{CString, cstr},
    rawdoc,
};

use super::{Fields, number, values::put};
use crate::domain::{
    Asset, Correction, Explanation, FieldValue, FieldValues, Movement, Timestamp, Unreadable,
};

pub fn encode(corrections: &[Correction]) -> Option<RawBson> {
    let entry = |it: &Correction| {
        rawdoc! {
            "at": it.at.0,
            "before": encode_values(&it.before), "after": encode_values(&it.after),
            "fingerprint": it.fingerprint.as_str(), "leftAs": it.left_as.to_string(),
            "booked": RawArrayBuf::from_iter(it.booked.iter().map(encode_movement)),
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

fn encode_movement(movement: &Movement) -> RawDocumentBuf {
    let Movement { kind, at, amount, asset, hash } = movement;
    let mut document =
        rawdoc! { "type": <&str>::from(kind), "amount": number(amount), "asset": asset.code.as_str() };
    put(&mut document, cstr!("assetIssuer"), asset.issuer.as_deref());
    put(&mut document, cstr!("at"), at.map(|time| time.0));
    put(&mut document, cstr!("hash"), hash.as_deref());
    document
}

pub fn read(escrow: &Fields<'_>) -> Result<Vec<Correction>, Unreadable> {
    escrow.each("corrections", "corrections.", |it| {
        Ok(Correction {
            at: it.required("at", Fields::time)?,
            // Format 3 has them here, until `migrate` has run.
            explanation: it
                .text("by")?
                .zip(it.text("reason")?)
                .map(|(by, reason)| Explanation { by, reason }),
            before: it.required("before", |it, name| it.read(name, read_values))?,
            after: it.required("after", |it, name| it.read(name, read_values))?,
            fingerprint: it.required("fingerprint", Fields::text)?,
            left_as: it.required("leftAs", Fields::text)?.into(),
            booked: it.each("booked", "corrections.booked.", read_movement)?,
        })
    })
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

fn read_movement(it: &Fields<'_>) -> Result<Movement, Unreadable> {
    Ok(Movement {
        kind: it.required("type", |it, name| it.read(name, |value| value.as_str()?.parse().ok()))?,
        at: it.time("at")?,
        amount: it.required("amount", Fields::amount)?,
        asset: Asset::canonical(&it.required("asset", Fields::text)?, it.text("assetIssuer")?.as_deref()),
        hash: it.text("hash")?,
    })
}
