//! The `escrow_events` collection: an outbox that becomes the feed.
//!
//! The events of one commit share a document, a *batch*, which is written with their changes. No id
//! or time that is chosen before a commit is in commit order, so a reader that tailed one would skip
//! events. Batches are therefore numbered after they commit (`numbering`), and read by that number (`feed`).

mod feed;
mod numbering;
mod reader;

use bson::{RawDocumentBuf, rawdoc};
use serde::{Deserialize, Serialize};

pub use self::feed::{FeedPage, Position};
use super::DbError;
use crate::{
    domain::{Id, Plan, Timestamp},
    telemetry::TraceContext,
    view,
};

/// The document in `escrow_state` that holds the last number which readers may see.
const HEAD: &str = "feed";

/// The body is kept as it was published, so every reader and every attempt gets the same bytes.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoredEvent {
    pub id: Id,
    pub at: Timestamp,
    pub body: String,
    /// Of the request that made the change, for the webhook to continue.
    #[serde(default, skip_serializing_if = "TraceContext::is_empty")]
    pub trace: TraceContext,
}

impl StoredEvent {
    pub(super) fn of(plan: &Plan, trace: &TraceContext) -> Result<Option<Self>, DbError> {
        let body = view::Event::of(plan).map(|event| serde_json::to_string(&event)).transpose();
        let body = body.map_err(|error| DbError::Rejected { cause: error.to_string(), document: None })?;
        Ok(body.map(|body| Self { id: plan.audit.id, at: plan.audit.at, body, trace: trace.clone() }))
    }
}

/// None without events. Its id is its first event's, so storing it twice fails.
pub(super) fn batch(events: &[StoredEvent]) -> Result<Option<RawDocumentBuf>, DbError> {
    let (Some(first), Some(at)) = (events.first(), events.iter().map(|event| event.at).max()) else {
        return Ok(None);
    };
    let documents: Vec<RawDocumentBuf> =
        events.iter().map(bson::serialize_to_raw_document_buf).collect::<Result<_, _>>()?;
    Ok(Some(rawdoc! {
        "_id": first.id.0,
        // MongoDB replaces an empty timestamp with its own clock, which all instances share.
        "queuedAt": bson::Timestamp { time: 0, increment: 0 },
        "at": at.0,
        "count": events.len() as i64,
        "events": bson::RawArrayBuf::from_iter(documents),
    }))
}
