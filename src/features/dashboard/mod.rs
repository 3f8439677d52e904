//! The operators' pages at `/admin`. Their files are in `web/`, and are embedded in the binary.
//!
//! The pages only call the API, so this feature has no service or store of its own.

use axum::{
    Router,
    http::header,
    response::{IntoResponse, Redirect, Response},
    routing::get,
};

use crate::controller::{ApiError, App, Segment, not_found};

/// Trusted Types make any attempt to parse stored text as HTML throw.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    connect-src 'self'; img-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'";

/// Pairs each file's name with its text.
macro_rules! embedded {
    ($($name:literal),+) => { &[$(($name, include_str!(concat!("web/", $name)))),+] };
}

#[rustfmt::skip]
const SCRIPTS: &[(&str, &str)] = embedded![
    "address.js", "api.js", "attempts.js", "attention.js", "books.js", "closing.js", "correct.js",
    "contracts.js", "coverage.js",
    "dialog.js", "discrepancies.js", "escrows.js", "evidence.js", "figures.js", "find.js",
    "health.js", "locks.js", "lookup.js", "main.js", "months.js", "paging.js", "parts.js",
    "plots.js", "reading.js", "record.js", "session.js", "store.js", "vendor.js", "webhooks.js",
    "words.js"
];

pub fn routes() -> Router<App> {
    Router::new()
        .route("/admin", get(dashboard))
        .route("/admin/", get(Redirect::permanent("../admin")))
        .route("/admin/{file}", get(dashboard_file))
}

async fn dashboard() -> Response {
    file("text/html; charset=utf-8", include_str!("web/index.html"))
}

async fn dashboard_file(Segment(name): Segment) -> Result<Response, ApiError> {
    Ok(match name.as_str() {
        "style.css" => file("text/css; charset=utf-8", include_str!("web/style.css")),
        "icon.svg" => file("image/svg+xml", include_str!("web/icon.svg")),
        name => match SCRIPTS.iter().find(|(known, _)| *known == name) {
            Some((_, text)) => file("text/javascript; charset=utf-8", text),
            None => return Err(not_found().await),
        },
    })
}

fn file(content_type: &'static str, text: &'static str) -> Response {
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
    ];
    (headers, text).into_response()
}
