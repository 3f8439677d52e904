//! Webhooks: one sender for each receiver, and what operators see of them.

mod courier;
mod handlers;
mod metrics;
mod pace;
mod receiver;
mod removed;
mod sender;
mod store;

use std::sync::Arc;

use futures_util::future::try_join_all;
use tokio::time::Instant;
use url::Url;
use utoipa_axum::{router::OpenApiRouter, routes};

pub use self::store::webhook_indexes;
use self::{
    courier::Courier,
    metrics::WebhookMetrics,
    receiver::{Receiver, receivers},
    sender::Sender,
    store::{ReceiverState, WebhookStore},
};
use super::feed::Feed;
use crate::{
    config::EventsConfig,
    controller::App,
    domain::{AuditEntry, Caller, ErrorCode, Timestamp},
    service::{Admin, Call, Error, Leased, Services, step_deadline},
};

const REPLAY: &str = "replay_webhooks";

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(handlers::list))
        .routes(routes!(handlers::replay))
        .routes(routes!(handlers::dismiss))
}

fn no_such_receiver() -> Error {
    Error::other(
        ErrorCode::ReceiverNotFound,
        "No such webhook receiver is configured",
    )
}

pub struct Webhooks {
    metrics: WebhookMetrics,
    receivers: Vec<Arc<Receiver>>,
    store: WebhookStore,
    admin: Arc<Admin>,
}

pub struct ReceiverStatus {
    pub receiver: Arc<Receiver>,
    pub state: ReceiverState,
    /// Events that have not been tried, and those that wait for a retry.
    pub backlog: i64,
    pub retrying: i64,
    pub oldest_unsent: Option<Timestamp>,
}

impl Webhooks {
    pub async fn start(
        config: &EventsConfig,
        core: &Services,
        feed: &Feed,
    ) -> Result<Self, Box<dyn std::error::Error>> {
        let receivers = receivers(config)?;
        let store = WebhookStore::new(&core.store.runner);
        let metrics = WebhookMetrics::register(&core.metrics);

        for receiver in &receivers {
            // Before the first request, so that a new receiver misses none of this instance's events.
            store
                .receivers
                .register(&receiver.id, &receiver.shown_url(), None, step_deadline())
                .await?;
            let courier = Courier {
                receiver: Arc::clone(receiver),
                store: store.clone(),
                metrics: metrics.clone(),
            };
            let (lease, sender) = (
                format!("webhook {}", receiver.id),
                Sender::new(courier, feed.head()),
            );
            core.workers.spawn(
                "webhook sender",
                Leased::new(core.store.clone(), lease, sender),
            );
        }
        let webhooks = Self {
            metrics,
            receivers,
            store,
            admin: Arc::clone(&core.admin),
        };
        webhooks.warn_of_removed().await;
        Ok(webhooks)
    }

    pub async fn statuses(&self, deadline: Instant) -> Result<Vec<ReceiverStatus>, Error> {
        let mut statuses = Vec::new();
        for receiver in &self.receivers {
            let state = self.store.receivers.get(&receiver.id, deadline).await?;
            let untried = self.store.events.backlog(state.position, deadline).await?;
            let retries = self.store.retries.backlog(&receiver.id, deadline).await?;
            let both = || untried.into_iter().chain(retries);
            statuses.push(ReceiverStatus {
                receiver: Arc::clone(receiver),
                state,
                backlog: both().map(|(count, _)| count).sum(),
                retrying: retries.map_or(0, |(count, _)| count),
                oldest_unsent: both().map(|(_, oldest)| oldest).min(),
            });
        }
        Ok(statuses)
    }

    /// Sends the events since that time again, to one receiver or all. Returns those receivers' URLs.
    pub async fn replay(
        &self,
        call: Call,
        admin: Caller,
        since: Timestamp,
        url: Option<Url>,
    ) -> Result<Vec<String>, Error> {
        let chosen: Vec<&Arc<Receiver>> = self
            .receivers
            .iter()
            .filter(|it| url.as_ref().is_none_or(|url| it.goes_by(url)))
            .collect();
        if chosen.is_empty() {
            return Err(no_such_receiver());
        }
        let position = self.store.events.position_at(since, call.deadline).await?;
        let urls: Vec<String> = chosen.iter().map(|receiver| receiver.shown_url()).collect();
        let detail = Some(format!(
            "Since {}, to {}",
            since.to_rfc3339(),
            urls.join(", ")
        ));
        let entry = AuditEntry {
            detail,
            ..call.entry(REPLAY, admin)
        };
        let ids: Vec<String> = chosen.iter().map(|receiver| receiver.id.clone()).collect();
        let (receivers, deadline) = (self.store.receivers.clone(), call.deadline);
        let rewind = async move {
            try_join_all(
                ids.iter()
                    .map(|id| receivers.rewind(id, position, deadline)),
            )
            .await
        };
        Arc::clone(&self.admin)
            .write_audited(call, entry, rewind, |_, entry| Some(entry))
            .await?;
        Ok(urls)
    }
}
