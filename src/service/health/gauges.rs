//! The gauges that come from MongoDB, and so are the same on every instance. They are read when
//! Prometheus asks, so an instance that nobody watches spends nothing on them.

use std::time::Duration;

use tokio::{sync::Mutex, time::Instant};

use crate::service::{chain::ChainStatus, events::Webhooks, reads::Reports};
use crate::{domain::Timestamp, runtime::Metrics};

/// Anyone may ask for the metrics, so they are not read more often than this.
const MAX_AGE: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(1);

pub struct StoredGauges {
    reconcile_interval: Duration,
    read_at: Mutex<Option<Instant>>,
}

impl StoredGauges {
    pub fn new(reconcile_interval: Duration) -> Self {
        Self { reconcile_interval, read_at: Mutex::default() }
    }

    /// A gauge that cannot be read in time keeps its last value.
    pub async fn refresh(&self, metrics: &Metrics, reports: &Reports, webhooks: &Webhooks) {
        let mut read_at = self.read_at.lock().await;
        if read_at.is_some_and(|at| at.elapsed() < MAX_AGE) {
            return;
        }
        let deadline = Instant::now() + TIMEOUT;
        let (chain, receivers, removed) = tokio::join!(
            reports.chain_status(deadline),
            webhooks.statuses(deadline),
            webhooks.removed(deadline)
        );
        *read_at = Some(Instant::now());

        if let Ok(Some(ChainStatus {
            lag,
            open_discrepancies,
            shortfalls,
            has_network_changed,
            reconciled_at,
        })) = chain
        {
            // A follower that has never read anything is as far behind as can be.
            let (ledgers, seconds) = lag.map_or((f64::INFINITY, f64::INFINITY), |(ledgers, time)| {
                (ledgers.into(), time.as_secs_f64())
            });
            metrics.follower_lag_ledgers.get_or_create(&Vec::new()).set(ledgers);
            metrics.follower_lag_seconds.get_or_create(&Vec::new()).set(seconds);
            metrics.open_discrepancies.get_or_create(&Vec::new()).set(open_discrepancies as f64);
            metrics.contract_shortfalls.get_or_create(&Vec::new()).set(shortfalls as f64);
            metrics.network_changed.get_or_create(&Vec::new()).set(has_network_changed.into());
            if let Some(at) = reconciled_at.filter(|_| !self.reconcile_interval.is_zero()) {
                let overdue = at.elapsed().saturating_sub(self.reconcile_interval);
                metrics.reconciliation_overdue_seconds.get_or_create(&Vec::new()).set(overdue.as_secs_f64());
            }
        }
        if let Ok(removed) = removed {
            let label = vec![("receiver".to_owned(), "removed".to_owned())];
            metrics.webhook_backlog.remove(&label);
            metrics.webhook_oldest_unsent_seconds.remove(&label);
            if let Some(oldest) = removed.iter().map(|it| it.oldest_unsent).min() {
                metrics
                    .webhook_backlog
                    .get_or_create(&label)
                    .set(removed.iter().map(|it| it.backlog as f64).sum());
                metrics
                    .webhook_oldest_unsent_seconds
                    .get_or_create(&label)
                    .set(oldest.elapsed().as_secs_f64());
            }
        }
        for status in receivers.unwrap_or_default() {
            let label = vec![("receiver".to_owned(), status.receiver.number.to_string())];
            metrics.webhook_backlog.get_or_create(&label).set(status.backlog as f64);
            let age = status.oldest_unsent.map(Timestamp::elapsed).unwrap_or_default();
            metrics.webhook_oldest_unsent_seconds.get_or_create(&label).set(age.as_secs_f64());
        }
    }
}
