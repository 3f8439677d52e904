//! Typed access to a stored document. Null counts as absent, and a wrong type names its field.
//!
//! Imported data may hold an id, a number or a time as text. Mongoose casts those, and so does
//! this.

use std::ops::Range;

use bson::{
    RawBson, RawBsonRef, RawDocument,
    raw::{CStr, cstr},
    rawdoc,
};
use serde::{Deserialize, de::DeserializeOwned};

use crate::domain::{Amount, Asset, Id, Timestamp, Unreadable, whole_number};

/// Mongoose's version of a document. With `optimisticConcurrency` on, it refuses to save a copy
/// that it read before this was raised.
pub const VERSION: &CStr = cstr!("__v");

/// From 1973 to the year 5138.
const PLAUSIBLE_MILLIS: Range<i64> = 100_000_000_000..100_000_000_000_000;

/// The backend limits no text, so it is cut where it is read. A name, a hash or an id may be this
/// long.
pub const MAX_LABEL_CHARS: usize = 512;
const MAX_PROSE_CHARS: usize = 10_000;
/// Ends a text that was cut.
const CUT_MARK: char = '…';

type Field<T> = Result<Option<T>, Unreadable>;

pub struct Fields<'a> {
    record: &'static str,
    path: &'static str,
    /// Parsed once: each look-up in raw BSON would walk the document again.
    values: Vec<(&'a str, RawBsonRef<'a>)>,
}

impl<'a> Fields<'a> {
    pub fn of(record: &'static str, document: &'a RawDocument) -> Self {
        let mut values = Vec::with_capacity(16);
        let present = document
            .iter()
            .flatten()
            .filter(|(_, value)| !is_null(*value));
        values.extend(present.map(|(name, value)| (name.as_str(), value)));
        Self {
            record,
            path: "",
            values,
        }
    }

    /// For a nested document, whose fields are reported as `path` and their name.
    fn under(self, path: &'static str) -> Self {
        Self { path, ..self }
    }

