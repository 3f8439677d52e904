//! What `/metrics` shows of each receiver.

use futures_util::future::BoxFuture;
use prometheus_client::metrics::{counter::Counter, family::Family};
use tokio::time::Instant;

use super::{Webhooks, removed::RemovedReceiver};
use crate::{
    domain::Timestamp,
    runtime::{Metrics, OptionalGauge},
    service::GaugeSource,
};

#[derive(Clone)]
pub struct WebhookMetrics {
    pub attempts: Family<[(&'static str, String); 2], Counter>,
    backlog: OptionalGauge,
    oldest_unsent_seconds: OptionalGauge,
}

impl WebhookMetrics {
    pub fn register(metrics: &Metrics) -> Self {
        Self {
            backlog: metrics.register(
                "webhook_backlog",
                "Events that a receiver has not yet accepted",
            ),
            oldest_unsent_seconds: metrics
                .register("webhook_oldest_unsent_seconds", "Age of the oldest of them"),
            attempts: metrics.register("webhook_attempts", "Attempts to send an event, by result"),
        }
    }

    fn show(&self, receiver: String, backlog: i64, oldest_unsent: Option<Timestamp>) {
        let label = label(receiver);
        let age = oldest_unsent.map(Timestamp::elapsed).unwrap_or_default();
        self.backlog.get_or_create(&label).set(backlog as f64);
        self.oldest_unsent_seconds
            .get_or_create(&label)
            .set(age.as_secs_f64());
    }

    /// Removed receivers share one series, which exists only while they are owed events.
    fn show_removed(&self, removed: &[RemovedReceiver]) {
        let name = "removed".to_owned();
        let oldest_unsent = removed.iter().map(|receiver| receiver.oldest_unsent).min();
        if oldest_unsent.is_some() {
            let backlog = removed.iter().map(|receiver| receiver.backlog).sum();
            self.show(name, backlog, oldest_unsent);
        } else {
            let label = label(name);
            self.backlog.remove(&label);
            self.oldest_unsent_seconds.remove(&label);
        }
    }
}

fn label(receiver: String) -> Vec<(String, String)> {
    vec![("receiver".to_owned(), receiver)]
}

impl GaugeSource for Webhooks {
    fn refresh_gauges(&self, deadline: Instant) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let (statuses, removed) = tokio::join!(self.statuses(deadline), self.removed(deadline));

            for status in statuses.unwrap_or_default() {
                self.metrics.show(
                    status.receiver.number.to_string(),
                    status.backlog,
                    status.oldest_unsent,
                );
            }
            if let Ok(removed) = removed {
                self.metrics.show_removed(&removed);
            }
        })
    }
}
