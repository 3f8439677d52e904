//! Events that were never sent to a receiver whose URL has since been changed or removed.
//! They are reported until an operator dismisses them.

use std::sync::Arc;

use tokio::time::Instant;
use tracing::warn;

use super::{Webhooks, no_such_receiver, store::FormerReceiver};
use crate::{
    domain::{AuditEntry, Caller, Timestamp},
    features::events::store::Backlog,
    service::{Call, Error, step_deadline},
};

const DISMISS: &str = "dismiss_webhooks";

pub struct RemovedReceiver {
    pub id: String,
    pub url: Option<String>,
    pub backlog: i64,
    pub oldest_unsent: Timestamp,
}

impl Webhooks {
    /// Returns the removed receivers that are still owed events.
    pub async fn removed(&self, deadline: Instant) -> Result<Vec<RemovedReceiver>, Error> {
        let configured = self
            .receivers
            .iter()
            .map(|receiver| receiver.id.as_str())
            .collect();
        let former_receivers = self.store.receivers.others(configured, deadline).await?;

        let mut removed = Vec::new();
        for former in former_receivers {
            let untried = self.untried_events(&former, deadline).await?;
            let retries = self.store.retries.backlog(&former.id, deadline).await?;

            if let Some(owed) = Backlog::total(untried, retries) {
                removed.push(RemovedReceiver {
                    id: former.id,
                    url: former.url,
                    backlog: owed.count,
                    oldest_unsent: owed.oldest,
                });
            }
        }
        Ok(removed)
    }

    /// The events after its position, without those that came after its removal.
    async fn untried_events(
        &self,
        former: &FormerReceiver,
        deadline: Instant,
    ) -> Result<Option<Backlog>, Error> {
        let events = &self.store.events;
        let untried = events.backlog(former.position, deadline).await?;

        let Some(served_until) = former.served_until else {
            return Ok(untried);
        };
        let Some(end) = events.position_at(served_until, deadline).await? else {
            return Ok(untried);
        };
        let later = events.backlog(end, deadline).await?;
        let later_count = later.map_or(0, |backlog| backlog.count);

        match untried {
            Some(untried) if untried.count > later_count => Ok(Some(Backlog {
                count: untried.count - later_count,
                oldest: untried.oldest,
            })),
            _ => Ok(None),
        }
    }

    pub(super) async fn warn_of_removed(&self) {
        for receiver in self.removed(step_deadline()).await.unwrap_or_default() {
            let since = receiver.oldest_unsent.to_rfc3339();
            warn!(
                id = receiver.id,
                unsent = receiver.backlog,
                since,
                "A receiver that is no longer in WEBHOOK_URL has unsent events; \
                 replay them to its new URL, and dismiss it"
            );
        }
    }

    /// Gives up a removed receiver's unsent events, and audits that.
    pub async fn dismiss(
        &self,
        call: Call,
        admin: Caller,
        id: &str,
    ) -> Result<RemovedReceiver, Error> {
        let deadline = call.deadline;
        let all = self.removed(deadline).await?;
        let Some(removed) = all.into_iter().find(|receiver| receiver.id == id) else {
            return Err(no_such_receiver());
        };

        let since = removed.oldest_unsent.to_rfc3339();
        let url = removed.url.as_deref().unwrap_or(id);
        let detail = format!("{} unsent events since {since}, to {url}", removed.backlog);
        let entry = AuditEntry {
            detail: Some(detail),
            ..call.entry(DISMISS, admin)
        };

        let states = self.store.receivers.clone();
        let id = id.to_owned();
        let forget = async move { states.forget(&id, deadline).await };
        Arc::clone(&self.admin)
            .write_audited(call, entry, forget, |(), entry| Some(entry))
            .await?;
        Ok(removed)
    }
}
