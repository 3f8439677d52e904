//! `/api/v1/escrow`.

use std::sync::Arc;

use axum::{
    extract::{Query, Request as HttpRequest, State},
    http::{HeaderName, StatusCode},
    response::{IntoResponse, Response},
};
use serde::{Serialize, de::DeserializeOwned};
use utoipa::ToSchema;

use super::{
    ApiError, App,
    body::{self, BodyError, CorrectBody, FundBody, ResolveBody, SettleBody},
    extract::{Authenticated, Segment},
    query::{self, ChangeParams},
    reply::Success,
    view::Escrow,
};
use crate::{
    domain::{Action, EscrowRef, Operation, Refund, Release, Request, is_word},
    service::{Call, Error, Lane},
};

pub const REPLAYED: HeaderName = HeaderName::from_static("idempotent-replayed");
const RETRIEVED: &str = "Escrow retrieved successfully";

#[derive(Serialize, ToSchema)]
pub struct EscrowData {
    escrow: Escrow,
    /// Present if nothing was stored, because the request only asked.
    #[serde(rename = "dryRun", skip_serializing_if = "Option::is_none")]
    dry_run: Option<bool>,
}

/// Release an escrow
///
/// Moves a `locked` escrow to `released` and completes its delivery, exactly once. Allowed for
/// `admin` and `service`. Under proof it may also be `expired`, and the delivery's customer may report it.
#[utoipa::path(post, path = "/api/v1/escrow/release", tag = "escrow", request_body = SettleBody, params(ChangeParams), responses(
    (status = 200, description = "Released, now or by an earlier request with the same hash", body = Success<EscrowData>,
        headers(("Idempotent-Replayed" = String, description = "`true` on a repeat, which changed nothing"))),
))]
pub async fn release(
    State(app): State<App>,
    caller: Authenticated,
    http: HttpRequest,
) -> Result<Response, ApiError> {
    change(app, caller, http, Action::Release, |body: SettleBody, is_dry_run| {
        body.into_request(|amount| Operation::Release(Release { amount }), is_dry_run)
    })
    .await
}

/// Refund an escrow
///
/// Moves a `locked`, `disputed` or `expired` escrow to `refunded` and cancels its delivery unless
/// that is finished. Allowed for `admin` and `service`.
#[utoipa::path(post, path = "/api/v1/escrow/refund", tag = "escrow", request_body = SettleBody, params(ChangeParams), responses(
    (status = 200, description = "Refunded, now or by an earlier request with the same hash", body = Success<EscrowData>,
        headers(("Idempotent-Replayed" = String, description = "`true` on a repeat, which changed nothing"))),
))]
pub async fn refund(
    State(app): State<App>,
    caller: Authenticated,
    http: HttpRequest,
) -> Result<Response, ApiError> {
    change(app, caller, http, Action::Refund, |body: SettleBody, is_dry_run| {
        body.into_request(|amount| Operation::Refund(Refund { amount }), is_dry_run)
    })
    .await
}

/// Resolve a dispute
///
/// Records who got what from a `locked`, `disputed` or `expired` escrow. It ends as `released` if the payer
/// got nothing, `refunded` if everything, and otherwise `resolved`. Allowed for `admin` and `service`.
#[utoipa::path(post, path = "/api/v1/escrow/resolve", tag = "escrow", request_body = ResolveBody, params(ChangeParams), responses(
    (status = 200, description = "Resolved, now or by an earlier request with the same hash", body = Success<EscrowData>,
        headers(("Idempotent-Replayed" = String, description = "`true` on a repeat, which changed nothing"))),
))]
pub async fn resolve(
    State(app): State<App>,
    caller: Authenticated,
    http: HttpRequest,
) -> Result<Response, ApiError> {
    change(app, caller, http, Action::Resolve, ResolveBody::into_request).await
}

/// Fund an escrow
///
/// Records a `locked` escrow for a delivery, or locks its `pending` one, and moves a `pending`
/// delivery to `funded`. A delivery has one escrow. Allowed for `admin` and `service`, and
/// under full proof also for the delivery's customer.
#[utoipa::path(post, path = "/api/v1/escrow/fund", tag = "escrow", request_body = FundBody, params(ChangeParams), responses(
    (status = 201, description = "Funded", body = Success<EscrowData>),
    (status = 200, description = "Funded by an earlier request with the same hash", body = Success<EscrowData>,
        headers(("Idempotent-Replayed" = String, description = "`true`"))),
))]
pub async fn fund(
    State(app): State<App>,
    caller: Authenticated,
    http: HttpRequest,
) -> Result<Response, ApiError> {
    change(app, caller, http, Action::Fund, FundBody::into_request).await
}

