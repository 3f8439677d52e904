//! Whether a release could succeed now. Probes run in the background, so asking never waits.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tracing::{info, warn};

use super::Service;
use crate::{chain::Chain, domain::ErrorCode, pool::RedisState, store::Store};

const MONGODB_PROBE_INTERVAL: Duration = Duration::from_millis(200);
const MONGODB_WRITE_PROBE_INTERVAL: Duration = Duration::from_millis(500);
/// Public nodes ration their requests.
const CHAIN_PROBE_INTERVAL: Duration = Duration::from_secs(3);

pub struct Health {
    /// What would stop a release now.
    pub obstacle: Option<ErrorCode>,
    pub uptime: Duration,
    pub mongodb_is_up: bool,
    pub redis: RedisState,
    pub redis_nodes: Vec<(String, RedisState)>,
    pub chain_is_up: Option<bool>,
}

pub struct Probes {
    started: Instant,
    mongodb: watch::Receiver<bool>,
    mongodb_writes: watch::Receiver<bool>,
    chain: Option<watch::Receiver<bool>>,
}

impl Probes {
    pub async fn start(store: Store, chain: Option<Arc<Chain>>) -> Self {
        let writer = store.clone();
        let mongodb_writes = monitor("Writing to MongoDB", MONGODB_WRITE_PROBE_INTERVAL, move || {
            let store = writer.clone();
            async move { store.probe_writes().await }
        });
        let mongodb = monitor("MongoDB", MONGODB_PROBE_INTERVAL, move || {
            let store = store.clone();
            async move { store.probe().await }
        });
        let chain = match chain {
            None => None,
            Some(chain) => {
                let probe = move || {
                    let chain = Arc::clone(&chain);
                    async move { chain.probe().await }
                };
                Some(monitor("Stellar RPC", CHAIN_PROBE_INTERVAL, probe).await)
            }
        };
        Self { started: Instant::now(), mongodb: mongodb.await, mongodb_writes: mongodb_writes.await, chain }
    }
}

/// Returns after the first probe, and goes on probing. Only changes are logged.
async fn monitor<F, E>(
    name: &'static str,
    interval: Duration,
    probe: impl Fn() -> F + Send + 'static,
) -> watch::Receiver<bool>
where
    F: Future<Output = Result<(), E>> + Send,
    E: ToString,
{
    let (sender, mut is_up) = watch::channel(true);
    tokio::spawn(async move {
        loop {
            let failure = probe().await.err().map(|error| error.to_string());
            match (sender.send_replace(failure.is_none()), failure) {
                (true, Some(cause)) => warn!(cause, "{name} is unavailable"),
                (false, None) => info!("{name} is back"),
                _ => {}
            }
            sleep(interval).await;
        }
    });
    is_up.changed().await.ok();
    is_up
}

impl Service {
    pub fn health(&self) -> Health {
        let is_draining = self.gate.is_closed();
        let shown =
            |state| if is_draining && state == RedisState::Ready { RedisState::Disconnecting } else { state };
        let redis = shown(self.redis.state());
        let mongodb_is_up = *self.probes.mongodb.borrow() && *self.probes.mongodb_writes.borrow();
        let chain_is_up = self.probes.chain.as_ref().map(|is_up| *is_up.borrow());
        let obstacles = [
            (is_draining, ErrorCode::Overloaded),
            (!mongodb_is_up, ErrorCode::DatabaseUnavailable),
            (self.needs_redis && redis != RedisState::Ready, ErrorCode::LockUnavailable),
            (chain_is_up == Some(false), ErrorCode::ChainUnavailable),
        ];
        Health {
            obstacle: obstacles.into_iter().find_map(|(applies, code)| applies.then_some(code)),
            uptime: self.probes.started.elapsed(),
            mongodb_is_up,
            redis,
            redis_nodes: self
                .redis
                .nodes()
                .iter()
                .map(|node| (node.name().to_owned(), shown(node.state())))
                .collect(),
            chain_is_up,
        }
    }

    /// Brings the gauges up to date, and renders every metric.
    pub fn scrape(&self) -> Result<String, std::fmt::Error> {
        let (health, metrics) = (self.health(), &self.metrics);
        let redis_is_up = Some(health.redis == RedisState::Ready);
        for (name, is_up) in
            [("mongodb", Some(health.mongodb_is_up)), ("redis", redis_is_up), ("stellar", health.chain_is_up)]
        {
            if let Some(is_up) = is_up {
                metrics.dependency_up.get_or_create(&[("dependency", name)]).set(is_up.into());
            }
        }
        for (position, node) in self.redis.nodes().iter().enumerate() {
            let label = [("node", position)];
            metrics.redis_breaker_open.get_or_create(&label).set((node.state() != RedisState::Ready).into());
            metrics.redis_connections.get_or_create(&label).set(node.pooled_connections().into());
        }
        metrics.requests_in_flight.set(i64::try_from(self.gate.in_flight()).unwrap_or(i64::MAX));
        metrics.render()
    }
}
