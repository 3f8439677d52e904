//! What the service does, without HTTP. `change` is the heart of it.

mod access;
mod admin;
mod change;
mod error;
mod gate;
mod health;
mod read;
mod report;
mod trail;
mod verify;

use std::sync::Arc;

use tokio::time::Instant;
use tokio_util::task::TaskTracker;

pub use self::{
    access::Access,
    admin::{AuditPage, AuditQuery},
    error::Error,
    gate::{Lane, Pass},
};
use self::{gate::Gate, health::Probes, trail::Trail};
use crate::{
    cache::Cache,
    chain::Chain,
    config::Config,
    domain::{Caller, Policy},
    lock::Locks,
    metrics::Metrics,
    pool::Redis,
    store::Store,
};

/// One request: who makes it, and by when it must be done.
pub struct Call {
    /// As the token has it; see [`Access::admit`].
    pub claimed: Caller,
    pub request_id: String,
    pub deadline: Instant,
    pub _pass: Pass,
}

pub struct Service {
    pub access: Access,
    pub gate: Gate,
    pub metrics: Arc<Metrics>,
    store: Store,
    redis: Redis,
    locks: Locks,
    cache: Cache,
    chain: Option<Arc<Chain>>,
    trail: Trail,
    probes: Probes,
    /// Development releases on the database's guard alone while Redis is away.
    needs_redis: bool,
    policy: Policy,
}

impl Service {
    pub async fn start(
        config: &Config,
        access: Access,
        store: Store,
        redis: Redis,
        chain: Option<Chain>,
        metrics: Arc<Metrics>,
    ) -> Self {
        let tasks = TaskTracker::new();
        let chain = chain.map(Arc::new);
        redis.keep_probing();
        report::count_from_zero(&metrics);
        Self {
            access,
            gate: Gate::new(config.http.max_in_flight, tasks.clone()),
            locks: Locks::new(redis.clone(), config.redis.lock, Arc::clone(&metrics), tasks.clone()),
            cache: Cache::new(redis.clone(), config.redis.cache_ttl, Arc::clone(&metrics)),
            trail: Trail::start(store.clone(), Arc::clone(&metrics), tasks),
            probes: Probes::start(store.clone(), chain.clone()).await,
            needs_redis: config.is_production,
            policy: config.policy,
            metrics,
            store,
            redis,
            chain,
        }
    }
}
