//! Events as they are stored with their changes.

use bson::{RawDocumentBuf, rawdoc};
use serde::{Deserialize, Serialize};

use super::driver::DbError;
use crate::{
    domain::{Event, Id, Plan, Timestamp},
    runtime::telemetry::TraceContext,
};

/// An event is stored as the JSON that is published, which the API's layer knows how to write.
pub type RenderEvent = fn(&Plan, &Event) -> serde_json::Result<String>;

/// The body is kept as it was published, so every reader and every attempt gets the same bytes.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoredEvent {
    pub id: Id,
    pub at: Timestamp,
    pub body: String,
    /// The trace of the request that made the change. The webhook continues it.
    #[serde(default, skip_serializing_if = "TraceContext::is_empty")]
    pub trace: TraceContext,
}

impl StoredEvent {
    pub fn of(
        plan: &Plan,
        render: RenderEvent,
        trace: &TraceContext,
    ) -> Result<Option<Self>, DbError> {
        let Some(event) = &plan.event else {
            return Ok(None);
        };

        let body = render(plan, event).map_err(|error| DbError::Rejected {
            cause: error.to_string(),
            document: None,
        })?;
        Ok(Some(Self {
            id: plan.audit.id,
            at: plan.audit.at,
            body,
            trace: trace.clone(),
        }))
    }
}

/// Returns None if there are no events. A batch has the id of its first event, so storing it twice
/// fails.
pub fn batch_of(events: &[StoredEvent]) -> Result<Option<RawDocumentBuf>, DbError> {
    let Some(first) = events.first() else {
        return Ok(None);
    };

    let at = events.iter().map(|event| event.at).fold(first.at, Ord::max);
    let documents: Vec<RawDocumentBuf> = events
        .iter()
        .map(bson::serialize_to_raw_document_buf)
        .collect::<Result<_, _>>()?;

    Ok(Some(rawdoc! {
        "_id": first.id.0,
        // MongoDB replaces an empty timestamp with its own clock, which all instances share.
        "queuedAt": bson::Timestamp { time: 0, increment: 0 },
        "at": at.0,
        "count": events.len() as i64,
        "events": bson::RawArrayBuf::from_iter(documents),
    }))
}