    pub fn get(&self, name: &str) -> Option<RawBsonRef<'a>> {
        self.values
            .iter()
            .find(|(key, _)| *key == name)
            .map(|(_, value)| *value)
    }

    pub fn has(&self, name: &CStr) -> bool {
        self.get(name.as_str()).is_some()
    }

    pub fn unreadable(&self, name: &str) -> Unreadable {
        Unreadable {
            record: self.record,
            field: format!("{}{name}", self.path),
        }
    }

    pub fn required<T>(
        &self,
        name: &str,
        read: impl FnOnce(&Self, &str) -> Field<T>,
    ) -> Result<T, Unreadable> {
        read(self, name)?.ok_or_else(|| self.unreadable(name))
    }

    pub fn read<T>(
        &self,
        name: &str,
        convert: impl FnOnce(RawBsonRef<'a>) -> Option<T>,
    ) -> Field<T> {
        self.get(name)
            .map(|value| convert(value).ok_or_else(|| self.unreadable(name)))
            .transpose()
    }

    /// Reads each document in a list. Their fields are reported under `path`.
    pub fn each<T>(
        &self,
        name: &str,
        path: &'static str,
        mut read: impl FnMut(&Self) -> Result<T, Unreadable>,
    ) -> Result<Vec<T>, Unreadable> {
        let entries = self.read(name, RawBsonRef::as_array)?.into_iter().flatten();
        entries
            .map(|entry| {
                let entry = entry
                    .ok()
                    .and_then(RawBsonRef::as_document)
                    .ok_or_else(|| self.unreadable(name))?;
                read(&Self::of(self.record, entry).under(path))
            })
            .collect()
    }

    pub fn text(&self, name: &str) -> Field<String> {
        self.read(name, |value| Some(cut(value.as_str()?, MAX_LABEL_CHARS)))
    }

    /// Text that may be several sentences.
    pub fn prose(&self, name: &str) -> Field<String> {
        self.read(name, |value| Some(cut(value.as_str()?, MAX_PROSE_CHARS)))
    }

    /// Whether the stored text is longer than `read`, which is what reading it gave.
    pub fn was_cut_to(&self, name: &str, read: &str) -> bool {
        let stored = self
            .get(name)
            .and_then(RawBsonRef::as_str)
            .unwrap_or_default();
        read.contains(CUT_MARK) && stored != read && stored.chars().nth(MAX_LABEL_CHARS).is_some()
    }

    pub fn flag(&self, name: &str) -> Field<bool> {
        self.read(name, RawBsonRef::as_bool)
    }

    pub fn id(&self, name: &str) -> Field<Id> {
        self.read(name, |value| {
            value
                .as_object_id()
                .map(Id)
                .or_else(|| value.as_str()?.parse().ok())
        })
    }

    pub fn time(&self, name: &str) -> Field<Timestamp> {
        self.read(name, |value| {
            if let Some(time) = value.as_datetime() {
                return Some(Timestamp(time));
            }
            if let Some(time) = value.as_str().and_then(Timestamp::parse) {
                return Some(time);
            }

            // Mongoose reads a number as milliseconds. A small one is more likely seconds, so it
            // counts as unreadable.
            let millis = i64::try_from(whole_number(&digits(value)?)?).ok()?;
            if !PLAUSIBLE_MILLIS.contains(&millis) {
                return None;
            }
            Some(Timestamp::from_millis(millis))
        })
    }

    /// One of this service's own nested records.
    pub fn record<T: DeserializeOwned>(&self, name: &str) -> Field<T> {
        #[derive(Deserialize)]
        struct Holder<T> {
            value: T,
        }
        self.read(name, |value| {
            if let RawBsonRef::Document(nested) = value {
                return bson::deserialize_from_slice(nested.as_bytes()).ok();
            }

            let holder = rawdoc! { "value": RawBson::from(value) };
            bson::deserialize_from_slice(holder.as_bytes())
                .ok()
                .map(|Holder { value }| value)
        })
    }

    pub fn amount(&self, name: &str) -> Field<Amount> {
        self.read(name, |value| match value {
            RawBsonRef::Double(number) => Amount::from_double(number),
            exact => Amount::parse(&digits(exact)?),
        })
    }

    /// `{code, issuer}`, or text such as `USDC` or `USDC:G…`. Without a code, it names no asset.
    pub fn asset(&self, name: &str) -> Field<Asset> {
        let asset = self.read(name, |value| match value {
            RawBsonRef::String(text) => Some(Asset::canonical(&cut(text, MAX_LABEL_CHARS), None)),
            other => {
                let parts = Self::of(self.record, other.as_document()?);
                let code = parts.text("code").ok()?.unwrap_or_default();
                let issuer = parts.text("issuer").ok()?;
                Some(Asset::canonical(&code, issuer.as_deref()))
            }
        });
        Ok(asset?.filter(|asset| !asset.code.is_empty()))
    }

    pub fn whole_number(&self, name: &str) -> Field<u64> {
        self.read(name, |value| match value {
            RawBsonRef::Int32(number) => number.try_into().ok(),
            RawBsonRef::Int64(number) => number.try_into().ok(),
            other => whole_number(&digits(other)?),
        })
    }

    /// A reference to a person, stored as a string or an ObjectId. Anything else names nobody.
    pub fn person(&self, name: &str) -> Option<String> {
        match self.get(name)? {
            RawBsonRef::String(id) => Some(cut(id, MAX_LABEL_CHARS)),
            RawBsonRef::ObjectId(id) => Some(id.to_hex()),
            _ => None,
        }
    }
}

fn cut(text: &str, max_chars: usize) -> String {
    // Nearly every text is short in bytes, and its characters need no counting.
    if text.len() <= max_chars {
        return text.to_owned();
    }
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}{CUT_MARK}", &text[..end]),
        None => text.to_owned(),
    }
}

/// Whether `$inc` can raise the document's version, which it cannot if that is null or text.
pub fn has_usable_version(document: &RawDocument) -> bool {
    matches!(
        document.get(VERSION),
        Ok(None | Some(RawBsonRef::Int32(_) | RawBsonRef::Int64(_) | RawBsonRef::Double(_)))
    )
}

pub fn is_null(value: RawBsonRef<'_>) -> bool {
    matches!(value, RawBsonRef::Null | RawBsonRef::Undefined)
}

/// A double prints as the shortest decimal that means it, which is what JavaScript shows.
fn digits(value: RawBsonRef<'_>) -> Option<String> {
    match value {
        RawBsonRef::Int32(number) => Some(number.to_string()),
        RawBsonRef::Int64(number) => Some(number.to_string()),
        RawBsonRef::Double(number) => Some(number.to_string()),
        RawBsonRef::Decimal128(number) => Some(number.to_string()),
        RawBsonRef::String(digits) => Some(digits.to_owned()),
        _ => None,
    }
}
