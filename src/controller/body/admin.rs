//! The bodies of the admin routes.

use serde::Deserialize;
use url::Url;
use utoipa::ToSchema;

use super::{
    BodyError,
    field::{Field, required},
};
use crate::domain::Timestamp;

#[derive(Deserialize, ToSchema)]
pub struct AcknowledgeBody {
    #[schema(value_type = String, max_length = 2000, pattern = r"\S", example = "Refunded by hand")]
    note: Field,
}

impl AcknowledgeBody {
    pub fn into_note(self) -> Result<String, BodyError> {
        required("note", self.note.prose("note")?)
    }
}

#[derive(Deserialize, ToSchema)]
pub struct ReplayBody {
    /// A date, or an RFC 3339 time.
    #[schema(value_type = String, format = DateTime, example = "2026-01-15T10:30:00Z")]
    since: Field,
    /// One receiver, as configured or as listed. Without it, all of them.
    #[schema(value_type = Option<String>, example = json!(null))]
    url: Field,
}

impl ReplayBody {
    pub fn into_parts(self) -> Result<(Timestamp, Option<Url>), BodyError> {
        let since = self.since.text(
            "since must be a date or an RFC 3339 time, such as 2026-01-15T10:30:00Z",
            Timestamp::parse,
        )?;
        Ok((
            required("since", since)?,
            self.url.text("url must be a receiver's URL", |text| Url::parse(text).ok())?,
        ))
    }
}
