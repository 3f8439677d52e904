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
use super::{feed::Feed, store::Backlog};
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
            // Registered before the first request, so that a new receiver misses none of this
            // instance's events.
            let url = receiver.shown_url();
            store
                .receivers
                .register(&receiver.id, &url, None, step_deadline())
                .await?;

            let courier = Courier {
                receiver: Arc::clone(receiver),
                store: store.clone(),
                metrics: metrics.clone(),
            };
            let sender = Sender::new(courier, feed.head());
            let lease = format!("webhook {}", receiver.id);
            let worker = Leased::new(core.store.clone(), lease, sender);
            core.workers.spawn("webhook sender", worker);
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
            let unsent = Backlog::total(untried, retries);

            statuses.push(ReceiverStatus {
                receiver: Arc::clone(receiver),
                state,
                backlog: unsent.map_or(0, |backlog| backlog.count),
                retrying: retries.map_or(0, |backlog| backlog.count),
                oldest_unsent: unsent.map(|backlog| backlog.oldest),
            });
        }
        Ok(statuses)
    }

    /// Sends the events since that time again, to one receiver or all. Returns their URLs.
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
            .filter(|receiver| url.as_ref().is_none_or(|url| receiver.is_named_by(url)))
            .collect();
        if chosen.is_empty() {
            return Err(no_such_receiver());
        }

        let deadline = call.deadline;
        let position = self.store.events.position_at(since, deadline).await?;

        let urls: Vec<String> = chosen.iter().map(|receiver| receiver.shown_url()).collect();
        let detail = format!("Since {}, to {}", since.to_rfc3339(), urls.join(", "));
        let entry = AuditEntry {
            detail: Some(detail),
            ..call.entry(REPLAY, admin)
        };

        let ids: Vec<String> = chosen.iter().map(|receiver| receiver.id.clone()).collect();
        let states = self.store.receivers.clone();
        let rewind = async move {
            let rewinds = ids.iter().map(|id| states.rewind(id, position, deadline));
            try_join_all(rewinds).await
        };
        Arc::clone(&self.admin)
            .write_audited(call, entry, rewind, |_, entry| Some(entry))
            .await?;
        Ok(urls)
    }
}
