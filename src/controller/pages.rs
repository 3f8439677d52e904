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

macro_rules! embedded {
    ($($name:literal),+) => { &[$(($name, include_str!(concat!("../dashboard/", $name)))),+] };
}
#[rustfmt::skip]
const SCRIPTS: &[(&str, &str)] = embedded![
    "address.js", "api.js", "attempts.js", "attention.js", "books.js", "closing.js", "correct.js",
    "dialog.js", "discrepancies.js", "escrows.js", "evidence.js", "figures.js", "find.js", "health.js",
    "locks.js", "lookup.js", "main.js", "months.js", "paging.js", "parts.js", "plots.js", "reading.js",
    "record.js", "session.js", "store.js", "vendor.js", "webhooks.js", "words.js"
];

pub async fn dashboard() -> Response {
    file("text/html; charset=utf-8", include_str!("../dashboard/index.html"))
}

pub async fn dashboard_file(Segment(name): Segment) -> Result<Response, ApiError> {
    Ok(match name.as_str() {
        "style.css" => file("text/css; charset=utf-8", include_str!("../dashboard/style.css")),
        "icon.svg" => file("image/svg+xml", include_str!("../dashboard/icon.svg")),
        name => match SCRIPTS.iter().find(|(known, _)| *known == name) {
            Some((_, text)) => file("text/javascript; charset=utf-8", text),
            None => return Err(not_found().await),
        },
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
