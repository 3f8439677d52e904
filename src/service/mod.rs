//! What the service does, without HTTP. [`Changes`] is the heart of it.

mod access;
mod admin;
mod audit_queue;
mod changes;
mod discrepancies;
mod error;
mod feed;
mod follower;
mod health;
mod in_flight;
mod lease;
mod locking;
mod page;
mod reads;
mod report;
mod reports;
mod verify;
mod webhooks;

use std::sync::Arc;

use tokio::time::Instant;
use tokio_util::task::TaskTracker;

pub use self::{
    access::Access,
    admin::AuditQuery,
    error::Error,
    in_flight::{Permit, Traffic},
    page::Page,
    reports::TOTALS_TIMEOUT,
    webhooks::ReceiverStatus,
};
use self::{
    admin::Admin, audit_queue::AuditQueue, changes::Changes, feed::Feed, health::Health, in_flight::InFlight,
    reads::Reads, reports::Reports, webhooks::Webhooks,
};
use crate::{
    cache::Cache, chain::Chain, config::Config, domain::Caller, lock::Locks, metrics::Metrics, pool::Redis,
    store::Store, webhook, worker::Workers,
};

/// One request: who makes it, and by when it must be done.
pub struct Call {
    /// As the token has it; see [`Access::admit`].
    pub claimed: Caller,
    pub request_id: String,
    pub deadline: Instant,
    pub _permit: Permit,
}

/// The connections that the services are built on.
pub struct Dependencies {
    pub store: Store,
    pub redis: Redis,
    pub chain: Option<Arc<Chain>>,
    pub metrics: Arc<Metrics>,
    pub workers: Workers,
}

pub struct Services {
    pub access: Arc<Access>,
    pub in_flight: Arc<InFlight>,
    pub changes: Arc<Changes>,
    pub reads: Arc<Reads>,
    pub admin: Arc<Admin>,
    pub reports: Reports,
    pub feed: Feed,
    pub webhooks: Webhooks,
    pub health: Health,
    pub metrics: Arc<Metrics>,
}

impl Services {
    pub async fn start(
        config: &Config,
        access: Access,
        dependencies: Dependencies,
    ) -> Result<Self, Box<dyn std::error::Error>> {
        let Dependencies { store, redis, chain, metrics, workers } = &dependencies;
        // Shutdown waits for these: requests, their unlocks and their audit entries.
        let tasks = TaskTracker::new();
        let access = Arc::new(access);
        let in_flight = Arc::new(InFlight::new(config.http.max_in_flight, tasks.clone()));
        let locks =
            Arc::new(Locks::new(redis.clone(), config.redis.lock, Arc::clone(metrics), tasks.clone()));
        let audit = AuditQueue::start(store.clone(), Arc::clone(metrics), tasks, workers);
        let cache = Cache::new(redis.clone(), config.redis.cache_ttl, Arc::clone(metrics));
        let reads = Arc::new(Reads { store: store.clone(), cache });
        report::count_from_zero(metrics);
        let changes = Changes {
            access: Arc::clone(&access),
            reads: Arc::clone(&reads),
            store: store.clone(),
            locks: Arc::clone(&locks),
            chain: chain.clone(),
            audit: audit.clone(),
            metrics: Arc::clone(metrics),
            needs_redis: config.is_production,
            policy: config.policy,
        };
        let changes = Arc::new(changes);
        follower::start(&dependencies, &changes);
        let admin = Arc::new(Admin { reads: Arc::clone(&reads), store: store.clone(), locks, audit });
        let feed = Feed::start(&dependencies, Arc::clone(&in_flight), config.events.retention);
        let contracts = chain.as_ref().map(|chain| chain.config.contracts.clone()).unwrap_or_default();
        Ok(Self {
            reports: Reports::new(store.clone(), Arc::clone(&in_flight), contracts),
            webhooks: Webhooks::start(
                webhook::receivers(&config.events)?,
                &dependencies,
                &feed,
                Arc::clone(&admin),
            )
            .await?,
            health: Health::start(&dependencies, Arc::clone(&in_flight), config).await,
            metrics: Arc::clone(metrics),
            access,
            in_flight,
            changes,
            reads,
            admin,
            feed,
        })
    }
}
