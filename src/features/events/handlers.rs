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
#[utoipa::path(
    get,
    path = PATH,
    tag = "events",
    operation_id = "listEvents",
    params(FeedParams),
    responses((status = 200, description = "The next events, if any", body = Success<EventPage>)),
)]
pub async fn feed(
    State(app): State<App>,
    Extension(feed): Extension<Arc<Feed>>,
    call: Call,
    params: Params<FeedParams>,
) -> Result<Success<EventPage>, ApiError> {
    let caller = app.access.admit(&call).await?;
    caller.may_read_events().map_err(Error::from)?;

    let params = query::accept(params)?;
    let invalid_wait = "wait must be a whole number of seconds from 0 to 60";
    let wait = given(params.wait, invalid_wait, parse_wait)?.unwrap_or_default();
    let cursor = query::cursor(params.cursor)?;
    let limit = query::page_size(params.limit)?;

    let claimed = call.claimed.clone();
    let time_left = call.deadline.saturating_duration_since(Instant::now());
    let (events, next) = feed.read(call, cursor, limit, wait).await?;

    // The token may have been revoked during the wait.
    if !wait.is_zero() {
        let deadline = Instant::now() + time_left;
        let caller = app.access.admit_identity(&claimed, deadline).await?;
        caller.may_read_events().map_err(Error::from)?;
    }

    let events = events
        .into_iter()
        .map(|event| RawValue::from_string(event.body))
        .collect::<Result<_, _>>()
        .map_err(|_| ApiError::new(ErrorCode::InvalidRecord, "A stored event is not JSON"))?;
    let page = EventPage {
        events,
        next_cursor: next.to_string(),
    };
    Ok(Success::new("Events retrieved successfully", page))
}

fn parse_wait(seconds: &str) -> Option<Duration> {
    let wait = Duration::from_secs(seconds.parse().ok()?);
    if wait > MAX_WAIT {
        return None;
    }
    Some(wait)
}
