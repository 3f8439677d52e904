//! How long money has been held for a parcel that was delivered.
//!
//! Finding that out reads every held escrow and its delivery, which can take longer than a scrape
//! may. So a scrape starts the reading, and a later one shows the result if this one cannot.

use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::{
    sync::Mutex,
    time::{Instant, timeout_at},
};

use tracing::warn;

use super::GaugeSource;
use crate::{
    domain::{Delivery, EscrowFilter, Timestamp},
    runtime::{Metrics, OptionalGauge},
    store::{Escrows, driver::StoreError},
};

/// It is also the time that one reading may take, so no two overlap.
const INTERVAL: Duration = Duration::from_secs(60);
const PAGE_SIZE: u16 = 500;

pub struct AwaitingGauge {
    escrows: Escrows,
    oldest_seconds: OptionalGauge,
    started_at: Mutex<Option<Instant>>,
}

impl AwaitingGauge {
    pub fn register(metrics: &Metrics, escrows: Escrows) -> Self {
        Self {
            escrows,
            oldest_seconds: metrics.register(
                "awaiting_release_oldest_seconds",
                "The longest that money has been held for a delivered parcel",
            ),
            started_at: Mutex::default(),
        }
    }
}

impl GaugeSource for AwaitingGauge {
    fn refresh_gauges(&self, deadline: Instant) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let mut started_at = self.started_at.lock().await;
            if started_at.is_some_and(|at| at.elapsed() < INTERVAL) {
                return;
            }
            *started_at = Some(Instant::now());

            let escrows = self.escrows.clone();
            let gauge = self.oldest_seconds.clone();
            let reading = tokio::spawn(async move {
                match longest_wait(&escrows, Instant::now() + INTERVAL).await {
                    Ok(wait) => {
                        gauge.get_or_create(&Vec::new()).set(wait.as_secs_f64());
                    }
                    Err(cause) => warn!(%cause, "The escrows that await release could not be read"),
                }
            });
            timeout_at(deadline, reading).await.ok();
        })
    }
}

async fn longest_wait(escrows: &Escrows, deadline: Instant) -> Result<Duration, StoreError> {
    let filter = EscrowFilter {
        is_awaiting_release: Some(true),
        ..EscrowFilter::default()
    };

    let mut longest = Duration::ZERO;
    let mut cursor = None;
    loop {
        let page = escrows
            .list(filter.clone(), cursor, PAGE_SIZE, deadline)
            .await?;
        let ids = page.escrows.iter().filter_map(|escrow| escrow.delivery);
        let deliveries = escrows.deliveries(ids.collect(), deadline).await?;

        let earliest = deliveries.values().filter_map(Delivery::delivered_at).min();
        longest = longest.max(earliest.map(Timestamp::elapsed).unwrap_or_default());

        cursor = page.next;
        if cursor.is_none() {
            return Ok(longest);
        }
    }
}
