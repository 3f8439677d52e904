//! The start of every handler that helps to look into one case.

use axum::{extract::FromRequestParts, http::request::Parts};

use super::{
    error::ApiError,
    extract::{App, Authenticated},
};
use crate::{
    domain::Caller,
    service::{Call, Error},
};

/// A call by an admin, or by someone in finance or support.
pub struct CaseReader(pub Call, pub Caller);

impl FromRequestParts<App> for CaseReader {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, ApiError> {
        let caller = Authenticated::from_request_parts(parts, app).await?;
        let call = caller.begin(app)?;

        let reader = app.access.admit(&call).await?;
        reader.may_read_cases().map_err(Error::from)?;
        Ok(Self(call, reader))
    }
}
