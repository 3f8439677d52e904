//! What `/metrics` reports. Every label comes from a fixed set; none holds an id or a raw path.

use std::sync::{Mutex, MutexGuard, PoisonError, atomic::AtomicU64};

use prometheus_client::{
    encoding::text,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

type Labels<const N: usize> = [(&'static str, &'static str); N];
/// Absent until it is first set, so an optional part shows nothing while it is off.
pub type OptionalGauge = Family<Vec<(String, String)>, Gauge<f64, AtomicU64>>;
type Histograms<L> = Family<L, Histogram, fn() -> Histogram>;

pub struct Metrics {
    registry: Mutex<Registry>,
    pub request_seconds: Histograms<[(&'static str, String); 2]>,
    pub lock_wait_seconds: Histogram,
    pub lock_hold_seconds: Histogram,
    pub commit_seconds: Histogram,
    pub batch_size: Histogram,
    pub operations: Family<Labels<2>, Counter>,
    pub lock_failures: Family<Labels<1>, Counter>,
    pub cache_reads: Family<Labels<1>, Counter>,
    pub audit_dropped: Counter,
    pub hang_ups: Counter,
    pub worker_last_success: Family<Labels<1>, Gauge>,
    pub requests_in_flight: Gauge,
    pub in_flight_limit: Gauge,
    pub dependency_up: Family<Labels<1>, Gauge>,
    pub redis_breaker_open: Family<[(&'static str, usize); 1], Gauge>,
    pub redis_connections: Family<[(&'static str, usize); 1], Gauge>,
    pub mongodb_connections: Family<Labels<1>, Gauge>,
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("escrow");
        let by_route = Family::new_with_constructor(seconds as fn() -> Histogram);
        let sizes = Histogram::new(exponential_buckets(1.0, 2.0, 9));
        Self {
            request_seconds: add(
                &mut registry,
                "request_seconds",
                "Time to answer, by route and status",
                by_route,
            ),
            lock_wait_seconds: add(
                &mut registry,
                "lock_wait_seconds",
                "Time spent getting a lock",
                seconds(),
            ),
            lock_hold_seconds: add(
                &mut registry,
                "lock_hold_seconds",
                "Time a lock was held",
                seconds(),
            ),
            commit_seconds: add(
                &mut registry,
                "commit_seconds",
                "Time to make a write durable",
                seconds(),
            ),
            batch_size: add(
                &mut registry,
                "batch_size",
                "Commands that shared one commit",
                sizes,
            ),
            operations: add_default(
                &mut registry,
                "operations",
                "Attempts to change an escrow, by outcome",
            ),
            lock_failures: add_default(
                &mut registry,
                "lock_failures",
                "Locks not taken, kept or freed, by cause",
            ),
            cache_reads: add_default(&mut registry, "cache_reads", "Cache look-ups, by result"),
            audit_dropped: add_default(
                &mut registry,
                "audit_dropped",
                "Audit entries of refusals and replays not stored",
            ),
            hang_ups: add_default(
                &mut registry,
                "hang_ups",
                "Requests whose client left before the reply",
            ),
            worker_last_success: add_default(
                &mut registry,
                "worker_last_success_timestamp_seconds",
                "When background work last finished a round",
            ),
            requests_in_flight: add_default(
                &mut registry,
                "requests_in_flight",
                "Escrow requests being served",
            ),
            in_flight_limit: add_default(
                &mut registry,
                "in_flight_limit",
                "Escrow requests that may be served at once",
            ),
            dependency_up: add_default(
                &mut registry,
                "dependency_up",
                "Whether the last probe succeeded",
            ),
            redis_breaker_open: add_default(
                &mut registry,
                "redis_breaker_open",
                "Whether a Redis node is cut off",
            ),
            redis_connections: add_default(
                &mut registry,
                "redis_connections",
                "Connections in a Redis node's pool",
            ),
            mongodb_connections: add_default(
                &mut registry,
                "mongodb_connections",
                "Connections in the MongoDB pool, by state",
            ),
            registry: Mutex::new(registry),
        }
    }

    /// Adds a metric of a feature's own.
    pub fn register<M: Metric + Clone + Default>(&self, name: &str, help: &str) -> M {
        add_default(&mut self.registry(), name, help)
    }

    fn registry(&self) -> MutexGuard<'_, Registry> {
        self.registry.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn render(&self) -> Result<String, std::fmt::Error> {
        let mut page = String::new();
        text::encode(&mut page, &self.registry())?;
        Ok(page)
    }
}

/// Half a millisecond to 16 seconds.
fn seconds() -> Histogram {
    Histogram::new(exponential_buckets(0.0005, 2.0, 16))
}

fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

fn add_default<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    add(registry, name, help, M::default())
}
