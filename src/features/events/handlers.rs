//! `/api/v1/events`.

use std::{sync::Arc, time::Duration};

use axum::{Extension, extract::State};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::time::Instant;
use utoipa::{IntoParams, ToSchema};

use super::{feed::Feed, view::Event};
use crate::{
    controller::{
        ApiError, App, Success,
        query::{self, Params, given},
    },
    domain::ErrorCode,
    service::{Call, Error},
};

pub const PATH: &str = "/api/v1/events";
pub const MAX_WAIT: Duration = Duration::from_secs(60);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct FeedParams {
    #[param(value_type = Option<u16>, minimum = 1, maximum = 500, default = 50)]
    limit: Option<String>,
    /// The previous reply's `nextCursor`. Without it, reading starts at the oldest event.
    #[param(pattern = r"^\s*([0-9]{1,18}(-[0-9]{1,18}){1,2})?\s*$")]
    cursor: Option<String>,
    /// Seconds for which to wait if there is no event yet.
    #[param(value_type = Option<u8>, minimum = 0, maximum = 60, default = 0)]
    wait: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct EventPage {
    /// Oldest first.
    #[schema(value_type = Vec<Event>)]
    events: Vec<Box<RawValue>>,
    /// Always present, also when there are no events.
    next_cursor: String,
}

/// Read the event feed
///
/// A reader that keeps passing `nextCursor` sees every event exactly once, and each escrow's events
/// in order. Allowed for `admin` and `service`.
#[utoipa::path(get, path = PATH, tag = "events", operation_id = "listEvents", params(FeedParams),
    responses((status = 200, description = "The next events, if any", body = Success<EventPage>)),
)]
pub async fn feed(
    State(app): State<App>,
    Extension(feed): Extension<Arc<Feed>>,
    call: Call,
    params: Params<FeedParams>,
) -> Result<Success<EventPage>, ApiError> {
    app.access
        .admit(&call)
        .await?
        .may_read_events()
        .map_err(Error::from)?;
    let FeedParams {
        limit,
        cursor,
        wait,
    } = query::accept(params)?;
    let seconds = |text: &str| {
        text.parse()
            .ok()
            .map(Duration::from_secs)
            .filter(|wait| *wait <= MAX_WAIT)
    };
    let wait = given(
        wait,
        "wait must be a whole number of seconds from 0 to 60",
        seconds,
    )?
    .unwrap_or_default();
    let (claimed, time) = (
        call.claimed.clone(),
        call.deadline.saturating_duration_since(Instant::now()),
    );
    let (events, next) = feed
        .read(call, query::cursor(cursor)?, query::page_size(limit)?, wait)
        .await?;
    if !wait.is_zero() {
        // The token may have been revoked during the wait.
        app.access
            .admit_identity(&claimed, Instant::now() + time)
            .await?
            .may_read_events()
            .map_err(Error::from)?;
    }
    let events: Result<_, _> = events
        .into_iter()
        .map(|event| RawValue::from_string(event.body))
        .collect();
    let events = events
        .map_err(|_| ApiError::new(ErrorCode::InvalidRecord, "A stored event is not JSON"))?;
    Ok(Success::new(
        "Events retrieved successfully",
        EventPage {
            events,
            next_cursor: next.to_string(),
        },
    ))
}
