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

/// The least time between two rounds of numbering, which lets a busy instance number several batches at once.
const NUMBERING_INTERVAL: Duration = Duration::from_millis(80);
/// Each instance numbers its own changes at once. This finds those of one that died first.
const ORPHAN_INTERVAL: Duration = Duration::from_secs(1);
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
        core.workers.spawn(
            "feed watcher",
            HeadWatcher {
                events: events.clone(),
                head: head.clone(),
            },
        );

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
        let (until, time_to_read) = (
            Instant::now() + wait,
            call.deadline.saturating_duration_since(Instant::now()),
        );
        let (events, next) = self.page(from, limit, call.deadline).await?;
        if !events.is_empty() || wait.is_zero() {
            return Ok((events, next));
        }
        if self.head.receiver_count() >= MAX_WAITERS {
            return Err(Error::Overloaded);
        }
        drop(call);
        let mut head = self.head();
        let news = timeout_at(until, async {
            head.wait_for(|head| *head >= next.position.batch)
                .await
                .is_ok()
        });
        match self.admission.closing.run_until_cancelled(news).await {
            Some(Ok(true)) => {
                self.page(Some(next), limit, Instant::now() + time_to_read)
                    .await
            }
            _ => Ok((events, next)),
        }
    }

    async fn page(
        &self,
        from: Option<FeedCursor>,
        limit: u16,
        deadline: Instant,
    ) -> Result<(Vec<StoredEvent>, FeedCursor), Error> {
        let events = &self.events;
        if let Some(cursor) = from
            && events.has_gone_back(cursor, deadline).await?
        {
            let message = "The feed has gone back, as after a restore, and no longer has this cursor's event; start again without a cursor";
            return Err(Error::other(ErrorCode::CursorExpired, message));
        }
        let page = events
            .page(from.map(|it| it.position), limit, deadline)
            .await?;
        let next = match from {
            _ if page.has_gap => {
                let message = "Events after this cursor have expired; start again without a cursor";
                return Err(Error::other(ErrorCode::CursorExpired, message));
            }
            _ if page.mark.is_some() => FeedCursor {
                position: page.next,
                mark: page.mark,
            },
            Some(same) if same.position == page.next && same.mark.is_some() => same,
            _ => events.cursor_at(page.next, deadline).await?,
        };
        Ok((
            page.events.into_iter().map(|(_, event)| event).collect(),
            next,
        ))
    }
}

fn advance(head: &watch::Sender<i64>, to: i64) {
    head.send_if_modified(|known| std::mem::replace(known, to) != to);
}

/// It needs no lease, since several may number at once.
struct Relay {
    events: Events,
    /// Told after each change that this instance commits.
    committed: Arc<Notify>,
    head: watch::Sender<i64>,
    retention: Duration,
    repair_at: Instant,
    /// Whether the last round found nothing to do.
    is_idle: bool,
}

impl Worker for Relay {
    async fn round(&mut self) -> Round {
        if std::mem::take(&mut self.is_idle) {
            timeout(ORPHAN_INTERVAL, self.committed.notified())
                .await
                .ok();
        }
        let now = Instant::now();
        let repairs = now >= self.repair_at;
        // A round that fails may leave numbers unpublished, so the next one repairs.
        let next_repair = if repairs {
            now + REPAIR_INTERVAL
        } else {
            std::mem::replace(&mut self.repair_at, now)
        };
        let head = self
            .events
            .number(self.retention, repairs, step_deadline())
            .await?;
        (self.repair_at, self.is_idle) = (next_repair, head.is_none());
        head.inspect(|head| advance(&self.head, *head));
        Ok(if self.is_idle {
            Duration::ZERO
        } else {
            NUMBERING_INTERVAL
        })
    }
}

/// One query for all of this instance's waiters.
struct HeadWatcher {
    events: Events,
    head: watch::Sender<i64>,
}

impl Worker for HeadWatcher {
    async fn round(&mut self) -> Round {
        if self.head.receiver_count() > 0 {
            let head = self.events.head(step_deadline()).await?;
            advance(&self.head, head);
        }
        Ok(WATCH_INTERVAL)
    }
}
