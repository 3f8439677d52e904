//! Proof that the money moved, in a Stellar contract. It is on when a node and a contract are configured.
//!
//! The prover checks a reported payment before its lock is taken. The follower records the payments that
//! nobody reported, and reconciliation compares the books with what the contracts store.

mod check;
mod handlers;
mod rules;
mod service;
mod stellar;
mod store;

use utoipa_axum::{router::OpenApiRouter, routes};

pub use self::{
    check::{ChainReport, chain_lines},
    service::{ChainService, Prover, events_in, probe_node},
    stellar::{Answers, Chain},
    store::{
        chain_indexes, convert_old_discrepancies, count_old_discrepancies, count_old_reports,
        move_old_reports, retire,
    },
};
use crate::controller::App;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(handlers::prepare::prepare))
        .routes(routes!(handlers::discrepancies::list))
        .routes(routes!(handlers::discrepancies::acknowledge))
        .routes(routes!(handlers::records::chain_record))
        .routes(routes!(handlers::status::status))
}
