//! `/api/v1/escrow`. Each operation's file holds its body and its handler; this one holds what they share.

pub mod correct;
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

use super::{
    ApiError, App,
    body::{self, Field},
    extract::Authenticated,
    query::{self, ChangeParams},
    reply::Success,
    view::Escrow,
};
use crate::{
    domain::{Action, EscrowRef, Request},
    service::{BadRequest, Call, Error, Lane},
};

pub const REPLAYED: HeaderName = HeaderName::from_static("idempotent-replayed");

#[derive(Serialize, ToSchema)]
pub struct EscrowData {
    escrow: Escrow,
    /// Present if nothing was stored, because the request only asked.
    #[serde(rename = "dryRun", skip_serializing_if = "Option::is_none")]
    dry_run: Option<bool>,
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
        Ok(Self { app: Arc::clone(app), caller, http: HttpRequest::from_parts(parts, body) })
    }
}

impl Change {
    /// `into_request` is given the body, and whether this is a dry run. A bad body is passed on to
    /// the service, which audits the refusal.
    async fn run<Body: DeserializeOwned>(
        self,
        action: Action,
        into_request: impl FnOnce(Body, bool) -> Result<Request, Error>,
    ) -> Result<Response, ApiError> {
        self.read(into_request).await?.run(action).await
    }

    async fn read<Body: DeserializeOwned>(
        self,
        into_request: impl FnOnce(Body, bool) -> Result<Request, Error>,
    ) -> Result<ReadChange, ApiError> {
        let Self { app, caller, http } = self;
        let params = Query::<ChangeParams>::try_from_uri(http.uri());
        let bytes = body::read_bytes(http, caller.deadline).await;
        let is_dry_run = query::is_dry_run(params)?;
        let request = bytes.map_err(|error| bad_request(error, &[])).and_then(|bytes| {
            body::parse(&bytes)
                .and_then(|body| into_request(body, is_dry_run))
                .map_err(|error| bad_request(error, &bytes))
        });
        let call = caller.begin(&app, Lane::Escrow).await?;
        Ok(ReadChange { app, call, request, is_dry_run })
    }
}

/// Whatever can still be read of a refused body, so that the refusal shows in the right escrow's trail.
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
        return BadRequest { error, target: None, hash: None };
    };
    let delivery = names.delivery_id.id("deliveryId").ok().flatten().map(EscrowRef::Delivery);
    BadRequest {
        error,
        target: names.escrow_id.escrow().ok().or(delivery),
        hash: names.transaction_hash.optional_hash().ok().flatten(),
    }
}

struct ReadChange {
    app: App,
    call: Call,
    request: Result<Request, BadRequest>,
    is_dry_run: bool,
}

impl ReadChange {
    async fn run(self, action: Action) -> Result<Response, ApiError> {
        let Self { app, call, request, is_dry_run } = self;
        let applied = if is_dry_run {
            Box::pin(app.changes.preview(&call, action, request.map_err(|bad| *bad.error))).await?
        } else {
            Arc::clone(&app.changes).submit(call, action, request).await.map_err(ApiError::logged)?
        };
        Ok(reply(action, applied.escrow.into(), applied.is_replay, is_dry_run))
    }
}

fn reply(action: Action, escrow: Escrow, is_replay: bool, is_dry_run: bool) -> Response {
    let message = if is_dry_run {
        "This is what would be stored; nothing was changed".to_owned()
    } else {
        format!("Escrow {} successfully", action.profile().past_tense)
    };
    let reply = Success::new(message, EscrowData { escrow, dry_run: is_dry_run.then_some(true) });
    match action {
        _ if is_replay => ([(REPLAYED, "true")], reply).into_response(),
        Action::Fund if !is_dry_run => (StatusCode::CREATED, reply).into_response(),
        _ => reply.into_response(),
    }
}
