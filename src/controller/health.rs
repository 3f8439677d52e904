//! `/health`, `/health/ready`, `/health/live` and `/metrics`. None needs a token or a permit.

use std::sync::Arc;

use axum::{
    Extension, Json,
    extract::State,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use super::{
    error::ApiError,
    extract::{App, RequestContext},
};
use crate::{
    domain::{ErrorCode, Timestamp},
    redis::RedisState,
    service::StoredGauges,
};

const RUNNING: &str = "SwiftChain-Backend is running";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Link {
    Connected,
    Disconnected,
}

impl Link {
    fn new(is_up: bool) -> Self {
        if is_up {
            Self::Connected
        } else {
            Self::Disconnected
        }
    }
}

#[skip_serializing_none]
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct HealthReply {
    /// `success`, or `error` when a release could not succeed.
    status: &'static str,
    success: bool,
    message: &'static str,
    timestamp: Timestamp,
    /// In seconds.
    uptime: u64,
    mongodb: Link,
    redis: RedisState,
    /// Under Redlock only.
    redis_nodes: Option<Vec<NodeReply>>,
    /// Only when transactions are verified on chain.
    stellar: Option<Link>,
    /// On an error: what a release would be told.
    code: Option<ErrorCode>,
    request_id: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct NodeReply {
    address: String,
    state: RedisState,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct NotReadyReply {
    status: &'static str,
    success: bool,
    message: &'static str,
    code: ErrorCode,
    request_id: String,
}

#[derive(Serialize, ToSchema)]
pub struct LiveReply {
    status: &'static str,
    success: bool,
    message: &'static str,
}

/// Could a release succeed?
///
/// From background probes. For people and monitors; load balancers should ask `/health/ready`.
#[utoipa::path(get, path = "/health", tag = "status", responses(
    (status = 200, description = "Yes", body = HealthReply),
    (status = 503, description = "No", body = HealthReply),
))]
pub async fn health(
    State(app): State<App>,
    Extension(context): Extension<RequestContext>,
) -> Response {
    let health = app.health.status();

    let mut reply = HealthReply {
        status: "success",
        success: true,
        message: RUNNING,
        timestamp: Timestamp::now(),
        uptime: health.uptime.as_secs(),
        mongodb: Link::new(health.mongodb_is_up),
        redis: health.redis,
        redis_nodes: redlock_nodes(health.redis_nodes),
        stellar: health.chain_is_up.map(Link::new),
        code: health.failure,
        request_id: None,
    };
    if health.failure.is_none() {
        return Json(reply).into_response();
    }

    reply.status = "error";
    reply.success = false;
    reply.message = "SwiftChain-Backend cannot release escrows now";
    reply.request_id = Some(context.request_id);
    unavailable(reply)
}

/// A single node is not listed, because `redis` already shows its state.
fn redlock_nodes(nodes: Vec<(String, RedisState)>) -> Option<Vec<NodeReply>> {
    if nodes.len() <= 1 {
        return None;
    }

    let replies = nodes
        .into_iter()
        .map(|(address, state)| NodeReply { address, state });
    Some(replies.collect())
}

fn unavailable(reply: impl Serialize) -> Response {
    let headers = [(header::RETRY_AFTER, "1")];
    (StatusCode::SERVICE_UNAVAILABLE, headers, Json(reply)).into_response()
}

/// Should this instance get traffic?
///
/// For load balancers: 503 only while it is shutting down or cannot read MongoDB.
#[utoipa::path(get, path = "/health/ready", tag = "status", responses(
    (status = 200, description = "Yes", body = LiveReply),
    (status = 503, description = "No", body = NotReadyReply),
))]
pub async fn ready(
    State(app): State<App>,
    Extension(context): Extension<RequestContext>,
) -> Response {
    let Some(code) = app.health.why_not_ready() else {
        return live().await.into_response();
    };

    let message = if code == ErrorCode::Overloaded {
        "This instance is shutting down"
    } else {
        "This instance cannot read MongoDB"
    };

    unavailable(NotReadyReply {
        status: "error",
        success: false,
        message,
        code,
        request_id: context.request_id,
    })
}

/// Is the process alive?
///
/// Says nothing of MongoDB or Redis, so that an orchestrator does not restart it over their outage.
#[utoipa::path(get, path = "/health/live", tag = "status", responses(
    (status = 200, description = "Yes", body = LiveReply),
))]
pub async fn live() -> Json<LiveReply> {
    Json(LiveReply {
        status: "success",
        success: true,
        message: RUNNING,
    })
}

/// Metrics for Prometheus
#[utoipa::path(
    get,
    path = "/metrics",
    tag = "status",
    responses(
        (status = 200, description = "OpenMetrics text", body = String,
            content_type = "application/openmetrics-text")
    ),
)]
pub async fn metrics(
    State(app): State<App>,
    Extension(gauges): Extension<Arc<StoredGauges>>,
) -> Result<Response, ApiError> {
    gauges.refresh().await;

    let page = app
        .health
        .scrape()
        .map_err(|_| ApiError::new(ErrorCode::InternalError, "The metrics cannot be rendered"))?;

    Ok(([(header::CONTENT_TYPE, OPEN_METRICS)], page).into_response())
}
