//! The dashboard's files, embedded in the binary.

use axum::{
    http::header,
    response::{IntoResponse, Response},
};

use super::{ApiError, extract::Segment};
use crate::domain::ErrorCode;

/// Trusted Types make any attempt to parse stored text as HTML throw.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";
const SCRIPT: &str = "text/javascript; charset=utf-8";

pub async fn dashboard() -> Response {
    file("text/html; charset=utf-8", include_str!("../dashboard/index.html"))
}

pub async fn dashboard_file(Segment(name): Segment) -> Result<Response, ApiError> {
    Ok(match name.as_str() {
        "style.css" => file("text/css; charset=utf-8", include_str!("../dashboard/style.css")),
        "icon.svg" => file("image/svg+xml", include_str!("../dashboard/icon.svg")),
        "api.js" => file(SCRIPT, include_str!("../dashboard/api.js")),
        "attention.js" => file(SCRIPT, include_str!("../dashboard/attention.js")),
        "discrepancies.js" => file(SCRIPT, include_str!("../dashboard/discrepancies.js")),
        "dom.js" => file(SCRIPT, include_str!("../dashboard/dom.js")),
        "entries.js" => file(SCRIPT, include_str!("../dashboard/entries.js")),
        "escrows.js" => file(SCRIPT, include_str!("../dashboard/escrows.js")),
        "health.js" => file(SCRIPT, include_str!("../dashboard/health.js")),
        "history.js" => file(SCRIPT, include_str!("../dashboard/history.js")),
        "locks.js" => file(SCRIPT, include_str!("../dashboard/locks.js")),
        "lookup.js" => file(SCRIPT, include_str!("../dashboard/lookup.js")),
        "main.js" => file(SCRIPT, include_str!("../dashboard/main.js")),
        "paging.js" => file(SCRIPT, include_str!("../dashboard/paging.js")),
        "plot.js" => file(SCRIPT, include_str!("../dashboard/plot.js")),
        "totals.js" => file(SCRIPT, include_str!("../dashboard/totals.js")),
        "view.js" => file(SCRIPT, include_str!("../dashboard/view.js")),
        "webhooks.js" => file(SCRIPT, include_str!("../dashboard/webhooks.js")),
        _ => return Err(not_found().await),
    })
}

pub async fn not_found() -> ApiError {
    ApiError::new(ErrorCode::RouteNotFound, "Route not found")
}

pub async fn wrong_method() -> ApiError {
    ApiError::new(ErrorCode::MethodNotAllowed, "Method not allowed")
}

fn file(content_type: &'static str, text: &'static str) -> Response {
    ([(header::CONTENT_TYPE, content_type), (header::CONTENT_SECURITY_POLICY, POLICY)], text).into_response()
}
