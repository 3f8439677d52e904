//! The one place where a failure becomes an HTTP reply.

use std::time::Duration;

use axum::{
    Extension, Json,
    http::{HeaderValue, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;
use tracing::{error, warn};
use utoipa::ToSchema;

use super::codes::{retry_after, status_of};
use crate::{domain::ErrorCode, runtime::telemetry::trace_id, service::Error};

/// Every failure.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ErrorReply<'a> {
    #[schema(pattern = "^error$")]
    status: &'a str,
    success: bool,
    message: &'a str,
    code: ErrorCode,
    /// Also in the `X-Request-Id` header, the log and the audit entry.
    request_id: &'a str,
}

impl<'a> ErrorReply<'a> {
    pub fn new(code: ErrorCode, message: &'a str, request_id: &'a str) -> Self {
        Self {
            status: "error",
            success: false,
            message,
            code,
            request_id,
        }
    }
}

/// The message as a caller reads it. Every 401 ends by saying how to get a token.
pub fn with_advice(code: ErrorCode, message: &str) -> String {
    const ADVICE: &str =
        "To get a token, sign in to the backend, or run: escrow-release token --role admin";

    match code {
        ErrorCode::Unauthenticated => format!("{message}. {ADVICE}"),
        _ => message.to_owned(),
    }
}

#[derive(Clone, Debug)]
pub struct ApiError {
    code: ErrorCode,
    message: String,
    retry_after: Option<Duration>,
    /// The cause for the log. It is absent if the service has logged it already.
    cause: Option<String>,
}

impl ApiError {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        let message = message.into();
        Self {
            code,
            retry_after: retry_after(code),
            cause: Some(message.clone()),
            message,
        }
    }

    /// For an error that the service has logged already.
    pub fn logged(error: Error) -> Self {
        Self {
            cause: None,
            ..error.into()
        }
    }

    /// Logs the failure if it needs that, and writes its reply.
    pub fn render(self, request_id: &str, route: &str) -> Response {
        self.log(request_id, route);

        let message = with_advice(self.code, &self.message);
        let reply = ErrorReply::new(self.code, &message, request_id);
        let mut response = (status_of(self.code), Json(reply)).into_response();

        let headers = response.headers_mut();
        if let Some(wait) = self.retry_after {
            let whole_seconds = wait.as_secs() + u64::from(wait.subsec_nanos() > 0);
            headers.insert(header::RETRY_AFTER, whole_seconds.max(1).into());
        }
        if self.code == ErrorCode::Unauthenticated {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }

    fn log(&self, request_id: &str, route: &str) {
        let Some(cause) = &self.cause else {
            return;
        };

        match self.code {
            // A line for each would only add to the load; the metrics count them.
            ErrorCode::Overloaded => {}
            ErrorCode::Unauthenticated => warn!(
                request_id,
                trace_id = trace_id(),
                route,
                cause,
                "No valid token"
            ),
            code if code.is_server_error() => error!(
                request_id,
                trace_id = trace_id(),
                route,
                code = code.name(),
                cause,
                "Failed"
            ),
            _ => {}
        }
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let retry_after = match error {
            Error::RateLimited { retry_after } => Some(retry_after),
            Error::Rejected(_) => None,
            _ => retry_after(error.code()),
        };

        Self {
            code: error.code(),
            message: error.to_string(),
            retry_after,
            cause: Some(error.cause()),
        }
    }
}

/// Only hands the error up: the outermost middleware knows the request id, and renders it.
impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (status_of(self.code), Extension(self)).into_response()
    }
}

pub async fn not_found() -> ApiError {
    ApiError::new(ErrorCode::RouteNotFound, "Route not found")
}

pub async fn wrong_method() -> ApiError {
    ApiError::new(ErrorCode::MethodNotAllowed, "Method not allowed")
}
