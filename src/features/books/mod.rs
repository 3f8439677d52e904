//! Statements of what was held and what moved, their files, and closing a period for good.

mod handlers;
mod rules;
mod service;
mod store;

use std::time::Duration;

use axum::http::Method;
use utoipa_axum::{router::OpenApiRouter, routes};

use self::{
    handlers::{exceptions, export, periods, statements, totals},
    service::{CLOSE_TIMEOUT, STATEMENT_TIMEOUT},
};
pub use self::{service::Bookkeeper, store::book_indexes};
use crate::controller::App;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(export::export))
        .routes(routes!(totals::totals))
        .routes(routes!(statements::statement))
        .routes(routes!(statements::movements))
        .routes(routes!(statements::own_statement))
        .routes(routes!(exceptions::list))
        .routes(routes!(periods::close, periods::list))
        .routes(routes!(periods::read))
        .routes(routes!(periods::movements))
}

/// How much longer than other requests this one may take.
pub fn extra_time(method: &Method, route: &str) -> Option<Duration> {
    match route {
        totals::TOTALS_PATH | statements::PATH | statements::OWN_PATH | exceptions::PATH => {
            Some(STATEMENT_TIMEOUT)
        }
        periods::PATH if method != Method::GET => Some(CLOSE_TIMEOUT),
        _ => None,
    }
}
