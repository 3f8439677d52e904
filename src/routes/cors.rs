//! Which pages on other origins may call the API.

use std::time::Duration;

use axum::http::{Method, header};
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use super::context::REQUEST_ID;
use crate::controller::escrow::REPLAYED;

const PREFLIGHT_MAX_AGE: Duration = Duration::from_secs(600);

pub fn layer(origins: &[String]) -> Option<CorsLayer> {
    if origins.is_empty() {
        return None;
    }

    let layer = CorsLayer::new()
        .allow_methods([Method::GET, Method::POST, Method::DELETE])
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers([
            header::CONTENT_DISPOSITION,
            header::RETRY_AFTER,
            REPLAYED,
            REQUEST_ID,
        ])
        .max_age(PREFLIGHT_MAX_AGE);

    if origins.iter().any(|origin| origin == "*") {
        Some(layer.allow_origin(AllowOrigin::any()))
    } else {
        // Cookies mean nothing here, but a front end that always sends them must not be blocked.
        let listed = AllowOrigin::list(origins.iter().filter_map(|origin| origin.parse().ok()));
        Some(layer.allow_origin(listed).allow_credentials(true))
    }
}
