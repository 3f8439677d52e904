//! Events that were never sent to a receiver whose URL has since been changed or removed. They stay in
//! sight until an operator has decided.

use std::sync::Arc;

use tokio::time::Instant;
use tracing::warn;

use super::{Webhooks, no_such_receiver, store::WebhookStore};
use crate::{
    domain::{AuditEntry, Caller, Timestamp},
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
        let (
            WebhookStore {
                receivers,
                events,
                retries,
                ..
            },
            mut removed,
        ) = (&self.store, Vec::new());
        for former in receivers
            .others(
                self.receivers.iter().map(|it| it.id.as_str()).collect(),
                deadline,
            )
            .await?
        {
            let mut untried = events.backlog(former.position, deadline).await?;
            if let Some(until) = former.served_until
                && let Some(end) = events.position_at(until, deadline).await?
            {
                let later = events
                    .backlog(end, deadline)
                    .await?
                    .map_or(0, |(count, _)| count);
                untried = untried
                    .map(|(count, oldest)| (count - later, oldest))
                    .filter(|(count, _)| *count > 0);
            }
            let owed: Vec<(i64, Timestamp)> = untried
                .into_iter()
                .chain(retries.backlog(&former.id, deadline).await?)
                .collect();
            if let Some(oldest_unsent) = owed.iter().map(|(_, oldest)| *oldest).min() {
                removed.push(RemovedReceiver {
                    id: former.id,
                    url: former.url,
                    backlog: owed.iter().map(|(count, _)| count).sum(),
                    oldest_unsent,
                });
            }
        }
        Ok(removed)
    }

    pub(super) async fn warn_of_removed(&self) {
        for it in self.removed(step_deadline()).await.unwrap_or_default() {
            let since = it.oldest_unsent.to_rfc3339();
            warn!(
                id = it.id,
                unsent = it.backlog,
                since,
                "A receiver that is no longer in WEBHOOK_URL has unsent events; replay them to its new URL, and dismiss it"
            );
        }
    }

    pub async fn dismiss(
        &self,
        call: Call,
        admin: Caller,
        id: &str,
    ) -> Result<RemovedReceiver, Error> {
        let all = self.removed(call.deadline).await?;
        let removed = all
            .into_iter()
            .find(|it| it.id == id)
            .ok_or_else(no_such_receiver)?;
        let (since, url) = (
            removed.oldest_unsent.to_rfc3339(),
            removed.url.as_deref().unwrap_or(id),
        );
        let detail = Some(format!(
            "{} unsent events since {since}, to {url}",
            removed.backlog
        ));
        let entry = AuditEntry {
            detail,
            ..call.entry(DISMISS, admin)
        };
        let (receivers, id, deadline) =
            (self.store.receivers.clone(), id.to_owned(), call.deadline);
        let forget = async move { receivers.forget(&id, deadline).await };
        Arc::clone(&self.admin)
            .write_audited(call, entry, forget, |(), entry| Some(entry))
            .await?;
        Ok(removed)
    }
}
