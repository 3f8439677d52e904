//! The gauges that features read from MongoDB, and that are therefore the same on every instance.
//! They are read when Prometheus asks, so an instance that nobody watches spends nothing on them.

use std::{sync::Arc, time::Duration};

use futures_util::future::{BoxFuture, join_all};
use tokio::{sync::Mutex, time::Instant};

/// Anyone may ask for the metrics, so they are not read more often than this.
const MAX_AGE: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(1);

pub trait GaugeSource: Send + Sync {
    /// A gauge that cannot be read in time keeps its last value.
    fn refresh_gauges(&self, deadline: Instant) -> BoxFuture<'_, ()>;
}

pub struct StoredGauges {
    sources: Vec<Arc<dyn GaugeSource>>,
    read_at: Mutex<Option<Instant>>,
}

impl StoredGauges {
    pub fn new(sources: Vec<Arc<dyn GaugeSource>>) -> Self {
        Self {
            sources,
            read_at: Mutex::default(),
        }
    }

    pub async fn refresh(&self) {
        let mut read_at = self.read_at.lock().await;
        if read_at.is_some_and(|at| at.elapsed() < MAX_AGE) {
            return;
        }

        let deadline = Instant::now() + TIMEOUT;
        let refreshes = self
            .sources
            .iter()
            .map(|source| source.refresh_gauges(deadline));
        join_all(refreshes).await;

        *read_at = Some(Instant::now());
    }
}
