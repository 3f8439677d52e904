//! One attempt to send one event, and when to try again.

use std::{sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use tracing::{Instrument, error, field::Empty, info_span};

use super::{
    metrics::WebhookMetrics,
    receiver::{Receiver, SendFailure},
    store::{Retry, WebhookStore},
};
use crate::{
    domain::Timestamp,
    runtime::telemetry::TraceContext,
    service::step_deadline,
    store::{StoredEvent, driver::StoreError},
};

const MAX_DELAY: Duration = Duration::from_secs(2 * 60 * 60);
/// Jitter adds up to as much again, so the first retry comes after 3.5 to 7 s.
const DELAYS: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(3500))
    .with_factor(3.0)
    .with_max_delay(MAX_DELAY)
    .with_jitter()
    .without_max_times();
const GIVE_UP_AFTER: Duration = Duration::from_secs(3 * 24 * 60 * 60);

/// An outage says nothing against one event. This is a day less than the stored retry lasts.
const GIVE_UP_IN_OUTAGE_AFTER: Duration = Duration::from_secs(29 * 24 * 60 * 60);

#[derive(Clone)]
pub struct Courier {
    pub receiver: Arc<Receiver>,
    pub store: WebhookStore,
    pub metrics: WebhookMetrics,
}

impl Courier {
    /// Returns the receiver's failure, if any, once a retry for it has been stored.
    /// `earlier` is the stored retry, unless this is the first attempt.
    pub async fn send(
        &self,
        event: StoredEvent,
        earlier: Option<Retry>,
    ) -> Result<Option<SendFailure>, StoreError> {
        let failure = self.send_traced(&event).await.err();
        let retries = &self.store.retries;

        let result = match (&failure, earlier) {
            (None, None) => "sent",
            (None, Some(retry)) => {
                retries.remove(&retry, step_deadline()).await?;
                "sent"
            }
            (Some(failure), Some(retry)) if is_hopeless(&retry, failure) => {
                retries.remove(&retry, step_deadline()).await?;
                error!(
                    receiver = self.receiver.number,
                    event_id = %event.id,
                    cause = failure.message,
                    "Gave up on a webhook"
                );
                "abandoned"
            }
            (Some(failure), earlier) => {
                let retry = self.next_retry(event, earlier, failure);
                retries.save(&retry, step_deadline()).await?;
                "failed"
            }
        };

        self.count(result, 1);
        Ok(failure)
    }

    async fn send_traced(&self, event: &StoredEvent) -> Result<(), SendFailure> {
        let id = event.id.to_string();
        let span = event.trace.adopt(info_span!(
            "webhook",
            otel.kind = "client",
            otel.status_code = Empty,
            event_id = id,
            receiver = self.receiver.number as i64
        ));
        let trace = if span.is_disabled() {
            event.trace.clone()
        } else {
            TraceContext::of(&span)
        };

        let sending = self.receiver.send(&id, event.body.clone(), &trace);
        let result = sending.instrument(span.clone()).await;
        if result.is_err() {
            span.record("otel.status_code", "error");
        }
        result
    }

    pub fn count(&self, result: &str, attempts: u64) {
        let labels = [
            ("receiver", self.receiver.number.to_string()),
            ("result", result.to_owned()),
        ];
        self.metrics
            .attempts
            .get_or_create(&labels)
            .inc_by(attempts);
    }

    fn next_retry(
        &self,
        event: StoredEvent,
        earlier: Option<Retry>,
        failure: &SendFailure,
    ) -> Retry {
        let now = Timestamp::now();
        let failures = earlier.as_ref().map_or(0, |retry| retry.failures);
        let first_failed_at = earlier.as_ref().map_or(now, |retry| retry.first_failed_at);
        let last_outage_at = if failure.kind.affects_every_event() {
            Some(now)
        } else {
            earlier.and_then(|retry| retry.last_outage_at)
        };

        let delay = DELAYS.build().nth(failures as usize).unwrap_or(MAX_DELAY);
        let asked = failure.retry_after.unwrap_or_default().min(GIVE_UP_AFTER);
        let last_chance = first_failed_at.plus(GIVE_UP_IN_OUTAGE_AFTER);

        Retry {
            receiver: self.receiver.id.clone(),
            event,
            failures: failures.saturating_add(1),
            first_failed_at,
            last_outage_at,
            due_at: now.plus(delay.max(asked)).min(last_chance),
            is_as_asked: !asked.is_zero(),
        }
    }
}

fn is_hopeless(retry: &Retry, failure: &SendFailure) -> bool {
    let refused_since = retry.last_outage_at.unwrap_or(retry.first_failed_at);
    let is_refused = !failure.kind.affects_every_event();

    (is_refused && refused_since.elapsed() > GIVE_UP_AFTER)
        || retry.first_failed_at.elapsed() >= GIVE_UP_IN_OUTAGE_AFTER
}
