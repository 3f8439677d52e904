//! An admin puts a mistake right, or undoes the last correction. The escrow keeps its old values.

mod handlers;
mod proof;
#[cfg(test)]
pub mod properties;
mod rules;
mod service;

use utoipa_axum::{router::OpenApiRouter, routes};

pub use self::service::Corrections;
use crate::controller::App;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(handlers::correct))
}
