//! Proving payments on Stellar, and following the contract.

mod assets;
mod backend_settlements;
mod contract_storage;
mod contract_versions;
mod discrepancies;
mod follower;
mod follower_backlog;
mod follower_nodes;
mod funding_proof;
mod node_calls;
mod node_replies;
mod payment_histories;
mod planned_escrows;
mod prepare_limit;
mod prepare_numbers;
mod prepare_records;
mod prepare_terms;
mod prepared_payments;
mod proof_settings;
mod reconciliation;
mod reconciliation_cost;
mod settlement_proof;
mod settling_calls;
mod shortfalls;
mod surpluses;
mod ties;
mod wrong_payees;

use crate::support::{stellar::*, *};

/// A service that proves payments on a node of its own.
async fn proving(settings: app::Settings<'_>) -> (World, Node, App) {
    let (world, node) = (World::new().await, Node::start().await);
    let app = node.app(&world, settings).await;
    (world, node, app)
}

fn executed(node: &Node, name: &str) -> String {
    node.execute(&recorded(name));
    recorded(name).hash
}

/// Escrow 1 after the recording's `release-1`.
fn first_released() -> Booked {
    Booked::released(1).payee("97.5").fee("2.5")
}

async fn books_become(world: &World, expected: &[Booked]) {
    eventually(&format!("the books are {expected:?}"), async || {
        books(world).await == expected
    })
    .await;
}

/// A claim of the first recorded funding, with these words for its asset.
fn usdc_funding(delivery: ObjectId, asset: &str, issuer: Option<&str>) -> Value {
    let mut body = funding_of(&recorded("fund-1"), 1, "100", delivery);
    (body["asset"], body["assetIssuer"]) = (json!(asset), json!(issuer));
    body
}

fn id_of(reply: &Reply) -> String {
    reply.escrow()["_id"].as_str().unwrap().to_owned()
}
