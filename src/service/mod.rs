//! What the service does, without HTTP. [`Changes`] is the heart of it.

mod admin;
mod auth;
mod books;
mod call;
mod chain;
mod changes;
mod dependencies;
mod error;
mod events;
mod health;
mod in_flight;
mod lease;
mod matching;
mod reads;
mod step;

use std::sync::Arc;

use tokio_util::task::TaskTracker;

use self::{
    admin::Admin,
    books::Bookkeeper,
    chain::{follow, reconcile},
    changes::{AuditQueue, Changes, Locker, Prover, count_from_zero},
    events::{Feed, Webhooks, receivers},
    health::{Health, StoredGauges},
    in_flight::InFlight,
    reads::{Reads, Reports},
};
pub use self::{
    admin::AuditQuery,
    auth::{Access, Identity, Tokens},
    books::{CLOSE_TIMEOUT, Close, Closed, GroupCursor, GroupPage, Grouping, RowPage, STATEMENT_TIMEOUT},
    call::Call,
    chain::reconcile::{Comparison, PAGE_SIZE},
    changes::{BadRequest, Submitted},
    dependencies::Dependencies,
    error::Error,
    events::{ReceiverStatus, RemovedReceiver},
    in_flight::Lane,
    matching::{Ties, unread_fundings},
    reads::Page,
};
use crate::{
    config::Config,
    redis::{Cache, Locks},
    runtime::Metrics,
};

pub struct Services {
    pub access: Arc<Access>,
    pub in_flight: Arc<InFlight>,
    pub changes: Arc<Changes>,
    pub reads: Arc<Reads>,
    pub admin: Arc<Admin>,
    pub reports: Arc<Reports>,
    pub books: Bookkeeper,
    pub feed: Feed,
    pub webhooks: Webhooks,
    pub health: Health,
    gauges: StoredGauges,
    pub metrics: Arc<Metrics>,
}

impl Services {
    pub async fn render_metrics(&self) -> Result<String, std::fmt::Error> {
        self.gauges.refresh(&self.metrics, &self.reports, &self.webhooks).await;
        self.health.scrape()
    }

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
        count_from_zero(metrics);
        let changes = Changes {
            access: Arc::clone(&access),
            in_flight: Arc::clone(&in_flight),
            reads: Arc::clone(&reads),
            store: store.clone(),
            locker: Locker {
                locks: Arc::clone(&locks),
                store: store.clone(),
                metrics: Arc::clone(metrics),
                needs_redis: config.is_production,
            },
            prover: chain.clone().map(|chain| Prover { chain, store: store.clone() }),
            audit: audit.clone(),
            metrics: Arc::clone(metrics),
            policy: config.policy,
        };
        let changes = Arc::new(changes);
        follow::start(&dependencies, &changes);
        reconcile::start(&dependencies);
        let admin = Arc::new(Admin {
            reads: Arc::clone(&reads),
            store: store.clone(),
            chain: chain.clone(),
            locks,
            audit,
        });
        let feed = Feed::start(&dependencies, Arc::clone(&in_flight), config.events.retention);
        let contracts = chain.as_ref().map(|chain| chain.config.contracts.clone()).unwrap_or_default();
        let reports = Arc::new(Reports::new(store.clone(), Arc::clone(&in_flight), contracts));
        Ok(Self {
            books: Bookkeeper {
                store: store.clone(),
                reports: Arc::clone(&reports),
                closing: Arc::default(),
            },
            reports,
            webhooks: Webhooks::start(receivers(&config.events)?, &dependencies, &feed, Arc::clone(&admin))
                .await?,
            health: Health::start(&dependencies, Arc::clone(&in_flight), config).await,
            gauges: StoredGauges::new(
                chain.as_ref().map(|it| it.config.reconcile_interval).unwrap_or_default(),
            ),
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
