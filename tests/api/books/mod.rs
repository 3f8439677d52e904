//! Statements, totals, files and closed periods.

mod closes_under_proof;
mod concurrent_closes;
mod cost;
mod exceptions;
mod export;
mod movement_files;
mod open_time;
mod periods;
mod reversals;
mod statements;
mod statements_by_person;
mod totals;

use crate::support::*;

async fn periods(client: &Client, query: &str) -> Value {
    client
        .get(&format!("/api/v1/admin/periods?{query}"))
        .await
        .is(200)
        .body["data"]
        .clone()
}