/// Correct an escrow
///
/// Puts a mistake right, and adds what changed to the escrow's `corrections`. Under full proof the result
/// must agree with the chain, and a request that sets no field adopts what the chain shows. Allowed for `admin`.
#[utoipa::path(post, path = "/api/v1/escrow/correct", tag = "escrow", request_body = CorrectBody, params(ChangeParams), responses(
    (status = 200, description = "Corrected, now or by an earlier request like this one", body = Success<EscrowData>,
        headers(("Idempotent-Replayed" = String, description = "`true` on a repeat, which changed nothing"))),
))]
pub async fn correct(
    State(app): State<App>,
    caller: Authenticated,
    http: HttpRequest,
) -> Result<Response, ApiError> {
    change(app, caller, http, Action::Correct, |body: CorrectBody, _| body.into_request()).await
}

async fn change<Body: DeserializeOwned>(
    app: App,
    caller: Authenticated,
    http: HttpRequest,
    action: Action,
    into_request: impl FnOnce(Body, bool) -> Result<Request, BodyError>,
) -> Result<Response, ApiError> {
    let is_dry_run = query::is_dry_run(Query::try_from_uri(http.uri()));
    let (body, is_dry_run) = (body::read(http, caller.deadline).await, is_dry_run?);
    let request = body.and_then(|body| into_request(body, is_dry_run)).map_err(Error::from);
    let call = caller.begin(&app, Lane::Escrow).await?;
    let (applied, message) = if is_dry_run {
        let applied = Box::pin(app.changes.preview(&call, action, request)).await?;
        (applied, "This is what would be stored; nothing was changed".to_owned())
    } else {
        let applied =
            Arc::clone(&app.changes).submit(call, action, request).await.map_err(ApiError::logged)?;
        (applied, format!("Escrow {} successfully", action.profile().past_tense))
    };
    let status = if action == Action::Fund && !is_dry_run { StatusCode::CREATED } else { StatusCode::OK };
    let reply = Success::new(
        message,
        EscrowData { escrow: applied.escrow.into(), dry_run: is_dry_run.then_some(true) },
    );
    Ok(if applied.is_replay {
        ([(REPLAYED, "true")], reply).into_response()
    } else {
        (status, reply).into_response()
    })
}

/// Read an escrow
///
/// Allowed for those who may release it, and for the delivery's driver.
#[utoipa::path(get, path = "/api/v1/escrow/{id}", tag = "escrow", operation_id = "getEscrow",
    params(("id" = String, Path, description = "An ObjectId or a contract id",
        pattern = r"^\s*([0-9a-fA-F]{24}|C[!-~]{0,255})\s*$", example = "65a50a283f0011ffff0000d0")),
    responses((status = 200, description = "The escrow", body = Success<EscrowData>)),
)]
pub async fn by_id(
    State(app): State<App>,
    call: Call,
    Segment(id): Segment,
) -> Result<Success<EscrowData>, ApiError> {
    let name = EscrowRef::parse(&id).ok_or_else(|| Error::invalid("Invalid escrowId format"))?;
    Ok(Success::new(RETRIEVED, EscrowData { escrow: read(&app, &call, name).await?, dry_run: None }))
}

/// Read a delivery's escrow
#[utoipa::path(get, path = "/api/v1/escrow/delivery/{id}", tag = "escrow", operation_id = "getEscrowByDelivery",
    params(("id" = String, Path, pattern = r"^\s*[0-9a-fA-F]{24}\s*$", example = "65a50a28c0ffee00000000d0")),
    responses((status = 200, description = "The escrow itself as `data`", body = Success<Escrow>)),
)]
pub async fn by_delivery(
    State(app): State<App>,
    call: Call,
    Segment(id): Segment,
) -> Result<Success<Escrow>, ApiError> {
    let delivery = id.parse().map_err(|_| Error::invalid("Invalid deliveryId format"))?;
    Ok(Success::new(RETRIEVED, read(&app, &call, EscrowRef::Delivery(delivery)).await?))
}

/// Read a contract's escrow
#[utoipa::path(get, path = "/api/v1/escrow/contract/{id}", tag = "escrow", operation_id = "getEscrowByContract",
    params(("id" = String, Path, pattern = r"^\s*[!-~]{1,256}\s*$", example = "CEXAMPLE")),
    responses((status = 200, description = "The escrow itself as `data`", body = Success<Escrow>)),
)]
pub async fn by_contract(
    State(app): State<App>,
    call: Call,
    Segment(id): Segment,
) -> Result<Success<Escrow>, ApiError> {
    if !is_word(&id) {
        return Err(Error::invalid("Invalid contractId format").into());
    }
    Ok(Success::new(RETRIEVED, read(&app, &call, EscrowRef::Contract(id)).await?))
}

async fn read(app: &App, call: &Call, name: EscrowRef) -> Result<Escrow, Error> {
    let caller = app.access.admit(call).await?;
    Ok(app.reads.escrow(&caller, name, call.deadline).await?.into())
}
