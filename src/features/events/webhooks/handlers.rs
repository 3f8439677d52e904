//! `/api/v1/admin/webhooks`.

use std::sync::Arc;

use axum::{
    Extension,
    extract::{Request, State},
    http::StatusCode,
};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use url::Url;
use utoipa::ToSchema;

use super::{ReceiverStatus, Webhooks, removed::RemovedReceiver};
use crate::{
    controller::{
        Admin, ApiError, App, Authenticated, Segment, Success,
        body::{self, Field, required},
        query::{self, NoParams, Params},
    },
    domain::Timestamp,
};

#[skip_serializing_none]
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Receiver {
    /// Without its login and its query.
    url: String,
    /// Its position in `WEBHOOK_URL`, from 0, by which logs and metrics name it.
    number: usize,
    /// Events that it has not yet accepted.
    backlog: i64,
    /// Those of them that have failed at least once.
    retrying: i64,
    oldest_unsent_at: Option<Timestamp>,
    last_error: Option<String>,
    last_error_at: Option<Timestamp>,
    /// When it answered 410. A replay starts it again.
    stopped_at: Option<Timestamp>,
}

impl From<ReceiverStatus> for Receiver {
    fn from(status: ReceiverStatus) -> Self {
        let last_error = status.state.last_error;

        Self {
            url: status.receiver.shown_url(),
            number: status.receiver.number,
            backlog: status.backlog,
            retrying: status.retrying,
            oldest_unsent_at: status.oldest_unsent,
            last_error_at: last_error.as_ref().map(|error| error.at),
            last_error: last_error.map(|error| error.message),
            stopped_at: status.state.stopped_at,
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Receivers {
    receivers: Vec<Receiver>,
    /// Those that are no longer in `WEBHOOK_URL`, and were not sent all their events.
    removed: Vec<Removed>,
}

#[skip_serializing_none]
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Removed {
    id: String,
    url: Option<String>,
    backlog: i64,
    oldest_unsent_at: Timestamp,
}

impl From<RemovedReceiver> for Removed {
    fn from(receiver: RemovedReceiver) -> Self {
        Self {
            id: receiver.id,
            url: receiver.url,
            backlog: receiver.backlog,
            oldest_unsent_at: receiver.oldest_unsent,
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Replay {
    urls: Vec<String>,
}

/// List webhook receivers
#[utoipa::path(
    get,
    path = "/api/v1/admin/webhooks",
    tag = "events",
    operation_id = "listWebhooks",
    responses(
        (status = 200, description = "Each receiver in `WEBHOOK_URL`", body = Success<Receivers>)
    ),
)]
pub async fn list(
    Extension(webhooks): Extension<Arc<Webhooks>>,
    Admin(call, _): Admin,
    params: Params<NoParams>,
) -> Result<Success<Receivers>, ApiError> {
    query::accept(params)?;

    let statuses = webhooks.statuses(call.deadline).await?;
    let removed = webhooks.removed(call.deadline).await?;

    let receivers = Receivers {
        receivers: statuses.into_iter().map(Receiver::from).collect(),
        removed: removed.into_iter().map(Removed::from).collect(),
    };
    Ok(Success::new("Webhooks retrieved successfully", receivers))
}

/// Dismiss a removed receiver
///
/// Gives up its unsent events, and is audited. Replay them to its new URL first.
#[utoipa::path(
    delete,
    path = "/api/v1/admin/webhooks/removed/{receiverId}",
    tag = "events",
    operation_id = "dismissWebhook",
    params(("receiverId" = String, Path, description = "As `removed` lists it")),
    responses((status = 200, description = "What was given up", body = Success<Removed>)),
)]
pub async fn dismiss(
    Extension(webhooks): Extension<Arc<Webhooks>>,
    Admin(call, admin): Admin,
    Segment(id): Segment,
    params: Params<NoParams>,
) -> Result<Success<Removed>, ApiError> {
    query::accept(params)?;

    let removed = Removed::from(webhooks.dismiss(call, admin, &id).await?);
    Ok(Success::new("Receiver dismissed successfully", removed))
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

/// Send events again
///
/// They keep their ids. It also starts a receiver that was stopped by a 410, and is audited.
#[utoipa::path(
    post,
    path = "/api/v1/admin/webhooks/replay",
    tag = "events",
    operation_id = "replayWebhooks",
    request_body = ReplayBody,
    responses((status = 202, description = "Sending will start", body = Success<Replay>)),
)]
pub async fn replay(
    State(app): State<App>,
    Extension(webhooks): Extension<Arc<Webhooks>>,
    caller: Authenticated,
    params: Params<NoParams>,
    http: Request,
) -> Result<(StatusCode, Success<Replay>), ApiError> {
    let body = body::read::<ReplayBody>(http, caller.deadline).await;
    let Admin(call, admin) = caller.into_admin(&app).await?;
    query::accept(params)?;

    let ReplayBody { since, url } = body?;
    let invalid = "since must be a date or an RFC 3339 time, such as 2026-01-15T10:30:00Z";
    let since = required("since", since.text(invalid, Timestamp::parse)?)?;
    let url = url.text("url must be a receiver's URL", |text| Url::parse(text).ok())?;

    let urls = webhooks.replay(call, admin, since, url).await?;
    let reply = Success::new("Replay started", Replay { urls });
    Ok((StatusCode::ACCEPTED, reply))
}
