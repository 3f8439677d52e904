//! What every API handler starts from: a verified token, and then a permit.

use std::sync::Arc;

use axum::{
    extract::{FromRequestParts, Path},
    http::{header, request::Parts},
};
use tokio::time::Instant;

use super::{error::ApiError, locality};
use crate::{
    domain::{Caller, ErrorCode},
    service::{Call, Error, Identity, Permit, Purpose, Services},
};

pub type App = Arc<Services>;

/// Added to each request by the outermost middleware.
#[derive(Clone)]
pub struct RequestContext {
    pub request_id: String,
    pub deadline: Instant,
}

/// Added by the server, which bounds the connections that have shown no valid token.
#[derive(Clone)]
pub struct OnAuthenticated(pub Arc<dyn Fn() + Send + Sync>);

/// A request with a valid token, which holds no permit yet.
pub struct Authenticated {
    claimed: Identity,
    request_id: String,
    pub deadline: Instant,
}

impl Authenticated {
    /// Begins a request about one escrow. Read any body first, or a slow sender would hold the
    /// slot.
    pub async fn take_slot(self, app: &App, purpose: Purpose) -> Result<Call, ApiError> {
        let permit = app
            .admission
            .permit_with_slot(purpose, self.deadline)
            .await?;
        Ok(self.into_call(permit))
    }

    /// Begins any other request.
    pub fn begin(self, app: &App) -> Result<Call, ApiError> {
        Ok(self.into_call(app.admission.permit()?))
    }

    fn into_call(self, permit: Permit) -> Call {
        Call {
            claimed: self.claimed,
            request_id: self.request_id,
            deadline: self.deadline,
            _permit: Some(permit),
        }
    }

    pub async fn into_admin(self, app: &App) -> Result<Admin, ApiError> {
        let call = self.begin(app)?;
        let admin = app.access.admit(&call).await?;
        admin.may_administer().map_err(Error::from)?;
        Ok(Admin(call, admin))
    }
}

impl FromRequestParts<App> for Authenticated {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, ApiError> {
        let Some(context) = parts.extensions.remove::<RequestContext>() else {
            let message = "The request has no deadline";
            return Err(ApiError::new(ErrorCode::InternalError, message));
        };

        if app.access.is_unguarded
            && let Some(sign) = locality::sign_of_elsewhere(parts)
        {
            let message = format!(
                "JWT_SECRET is unset or a sample, so only requests made on this machine are \
                 served, and {sign}"
            );
            return Err(ApiError::new(ErrorCode::Forbidden, message));
        }

        let claimed = app
            .access
            .identify(bearer_token(parts))
            .map_err(|error| ApiError::new(ErrorCode::Unauthenticated, error.to_string()))?;
        if let Some(OnAuthenticated(notify)) = parts.extensions.get() {
            notify();
        }

        Ok(Self {
            claimed,
            request_id: context.request_id,
            deadline: context.deadline,
        })
    }
}

/// A request without a body can take its slot at once.
impl FromRequestParts<App> for Call {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, ApiError> {
        let caller = Authenticated::from_request_parts(parts, app).await?;
        caller.take_slot(app, Purpose::Read).await
    }
}

/// A call by someone who is an admin now, whatever their token says.
pub struct Admin(pub Call, pub Caller);

impl FromRequestParts<App> for Admin {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, ApiError> {
        let caller = Authenticated::from_request_parts(parts, app).await?;
        caller.into_admin(app).await
    }
}

/// A call by an admin, or by someone in finance.
pub struct BookReader(pub Call);

impl FromRequestParts<App> for BookReader {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, ApiError> {
        let caller = Authenticated::from_request_parts(parts, app).await?;
        let call = caller.begin(app)?;

        let reader = app.access.admit(&call).await?;
        reader.may_read_books().map_err(Error::from)?;
        Ok(Self(call))
    }
}

fn bearer_token(parts: &Parts) -> Option<&str> {
    let authorization = parts.headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, token) = authorization.split_once(' ')?;

    if scheme.eq_ignore_ascii_case("bearer") {
        Some(token.trim())
    } else {
        None
    }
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
