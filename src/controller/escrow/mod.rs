//! `/api/v1/escrow`: the handlers that change an escrow. The files beside this one read their
//! bodies.

pub mod fund;
pub mod read;
pub mod resolve;
pub mod settle;

use std::sync::Arc;

use axum::{
    extract::{FromRequest, FromRequestParts, Query, Request as HttpRequest},
    http::{HeaderName, StatusCode},
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use utoipa::ToSchema;

use self::{fund::FundBody, resolve::ResolveBody, settle::SettleBody};
use super::{
    body::{self, Field},
    error::ApiError,
    extract::{App, Authenticated},
    query::{self, ChangeParams},
    reply::Success,
    view::{self, Escrow},
};
use crate::{
    domain::{Action, EscrowRef, Request},
    service::{Applied, BadRequest, Call, ContractCall, Error, EscrowService, Purpose},
};

pub const REPLAYED: HeaderName = HeaderName::from_static("idempotent-replayed");

#[derive(Serialize, ToSchema)]
pub struct EscrowData {
    escrow: Escrow,
    /// Present for a prepared payment. Under full proof, also in a dry run of a release or a refund that names no hash.
    #[serde(skip_serializing_if = "Option::is_none")]
    call: Option<view::ContractCall>,
    /// Present if nothing was stored, because the request only asked.
    #[serde(rename = "dryRun", skip_serializing_if = "Option::is_none")]
    dry_run: Option<bool>,
}

/// Fund an escrow
///
/// Records a `locked` escrow for a delivery, or locks its `pending` one, and moves a `pending`
/// delivery to `funded`. A delivery has one escrow. Allowed for `admin` and `service`. Under full proof
/// the delivery's customer may report the payment that was prepared.
#[utoipa::path(
    post,
    path = "/api/v1/escrow/fund",
    tag = "escrow",
    request_body = FundBody,
    params(ChangeParams),
    responses(
        (status = 201, description = "Funded", body = Success<EscrowData>),
        (status = 200, description = "Funded earlier by the same transaction",
            body = Success<EscrowData>,
            headers(("Idempotent-Replayed" = String, description = "`true`"))),
    ),
)]
pub async fn fund(change: Change) -> Result<Response, ApiError> {
    change.run(Action::Fund, FundBody::into_request).await
}

/// Release an escrow
///
/// Moves a `locked` escrow to `released` and completes its delivery, exactly once. Allowed for
/// `admin` and `service`. Under proof it may also be `expired`, and the delivery's customer may report it.
#[utoipa::path(
    post,
    path = "/api/v1/escrow/release",
    tag = "escrow",
    request_body = SettleBody,
    params(ChangeParams),
    responses(
        (status = 200, description = "Released, now or by an earlier request with the same hash",
            body = Success<EscrowData>, headers(("Idempotent-Replayed" = String,
            description = "`true` on a repeat, which changed nothing")))
    ),
)]
pub async fn release(change: Change) -> Result<Response, ApiError> {
    change.run(Action::Release, SettleBody::into_release).await
}

/// Refund an escrow
///
/// Moves a `locked`, `disputed` or `expired` escrow to `refunded` and cancels its delivery unless
/// that is finished. Allowed for `admin` and `service`, and under full proof for the delivery's customer.
#[utoipa::path(
    post,
    path = "/api/v1/escrow/refund",
    tag = "escrow",
    request_body = SettleBody,
    params(ChangeParams),
    responses(
        (status = 200, description = "Refunded, now or by an earlier request with the same hash",
            body = Success<EscrowData>, headers(("Idempotent-Replayed" = String,
            description = "`true` on a repeat, which changed nothing")))
    ),
)]
pub async fn refund(change: Change) -> Result<Response, ApiError> {
    change.run(Action::Refund, SettleBody::into_refund).await
}

/// Resolve a dispute
///
/// Records who got what from a `locked`, `disputed` or `expired` escrow. It ends as `released` if the payer
/// got nothing, `refunded` if everything, and otherwise `resolved`. Allowed for `admin` and `service`.
#[utoipa::path(
    post,
    path = "/api/v1/escrow/resolve",
    tag = "escrow",
    request_body = ResolveBody,
    params(ChangeParams),
    responses(
        (status = 200, description = "Resolved, now or by an earlier request with the same hash",
            body = Success<EscrowData>, headers(("Idempotent-Replayed" = String,
            description = "`true` on a repeat, which changed nothing")))
    ),
)]
pub async fn resolve(change: Change) -> Result<Response, ApiError> {
    change.run(Action::Resolve, ResolveBody::into_request).await
}

