//! A moment in time, to the millisecond, as MongoDB stores it.

use std::time::Duration;

use chrono::{DateTime, FixedOffset, SecondsFormat};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// UTC with milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(pub bson::DateTime);

impl Timestamp {
    pub const MIN: Self = Self(bson::DateTime::MIN);
    pub const MAX: Self = Self(bson::DateTime::MAX);

    pub fn now() -> Self {
        Self(bson::DateTime::now())
    }

    pub fn from_millis(millis: i64) -> Self {
        Self(bson::DateTime::from_millis(millis))
    }

    /// Reads an RFC 3339 time, or a date as its midnight in UTC.
    pub fn parse(text: &str) -> Option<Self> {
        exact_time(text).map(|time| Self::from_millis(time.timestamp_millis()))
    }

    /// Reads the start or end of a period. A time between two milliseconds is rounded up, which
    /// leaves the same stored times on each side of it.
    pub fn parse_bound(text: &str) -> Option<Self> {
        let time = exact_time(text)?;

        let mut millis = time.timestamp_millis();
        if time.timestamp_subsec_nanos() % 1_000_000 != 0 {
            millis += 1;
        }
        Some(Self::from_millis(millis))
    }

    pub fn to_rfc3339(self) -> String {
        self.0
            .to_chrono()
            .to_rfc3339_opts(SecondsFormat::Millis, true)
    }

    pub fn minus(self, duration: Duration) -> Self {
        let millis = i64::try_from(duration.as_millis()).unwrap_or(i64::MAX);
        Self(self.0.saturating_add_millis(-millis))
    }

    /// Zero if it lies in the future.
    pub fn elapsed(self) -> Duration {
        bson::DateTime::now().saturating_duration_since(self.0)
    }

    pub fn plus(self, duration: Duration) -> Self {
        Self(self.0.saturating_add_duration(duration))
    }
}

fn exact_time(text: &str) -> Option<DateTime<FixedOffset>> {
    // In a query string, an offset's `+` that was not encoded arrives as a space.
    let spellings = [
        text.to_owned(),
        text.replace(' ', "+"),
        format!("{text}T00:00:00Z"),
    ];
    spellings
        .iter()
        .find_map(|text| DateTime::parse_from_rfc3339(text).ok())
}

// RFC 3339 in JSON, a real date in BSON.
impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.serialize_str(&self.to_rfc3339())
        } else {
            self.0.serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            DateTime::parse_from_rfc3339(&String::deserialize(deserializer)?)
                .map(|time| Self(bson::DateTime::from_chrono(time)))
                .map_err(de::Error::custom)
        } else {
            bson::DateTime::deserialize(deserializer).map(Self)
        }
    }
}
