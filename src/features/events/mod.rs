//! Telling other systems about changes: a feed that they read, and webhooks that push it to them.
//!
//! The core stores each event with its change. This feature numbers the events, and hands them out
//! in that order.

mod cursor;
mod feed;
mod handlers;
mod store;
mod view;
pub mod webhooks;

use std::time::Duration;

use utoipa_axum::{router::OpenApiRouter, routes};

pub use self::{feed::Feed, store::feed_indexes, view::render_event};
use crate::controller::App;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(handlers::feed))
}

/// How much longer than other requests this one may take.
pub fn extra_time(route: &str) -> Option<Duration> {
    match route {
        handlers::PATH => Some(handlers::MAX_WAIT),
        _ => None,
    }
}
