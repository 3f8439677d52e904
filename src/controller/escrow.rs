//! `/api/v1/escrow`.

use std::sync::Arc;

use axum::{
    extract::{Request as HttpRequest, State},
    http::{HeaderName, StatusCode},
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use utoipa::{IntoParams, ToSchema};

use super::{
    ApiError, App,
    body::{self, BodyError, CorrectBody, FundBody, ResolveBody, SettleBody},
    extract::{Authenticated, Segment},
    query::{self, Params},
    reply::Success,
    view::Escrow,
};
use crate::{
    domain::{Action, EscrowRef, Operation, Request, is_word},
    service::{Call, Error, Lane},
};

pub const REPLAYED: HeaderName = HeaderName::from_static("idempotent-replayed");
const RETRIEVED: &str = "Escrow retrieved successfully";

#[derive(Serialize, ToSchema)]
pub struct EscrowData {
    escrow: Escrow,
}

/// Release an escrow
///
/// Moves a `locked` escrow to `released` and completes its delivery, exactly once. Allowed for
/// `admin`, `service`, and the delivery's `userId`, `sender` or `recipient`.
#[utoipa::path(post, path = "/api/v1/escrow/release", tag = "escrow", request_body = SettleBody, responses(
    (status = 200, description = "Released, now or by an earlier request with the same hash", body = Success<EscrowData>,
        headers(("Idempotent-Replayed" = String, description = "`true` on a repeat, which changed nothing"))),
))]
pub async fn release(
    State(app): State<App>,
    caller: Authenticated,
    http: HttpRequest,
) -> Result<Response, ApiError> {
    change(app, caller, http, Action::Release, |body: SettleBody| {
        body.into_request(|amount| Operation::Release { amount })
    })
    .await
}

/// Refund an escrow
///
/// Moves a `locked`, `disputed` or `expired` escrow to `refunded` and cancels its delivery unless
/// that is finished. Allowed for `admin` and `service`.
#[utoipa::path(post, path = "/api/v1/escrow/refund", tag = "escrow", request_body = SettleBody, responses(
    (status = 200, description = "Refunded, now or by an earlier request with the same hash", body = Success<EscrowData>,
        headers(("Idempotent-Replayed" = String, description = "`true` on a repeat, which changed nothing"))),
))]
pub async fn refund(
    State(app): State<App>,
    caller: Authenticated,
    http: HttpRequest,
) -> Result<Response, ApiError> {
    change(app, caller, http, Action::Refund, |body: SettleBody| {
        body.into_request(|amount| Operation::Refund { amount })
    })
    .await
}

/// Resolve a dispute
///
/// Records who got what from a `locked`, `disputed` or `expired` escrow. It ends as `released` if the payer
/// got nothing, `refunded` if everything, and otherwise `resolved`. Allowed for `admin` and `service`.
#[utoipa::path(post, path = "/api/v1/escrow/resolve", tag = "escrow", request_body = ResolveBody, responses(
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
#[utoipa::path(post, path = "/api/v1/escrow/fund", tag = "escrow", request_body = FundBody, responses(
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

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct CorrectParams {
    /// Return what would be stored, and store nothing.
    #[param(value_type = Option<bool>)]
    dry_run: Option<String>,
}

/// Correct an escrow
///
/// Puts a mistake right, and adds what changed to the escrow's `corrections`. Under full proof the result
/// must agree with the chain, and a request that sets no field adopts what the chain shows. Allowed for `admin`.
#[utoipa::path(post, path = "/api/v1/escrow/correct", tag = "escrow", request_body = CorrectBody, params(CorrectParams), responses(
    (status = 200, description = "Corrected, now or by an earlier request like this one", body = Success<EscrowData>,
        headers(("Idempotent-Replayed" = String, description = "`true` on a repeat, which changed nothing"))),
))]
pub async fn correct(
    State(app): State<App>,
    caller: Authenticated,
    params: Params<CorrectParams>,
    http: HttpRequest,
) -> Result<Response, ApiError> {
    // A bare `?dryRun` must not be taken for the real thing.
    let dry_run =
        query::accept(params)?.dry_run.map(|text| if text.is_empty() { "true".to_owned() } else { text });
    if query::flag("dryRun", dry_run)? != Some(true) {
        return change(app, caller, http, Action::Correct, CorrectBody::into_request).await;
    }
    let request = body::read(http, caller.deadline).await.and_then(CorrectBody::into_request);
    let call = caller.begin(&app, Lane::Admin).await?;
    let escrow = app.changes.preview(&call, request.map_err(Error::from)).await?.escrow.into();
    Ok(Success::new("This is what the correction would store; nothing was changed", EscrowData { escrow })
        .into_response())
}

async fn change<Body: DeserializeOwned>(
    app: App,
    caller: Authenticated,
    http: HttpRequest,
    action: Action,
    into_request: impl FnOnce(Body) -> Result<Request, BodyError>,
) -> Result<Response, ApiError> {
    let request = body::read(http, caller.deadline).await.and_then(into_request);
    let call = caller.begin(&app, Lane::Escrow).await?;
    let applied = Arc::clone(&app.changes)
        .submit(call, action, request.map_err(Error::from))
        .await
        .map_err(ApiError::logged)?;
    let status = if action == Action::Fund { StatusCode::CREATED } else { StatusCode::OK };
    let message = format!("Escrow {} successfully", action.past_tense());
    let reply = Success::new(message, EscrowData { escrow: applied.escrow.into() });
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
    Ok(Success::new(RETRIEVED, EscrowData { escrow: read(&app, &call, name).await? }))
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
