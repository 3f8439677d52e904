//! Typed access to a stored document. Null counts as absent, and a wrong type names its field.

use bson::{RawBsonRef, RawDocument, raw::CStr};

use crate::domain::{Amount, Id, Timestamp, Unreadable, whole_number};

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
        let present = document.iter().flatten().filter(|(_, value)| !is_null(*value));
        values.extend(present.map(|(name, value)| (name.as_str(), value)));
        Self { record, path: "", values }
    }

    /// For a nested document, whose fields are reported as `path` and their name.
    pub fn under(self, path: &'static str) -> Self {
        Self { path, ..self }
    }

    pub fn get(&self, name: &str) -> Option<RawBsonRef<'a>> {
        self.values.iter().find(|(key, _)| *key == name).map(|(_, value)| *value)
    }

    pub fn has(&self, name: &CStr) -> bool {
        self.get(name.as_str()).is_some()
    }

    pub fn unreadable(&self, name: &str) -> Unreadable {
        Unreadable { record: self.record, field: format!("{}{name}", self.path) }
    }

    pub fn required<T>(
        &self,
        name: &str,
        read: impl FnOnce(&Self, &str) -> Field<T>,
    ) -> Result<T, Unreadable> {
        read(self, name)?.ok_or_else(|| self.unreadable(name))
    }

    pub fn read<T>(&self, name: &str, convert: impl FnOnce(RawBsonRef<'a>) -> Option<T>) -> Field<T> {
        self.get(name).map(|value| convert(value).ok_or_else(|| self.unreadable(name))).transpose()
    }

    pub fn text(&self, name: &str) -> Field<String> {
        self.read(name, |value| value.as_str().map(str::to_owned))
    }

    pub fn flag(&self, name: &str) -> Field<bool> {
        self.read(name, RawBsonRef::as_bool)
    }

    pub fn id(&self, name: &str) -> Field<Id> {
        self.read(name, |value| value.as_object_id().map(Id))
    }

    pub fn time(&self, name: &str) -> Field<Timestamp> {
        self.read(name, |value| value.as_datetime().map(Timestamp))
    }

    pub fn amount(&self, name: &str) -> Field<Amount> {
        self.read(name, |value| Amount::parse(&digits(value)?))
    }

    pub fn whole_number(&self, name: &str) -> Field<u64> {
        self.read(name, |value| whole_number(&digits(value)?))
    }

    /// A reference to a person, stored as a string or an ObjectId. Anything else names nobody.
    pub fn person(&self, name: &str) -> Option<String> {
        match self.get(name)? {
            RawBsonRef::String(id) => Some(id.to_owned()),
            RawBsonRef::ObjectId(id) => Some(id.to_hex()),
            _ => None,
        }
    }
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
        _ => None,
    }
}