/// A request to change an escrow. Its token is valid, and its body has not been read yet.
pub struct Change {
    app: App,
    caller: Authenticated,
    http: HttpRequest,
}

impl FromRequest<App> for Change {
    type Rejection = ApiError;

    async fn from_request(http: HttpRequest, app: &App) -> Result<Self, ApiError> {
        let (mut parts, body) = http.into_parts();
        let caller = Authenticated::from_request_parts(&mut parts, app).await?;

        Ok(Self {
            app: Arc::clone(app),
            caller,
            http: HttpRequest::from_parts(parts, body),
        })
    }
}

impl Change {
    /// `into_request` is given the body, and whether this is a dry run. A bad body is passed on to
    /// the service, which audits the refusal.
    pub async fn run<Body: DeserializeOwned>(
        self,
        action: Action,
        into_request: impl FnOnce(Body, bool) -> Result<Request, Error>,
    ) -> Result<Response, ApiError> {
        let service = Arc::clone(&self.app.escrow_service);
        let (change, request) = self.read(into_request).await?;
        change.run(service, action, request).await
    }

    /// Reads the body, and then waits for a slot.
    pub async fn read<Body: DeserializeOwned, T>(
        self,
        into_request: impl FnOnce(Body, bool) -> Result<T, Error>,
    ) -> Result<(AdmittedChange, Result<T, BadRequest>), ApiError> {
        let Self { app, caller, http } = self;

        // The body is read even if the query is bad, or the client may never see the refusal.
        let params = Query::<ChangeParams>::try_from_uri(http.uri());
        let bytes = body::read_bytes(http, caller.deadline).await;
        let is_dry_run = query::is_dry_run(params)?;

        let request = match bytes {
            Ok(bytes) => body::parse(&bytes)
                .and_then(|body| into_request(body, is_dry_run))
                .map_err(|error| bad_request(error, &bytes)),
            Err(error) => Err(bad_request(error, &[])),
        };

        let purpose = if is_dry_run {
            Purpose::Read
        } else {
            Purpose::Change
        };
        let call = caller.take_slot(&app, purpose).await?;
        Ok((AdmittedChange { call, is_dry_run }, request))
    }
}

/// Whatever can still be read of a refused body, so that the refusal shows in the right escrow's
/// trail.
fn bad_request(error: Error, bytes: &[u8]) -> BadRequest {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Names {
        escrow_id: Field,
        delivery_id: Field,
        transaction_hash: Field,
    }

    let error = Box::new(error);
    let Ok(names) = body::parse::<Names>(bytes) else {
        return BadRequest {
            error,
            target: None,
            hash: None,
        };
    };

    let escrow = names.escrow_id.escrow().ok();
    let delivery = names.delivery_id.id("deliveryId").ok().flatten();
    let hash = names.transaction_hash.optional_hash().ok().flatten();
    BadRequest {
        error,
        target: escrow.or(delivery.map(EscrowRef::Delivery)),
        hash,
    }
}

/// A change that has its slot.
pub struct AdmittedChange {
    pub call: Call,
    pub is_dry_run: bool,
}

impl AdmittedChange {
    pub async fn run(
        self,
        service: Arc<EscrowService>,
        action: Action,
        request: Result<Request, BadRequest>,
    ) -> Result<Response, ApiError> {
        if self.is_dry_run {
            let request = request.map_err(|bad| *bad.error);
            let preview = Box::pin(service.preview(&self.call, action, request)).await?;
            return Ok(reply(action, preview.applied, preview.call, true));
        }

        let applied = service
            .submit(self.call, action, request)
            .await
            .map_err(ApiError::logged)?;
        Ok(reply(action, applied, None, false))
    }
}

pub fn reply(
    action: Action,
    applied: Applied,
    call: Option<ContractCall>,
    is_dry_run: bool,
) -> Response {
    let message = if is_dry_run {
        "This is what would be stored; nothing was changed".to_owned()
    } else {
        format!("Escrow {} successfully", action.past_tense())
    };
    let data = EscrowData {
        escrow: applied.escrow.into(),
        call: call.map(view::ContractCall::from),
        dry_run: is_dry_run.then_some(true),
    };
    let reply = Success::new(message, data);

    if applied.is_replay {
        ([(REPLAYED, "true")], reply).into_response()
    } else if action == Action::Fund && !is_dry_run {
        (StatusCode::CREATED, reply).into_response()
    } else {
        reply.into_response()
    }
}
