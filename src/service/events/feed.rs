//! The event feed: numbering what has committed, and reading it, with an optional wait.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use crate::{
    domain::FeedPosition,
    runtime::{Round, Worker},
    service::{call::Call, dependencies::Dependencies, error::Error, in_flight::InFlight, lease::Leased},
    store::{FeedPage, Store},
};

/// For numbering, and for noticing new numbers. Together they are most of an event's delay.
const POLL_INTERVAL: Duration = Duration::from_millis(40);
const REPAIR_INTERVAL: Duration = Duration::from_secs(1);
const STEP_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_WAITERS: usize = 1000;
/// With this many batches waiting, numbering does not pause.
const MANY_BATCHES: usize = 500;

pub struct Feed {
    store: Store,
    head: watch::Sender<i64>,
    in_flight: Arc<InFlight>,
}

impl Feed {
    pub fn start(dependencies: &Dependencies, in_flight: Arc<InFlight>, retention: Duration) -> Self {
        let Dependencies { store, workers, .. } = dependencies;
        let (head, relay) =
            (watch::Sender::new(0), Relay { store: store.clone(), retention, repair_at: Instant::now() });
        workers.spawn("event relay", Leased::new(store.clone(), "event relay", relay));
        workers.spawn("feed watcher", HeadWatcher { store: store.clone(), head: head.clone() });
        Self { store: store.clone(), head, in_flight }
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
        from: Option<FeedPosition>,
        limit: u16,
        wait: Duration,
    ) -> Result<FeedPage, Error> {
        let (until, time_to_read) =
            (Instant::now() + wait, call.deadline.saturating_duration_since(Instant::now()));
        let page = self.page(from, limit, call.deadline).await?;
        if !page.events.is_empty() || wait.is_zero() {
            return Ok(page);
        }
        if self.head.receiver_count() >= MAX_WAITERS {
            return Err(Error::Overloaded);
        }
        drop(call);
        let mut head = self.head();
        let news = timeout_at(until, async { head.wait_for(|head| *head >= page.next.batch).await.is_ok() });
        match self.in_flight.closing.run_until_cancelled(news).await {
            Some(Ok(true)) => self.page(Some(page.next), limit, Instant::now() + time_to_read).await,
            _ => Ok(page),
        }
    }

    async fn page(
        &self,
        from: Option<FeedPosition>,
        limit: u16,
        deadline: Instant,
    ) -> Result<FeedPage, Error> {
        Some(self.store.events.page(from, limit, deadline).await?)
            .filter(|page| !page.has_gap)
            .ok_or(Error::CursorExpired)
    }
}

struct Relay {
    store: Store,
    retention: Duration,
    repair_at: Instant,
}

impl Worker for Relay {
    async fn round(&mut self) -> Round {
        let now = Instant::now();
        let repairs = now >= self.repair_at;
        let numbered = self.store.events.number(self.retention, repairs, now + STEP_TIMEOUT).await?;
        if repairs {
            self.repair_at = now + REPAIR_INTERVAL;
        }
        Ok(if numbered < MANY_BATCHES { POLL_INTERVAL } else { Duration::ZERO })
    }
}

/// One query for all of this instance's waiters.
struct HeadWatcher {
    store: Store,
    head: watch::Sender<i64>,
}

impl Worker for HeadWatcher {
    async fn round(&mut self) -> Round {
        if self.head.receiver_count() > 0 {
            let head = self.store.events.head(Instant::now() + STEP_TIMEOUT).await?;
            self.head.send_if_modified(|known| std::mem::replace(known, head) != head);
        }
        Ok(POLL_INTERVAL)
    }
}
