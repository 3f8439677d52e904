//! Whether a release could succeed now. Probes run in the background, so asking never waits.

mod awaiting;
mod gauges;

use std::{sync::Arc, time::Duration};

use tokio::{sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

pub use self::{
    awaiting::AwaitingGauge,
    gauges::{GaugeSource, StoredGauges},
};
use super::{Dependencies, admission::Admission};
use crate::{
    config::Config,
    domain::ErrorCode,
    redis::{Redis, RedisState},
    runtime::{Metrics, ProbeSchedule, Workers},
};

const MONGODB_PROBE_INTERVAL: Duration = Duration::from_millis(300);
const MONGODB_WRITE_PROBE_INTERVAL: Duration = Duration::from_secs(1);

pub struct HealthStatus {
    /// What would stop a release now.
    pub failure: Option<ErrorCode>,
    pub uptime: Duration,
    pub mongodb_is_up: bool,
    pub redis: RedisState,
    pub redis_nodes: Vec<(String, RedisState)>,
    pub chain_is_up: Option<bool>,
}

pub struct Health {
    /// Cancelled by the signal to stop. Requests are still served until the drain.
    pub leaving: CancellationToken,
    started: Instant,
    mongodb: watch::Receiver<bool>,
    mongodb_writes: watch::Receiver<bool>,
    chain: Option<watch::Receiver<bool>>,
    redis: Redis,
    needs_redis: bool,
    admission: Arc<Admission>,
    metrics: Arc<Metrics>,
}

/// Returns after the first check of `dependency`, and goes on checking.
pub async fn start_probe<D, Check, E>(
    workers: &Workers,
    (name, subject): (&'static str, &'static str),
    schedule: ProbeSchedule,
    dependency: &D,
    check: fn(D) -> Check,
) -> watch::Receiver<bool>
where
    D: Clone + Send + 'static,
    Check: Future<Output = Result<(), E>> + Send + 'static,
    E: ToString + 'static,
{
    let (is_up, mut receiver) = watch::channel(true);
    let dependency = dependency.clone();

    schedule.start(name, workers, move || {
        let check = check(dependency.clone());
        let is_up = is_up.clone();
        async move {
            let failure = check.await.err().map(|error| error.to_string());
            let was_up = is_up.send_replace(failure.is_none());
            match &failure {
                Some(cause) if was_up => warn!(cause, "{subject} is unavailable"),
                None if !was_up => info!("{subject} is back"),
                _ => {}
            }
            failure.is_none()
        }
    });

    receiver.changed().await.ok();
    receiver
}

impl Health {
    pub async fn start(
        dependencies: &Dependencies,
        admission: Arc<Admission>,
        config: &Config,
    ) -> Self {
        let Dependencies {
            store,
            redis,
            chain_is_up,
            metrics,
            workers,
            ..
        } = dependencies;

        redis.start_probes(workers);

        let idle = config.probe_interval;
        let read_probe = start_probe(
            workers,
            ("MongoDB read probe", "MongoDB"),
            ProbeSchedule::new(&store.traffic, MONGODB_PROBE_INTERVAL, idle).satisfied_by_reads(),
            store,
            |store| async move { store.probes.read().await },
        );
        let write_probe = start_probe(
            workers,
            ("MongoDB write probe", "Writing to MongoDB"),
            ProbeSchedule::new(&store.traffic, MONGODB_WRITE_PROBE_INTERVAL, idle),
            store,
            |store| async move { store.probes.write().await },
        );
        let (mongodb, mongodb_writes) = tokio::join!(read_probe, write_probe);

        Self {
            leaving: CancellationToken::new(),
            started: Instant::now(),
            mongodb,
            mongodb_writes,
            chain: chain_is_up.clone(),
            redis: redis.clone(),
            needs_redis: config.is_production,
            admission,
            metrics: Arc::clone(metrics),
        }
    }

    /// Why a load balancer should send its requests elsewhere. Without Redis or Stellar, reads and
    /// replays still work, and no other instance would do better.
    pub fn why_not_ready(&self) -> Option<ErrorCode> {
        if self.leaving.is_cancelled() {
            Some(ErrorCode::Overloaded)
        } else if !*self.mongodb.borrow() {
            Some(ErrorCode::DatabaseUnavailable)
        } else {
            None
        }
    }

    pub fn status(&self) -> HealthStatus {
        let is_draining = self.leaving.is_cancelled();
        let shown = |state| {
            if is_draining && state == RedisState::Ready {
                RedisState::Disconnecting
            } else {
                state
            }
        };

        let redis = shown(self.redis.state());
        let redis_nodes = self
            .redis
            .nodes()
            .iter()
            .map(|node| (node.name().to_owned(), shown(node.state())))
            .collect();
        let mongodb_is_up = *self.mongodb.borrow() && *self.mongodb_writes.borrow();
        let chain_is_up = self.chain.as_ref().map(|is_up| *is_up.borrow());

        let failure = if is_draining {
            Some(ErrorCode::Overloaded)
        } else if !mongodb_is_up {
            Some(ErrorCode::DatabaseUnavailable)
        } else if self.needs_redis && redis != RedisState::Ready {
            Some(ErrorCode::LockUnavailable)
        } else if chain_is_up == Some(false) {
            Some(ErrorCode::ChainUnavailable)
        } else {
            None
        };

        HealthStatus {
            failure,
            uptime: self.started.elapsed(),
            mongodb_is_up,
            redis,
            redis_nodes,
            chain_is_up,
        }
    }

    /// Brings the gauges up to date, and renders every metric.
    pub fn scrape(&self) -> Result<String, std::fmt::Error> {
        let metrics = &self.metrics;

        let health = self.status();
        self.set_dependency_up("mongodb", health.mongodb_is_up);
        self.set_dependency_up("redis", health.redis == RedisState::Ready);
        if let Some(is_up) = health.chain_is_up {
            self.set_dependency_up("stellar", is_up);
        }

        for (position, node) in self.redis.nodes().iter().enumerate() {
            let label = [("node", position)];
            let is_open = node.state() != RedisState::Ready;
            metrics
                .redis_breaker_open
                .get_or_create(&label)
                .set(is_open.into());
            metrics
                .redis_connections
                .get_or_create(&label)
                .set(node.pooled_connections().into());
        }

        let slots = &self.admission.slots;
        let as_gauge = |count: usize| i64::try_from(count).unwrap_or(i64::MAX);
        metrics.requests_in_flight.set(as_gauge(slots.taken()));
        metrics.in_flight_limit.set(as_gauge(slots.limit()));

        metrics.render()
    }

    fn set_dependency_up(&self, name: &'static str, is_up: bool) {
        let label = [("dependency", name)];
        self.metrics
            .dependency_up
            .get_or_create(&label)
            .set(is_up.into());
    }
}
