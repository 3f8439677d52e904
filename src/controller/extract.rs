//! What every API handler starts from: an in-flight permit, and a verified token.

use axum::{
    extract::{FromRequestParts, Path},
    http::{header, request::Parts},
};
use tokio::time::Instant;

use super::{ApiError, App};
use crate::{
    domain::{Caller, ErrorCode},
    service::{Call, Error, Traffic},
};

/// Added to each request by the outermost middleware.
#[derive(Clone)]
pub struct RequestContext {
    pub request_id: String,
    pub deadline: Instant,
}

impl FromRequestParts<App> for Call {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, ApiError> {
        call(parts, app, Traffic::Escrow).await
    }
}

/// A call by someone who is an admin now, whatever their token says.
pub struct Admin(pub Call, pub Caller);

impl FromRequestParts<App> for Admin {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, ApiError> {
        let call = call(parts, app, Traffic::Admin).await?;
        let admin = app.access.admit(&call).await?;
        admin.may_administer().map_err(Error::from)?;
        Ok(Self(call, admin))
    }
}

async fn call(parts: &mut Parts, app: &App, traffic: Traffic) -> Result<Call, ApiError> {
    let Some(RequestContext { request_id, deadline }) = parts.extensions.remove() else {
        return Err(ApiError::new(ErrorCode::InternalError, "The request has no deadline"));
    };
    let permit = app.in_flight.acquire(traffic, deadline).await?;
    let claimed = app
        .access
        .identify(bearer_token(parts))
        .map_err(|error| ApiError::new(ErrorCode::Unauthenticated, error.to_string()))?;
    Ok(Call { claimed, request_id, deadline, _permit: permit })
}

fn bearer_token(parts: &Parts) -> Option<&str> {
    let (scheme, token) = parts.headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// A route's one parameter, without spaces around it.
pub struct Segment(pub String);

impl FromRequestParts<App> for Segment {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, ApiError> {
        match Path::<String>::from_request_parts(parts, app).await {
            Ok(Path(text)) => Ok(Self(text.trim().to_owned())),
            Err(_) => Err(Error::invalid("The id in the path is not valid UTF-8").into()),
        }
    }
}
