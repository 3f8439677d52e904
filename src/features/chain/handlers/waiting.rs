//! Funding an escrow, with a report that may wait for its transaction.

use std::sync::Arc;

use axum::{
    Extension,
    http::{HeaderMap, HeaderName, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    controller::{
        ApiError, Success,
        escrow::{Change, EscrowData, fund::FundBody, reply},
        query::ChangeParams,
    },
    domain::{Action, Timestamp},
    features::chain::service::{ChainService, Submitted},
};

pub const PREFERENCE_APPLIED: HeaderName = HeaderName::from_static("preference-applied");

const RESPOND_ASYNC: &str = "respond-async";

/// A ledger closes about every five seconds.
const POLL_SECONDS: &str = "5";

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct WaitingData {
    /// The report is forgotten if its transaction has not appeared by then.
    waiting_until: Timestamp,
}

/// Fund an escrow
///
/// Records a `locked` escrow for a delivery, or locks its `pending` one, and moves a `pending`
/// delivery to `funded`. A delivery has one escrow. Allowed for `admin` and `service`, and
/// under full proof also for the delivery's customer.
#[utoipa::path(post, path = "/api/v1/escrow/fund", tag = "escrow", request_body = FundBody, params(
    ChangeParams,
    ("Prefer" = Option<String>, Header, example = "respond-async",
        description = "Under proof, `respond-async` has a funding kept until its transaction is on chain"),
), responses(
    (status = 202, description = "Kept until its transaction appears. Repeat the request to learn the outcome", body = Success<WaitingData>,
        headers(("Retry-After" = u32, description = "In seconds"))),
    (status = 201, description = "Funded", body = Success<EscrowData>),
    (status = 200, description = "Funded by an earlier request with the same hash", body = Success<EscrowData>,
        headers(("Idempotent-Replayed" = String, description = "`true`"))),
))]
pub async fn fund(
    Extension(service): Extension<Arc<ChainService>>,
    change: Change,
) -> Result<Response, ApiError> {
    let may_wait = prefers_async(change.http.headers());
    let (change, request) = change.read(FundBody::into_request).await?;

    let request = match request {
        Ok(request) if may_wait && !change.is_dry_run => request,
        request => {
            return change
                .run(Arc::clone(&service.escrow_service), Action::Fund, request)
                .await;
        }
    };

    match service
        .submit_or_keep(change.call, request)
        .await
        .map_err(ApiError::logged)?
    {
        Submitted::Applied(applied) => Ok(reply(
            Action::Fund,
            applied.escrow.into(),
            applied.is_replay,
            false,
        )),
        Submitted::WaitingUntil(waiting_until) => {
            let headers = [
                (header::RETRY_AFTER, POLL_SECONDS),
                (PREFERENCE_APPLIED, RESPOND_ASYNC),
            ];
            let message = "The funding will be recorded when its transaction is on chain";
            let reply = Success::new(message, WaitingData { waiting_until });
            Ok((StatusCode::ACCEPTED, headers, reply).into_response())
        }
    }
}

fn prefers_async(headers: &HeaderMap) -> bool {
    let lists = headers
        .get_all("prefer")
        .into_iter()
        .filter_map(|value| value.to_str().ok());
    lists
        .flat_map(|list| list.split([',', ';']))
        .any(|it| it.trim().eq_ignore_ascii_case(RESPOND_ASYNC))
}
