//! What callers and operators see, through the real binary on real servers.

#[path = "../support/mod.rs"]
mod support;

mod audit;
mod backend;
mod backend_data;
mod cache;
mod chain;
mod check;
mod compose;
mod contract_versions;
mod corrections;
mod crashes;
mod docs;
mod exactly_once;
mod examples;
mod feed;
mod follower;
mod follower_troubles;
mod full_proof;
mod fund;
mod group_commit;
mod health;
mod http;
mod isolation;
mod limits;
mod locks;
mod logs;
mod metrics;
mod migrate;
mod permissions;
mod probes;
mod reconciliation;
mod refund;
mod release;
mod reports;
mod resolve;
mod rollouts;
mod secrets;
mod settings;
mod standalone;
mod states;
mod stored_data;
mod traces;
mod truthfulness;
mod webhooks;
