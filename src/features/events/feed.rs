//! The event feed: numbering what has committed, and reading it, with an optional wait.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout, timeout_at},
};

use super::{cursor::FeedCursor, store::Events};
use crate::{
    domain::ErrorCode,
    runtime::{Round, Worker},
    service::{Admission, Call, Error, Services, step_deadline},
    store::StoredEvent,
};

/// The least time between two rounds of numbering, so that a busy instance numbers several batches
/// at once.
const NUMBERING_INTERVAL: Duration = Duration::from_millis(80);
/// Each instance numbers its own changes at once. This finds those of one that died first.
const ORPHAN_INTERVAL: Duration = Duration::from_secs(1);
/// How often to publish the numbers that an instance gave out just before it died.
const REPAIR_INTERVAL: Duration = Duration::from_secs(5);
/// How often other instances' numbers are looked for, while anyone here waits for events.
const WATCH_INTERVAL: Duration = Duration::from_millis(250);
const MAX_WAITERS: usize = 1000;

pub struct Feed {
    events: Events,
    head: watch::Sender<i64>,
    admission: Arc<Admission>,
}

impl Feed {
    pub fn start(core: &Services, retention: Duration) -> Self {
        let events = Events(core.store.runner.clone());
        let head = watch::Sender::new(0);

        let relay = Relay {
            events: events.clone(),
            committed: Arc::clone(&core.store.writer.committed),
            head: head.clone(),
            retention,
            repair_at: Instant::now(),
            is_idle: false,
        };
        core.workers.spawn("event relay", relay);

        let watcher = HeadWatcher {
            events: events.clone(),
            head: head.clone(),
        };
        core.workers.spawn("feed watcher", watcher);

        Self {
            events,
            head,
            admission: Arc::clone(&core.admission),
        }
    }

    /// The last batch that can be read. It is kept fresh while anyone holds a receiver.
    pub fn head(&self) -> watch::Receiver<i64> {
        self.head.subscribe()
    }

    /// If there is nothing yet, it gives the call's permit back and waits, until `wait` is over or
    /// the service shuts down.
    pub async fn read(
        &self,
        call: Call,
        from: Option<FeedCursor>,
        limit: u16,
        wait: Duration,
    ) -> Result<(Vec<StoredEvent>, FeedCursor), Error> {
        let wait_until = Instant::now() + wait;
        let time_to_read = call.deadline.saturating_duration_since(Instant::now());

        let (events, next) = self.page(from, limit, call.deadline).await?;
        if !events.is_empty() || wait.is_zero() {
            return Ok((events, next));
        }

        if self.head.receiver_count() >= MAX_WAITERS {
            return Err(Error::Overloaded);
        }
        drop(call);

        let mut head = self.head();
        let has_news = timeout_at(wait_until, async {
            let reached = head.wait_for(|head| *head >= next.position.batch).await;
            reached.is_ok()
        });
        match self.admission.closing.run_until_cancelled(has_news).await {
            Some(Ok(true)) => {
                let deadline = Instant::now() + time_to_read;
                self.page(Some(next), limit, deadline).await
            }
            // The wait is over, or the service is shutting down.
            _ => Ok((events, next)),
        }
    }

    async fn page(
        &self,
        from: Option<FeedCursor>,
        limit: u16,
        deadline: Instant,
    ) -> Result<(Vec<StoredEvent>, FeedCursor), Error> {
        if let Some(cursor) = from
            && self.events.has_gone_back(cursor, deadline).await?
        {
            let message = "The feed has gone back, as after a restore, and no longer has this \
                cursor's event; start again without a cursor";
            return Err(Error::other(ErrorCode::CursorExpired, message));
        }

        let position = from.map(|cursor| cursor.position);
        let page = self.events.page(position, limit, deadline).await?;
        if page.has_gap {
            let message = "Events after this cursor have expired; start again without a cursor";
            return Err(Error::other(ErrorCode::CursorExpired, message));
        }

        // An empty page has no mark. The reader then keeps its own, or one is looked up.
        let next = if page.mark.is_some() {
            page.next_cursor()
        } else if let Some(cursor) = from
            && cursor.position == page.next
            && cursor.mark.is_some()
        {
            cursor
        } else {
            self.events.cursor_at(page.next, deadline).await?
        };

        let events = page.events.into_iter().map(|(_, event)| event).collect();
        Ok((events, next))
    }
}

/// Wakes the waiters only if the head has moved.
fn publish_head(head: &watch::Sender<i64>, number: i64) {
    head.send_if_modified(|known| {
        let has_moved = *known != number;
        *known = number;
        has_moved
    });
}

/// Numbers the committed batches. It needs no lease, since several instances may do so at once.
struct Relay {
    events: Events,
    /// Notified after each change that this instance commits.
    committed: Arc<Notify>,
    head: watch::Sender<i64>,
    retention: Duration,
    repair_at: Instant,
    /// Whether the last round found nothing to do.
    is_idle: bool,
}

impl Worker for Relay {
    async fn round(&mut self) -> Round {
        if self.is_idle {
            self.is_idle = false;
            // The round goes on after a time-out too, to look for other instances' batches.
            timeout(ORPHAN_INTERVAL, self.committed.notified())
                .await
                .ok();
        }

        let now = Instant::now();
        let repairs = now >= self.repair_at;
        let next_repair = if repairs {
            now + REPAIR_INTERVAL
        } else {
            self.repair_at
        };

        // A round that fails may leave numbers unpublished, so a repair is due until it succeeds.
        self.repair_at = now;
        let head = self
            .events
            .number(self.retention, repairs, step_deadline())
            .await?;
        self.repair_at = next_repair;

        let Some(head) = head else {
            self.is_idle = true;
            return Ok(Duration::ZERO);
        };
        publish_head(&self.head, head);
        Ok(NUMBERING_INTERVAL)
    }
}

/// Looks for other instances' numbers, with one query for all of this instance's waiters.
struct HeadWatcher {
    events: Events,
    head: watch::Sender<i64>,
}

impl Worker for HeadWatcher {
    async fn round(&mut self) -> Round {
        if self.head.receiver_count() > 0 {
            let head = self.events.head(step_deadline()).await?;
            publish_head(&self.head, head);
        }
        Ok(WATCH_INTERVAL)
    }
}
