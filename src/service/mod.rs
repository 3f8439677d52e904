//! What the service does, without HTTP. `escrow.rs` is the heart of it.

mod admin;
mod admission;
mod audit_queue;
mod auth;
mod call;
mod error;
mod escrow;
mod health;
mod lease;
mod reads;
mod verifier;

use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::task::TaskTracker;

pub use self::{
    admin::{Admin, AuditQuery},
    admission::{Admission, Permit, Purpose, Share, Turn, Turns, step_aside},
    auth::{Access, Identity, Tokens},
    call::{Call, detached, patient_step, step_deadline},
    error::Error,
    escrow::{BadRequest, EscrowService},
    health::{AwaitingGauge, GaugeSource, StoredGauges, start_probe},
    lease::Leased,
    reads::Page,
    verifier::{ContractCall, Verified, Verifier, Written},
};
use self::{audit_queue::AuditQueue, escrow::count_from_zero, health::Health, reads::Reads};
pub use crate::store::Applied;
use crate::{
    config::Config,
    redis::{Cache, Locks, Redis},
    runtime::{Metrics, Workers},
    store::Store,
};

pub struct Services {
    pub access: Arc<Access>,
    pub admission: Arc<Admission>,
    pub escrow_service: Arc<EscrowService>,
    pub reads: Arc<Reads>,
    pub admin: Arc<Admin>,
    pub health: Health,
    pub store: Store,
    pub metrics: Arc<Metrics>,
    pub workers: Workers,
}

impl Services {
    pub async fn start(config: &Config, access: Access, dependencies: Dependencies) -> Self {
        let Dependencies {
            store,
            redis,
            verifier,
            metrics,
            workers,
            ..
        } = &dependencies;

        // Shutdown waits for these: requests, their unlocks and their audit entries.
        let tasks = TaskTracker::new();
        let access = Arc::new(access);
        let admission = Arc::new(Admission::new(config.http.max_in_flight, tasks.clone()));
        let locks = Arc::new(Locks::new(
            redis.clone(),
            config.redis.lock,
            Arc::clone(metrics),
            tasks.clone(),
        ));
        let audit = AuditQueue::start(store.clone(), Arc::clone(metrics), tasks, workers);
        let cache = Cache::new(redis.clone(), config.redis.cache_ttl, Arc::clone(metrics));
        let reads = Arc::new(Reads::new(store.clone(), cache));

        count_from_zero(metrics);
        let escrow_service = Arc::new(EscrowService {
            access: Arc::clone(&access),
            admission: Arc::clone(&admission),
            reads: Arc::clone(&reads),
            store: store.clone(),
            locks: Arc::clone(&locks),
            needs_redis: config.is_production,
            verifier: verifier.clone(),
            audit: audit.clone(),
            metrics: Arc::clone(metrics),
            policy: config.policy,
        });
        let admin = Arc::new(Admin {
            store: store.clone(),
            locks,
            audit,
        });

        Self {
            health: Health::start(&dependencies, Arc::clone(&admission), config).await,
            access,
            admission,
            escrow_service,
            reads,
            admin,
            store: dependencies.store,
            metrics: dependencies.metrics,
            workers: dependencies.workers,
        }
    }
}

/// What the services are built on.
pub struct Dependencies {
    pub store: Store,
    pub redis: Redis,
    /// Only if payments are proved on chain.
    pub verifier: Option<Arc<dyn Verifier>>,
    /// Whether the Stellar node that the verifier asks is up.
    pub chain_is_up: Option<watch::Receiver<bool>>,
    pub metrics: Arc<Metrics>,
    pub workers: Workers,
}
