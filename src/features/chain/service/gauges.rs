//! What `/metrics` shows of the follower and of reconciliation.

use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::{ChainService, status::ChainStatus};
use crate::{
    runtime::{Metrics, OptionalGauge},
    service::GaugeSource,
};

pub struct ChainGauges {
    lag_ledgers: OptionalGauge,
    lag_seconds: OptionalGauge,
    open_discrepancies: OptionalGauge,
    shortfalls: OptionalGauge,
    network_changed: OptionalGauge,
    reconciliation_overdue_seconds: OptionalGauge,
}

impl ChainGauges {
    pub fn register(metrics: &Metrics) -> Self {
        Self {
            lag_ledgers: metrics.register(
                "follower_lag_ledgers",
                "Ledgers that were unread at the last page",
            ),
            lag_seconds: metrics.register(
                "follower_lag_seconds",
                "Age of the last ledger that was read, at most",
            ),
            open_discrepancies: metrics.register(
                "open_discrepancies",
                "Differences between the chain and the books",
            ),
            shortfalls: metrics.register(
                "contract_shortfalls",
                "Tokens of which a contract holds less than it owes",
            ),
            network_changed: metrics.register(
                "network_changed",
                "Whether the node is on another chain than the books",
            ),
            reconciliation_overdue_seconds: metrics.register(
                "reconciliation_overdue_seconds",
                "How late the next comparison with the chain is",
            ),
        }
    }

    fn show(&self, status: &ChainStatus, reconcile_interval: Duration) {
        // A follower that has never read anything is as far behind as can be.
        let (ledgers, seconds) = match status.lag {
            Some((ledgers, time)) => (ledgers.into(), time.as_secs_f64()),
            None => (f64::INFINITY, f64::INFINITY),
        };
        set(&self.lag_ledgers, ledgers);
        set(&self.lag_seconds, seconds);
        set(&self.open_discrepancies, status.open_discrepancies as f64);
        set(&self.shortfalls, status.shortfalls as f64);
        set(&self.network_changed, status.has_network_changed.into());

        if let Some(began_at) = status.reconciled_at
            && !reconcile_interval.is_zero()
        {
            let overdue = began_at.elapsed().saturating_sub(reconcile_interval);
            set(&self.reconciliation_overdue_seconds, overdue.as_secs_f64());
        }
    }
}

fn set(gauge: &OptionalGauge, value: f64) {
    gauge.get_or_create(&Vec::new()).set(value);
}

impl GaugeSource for ChainService {
    fn refresh_gauges(&self, deadline: Instant) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            if let Some(prover) = &self.prover
                && let Ok(Some(status)) = self.chain_status(deadline).await
            {
                self.gauges
                    .show(&status, prover.chain.config.reconcile_interval);
            }
        })
    }
}
