//! Sends one receiver its events.
//!
//! First attempts come from the feed, and retries from their own collection. Each kind has a window
//! of concurrent requests, so no event waits for another. The stored position never passes an event
//! that is neither sent nor stored as a retry. Memory holds one page and the two windows.
//!
//! A restore gives the feed's numbers to other events. So the sender checks its cursor's mark, as
//! any reader of the feed does.
//!
//! While the receiver is unavailable, one request a second probes it. Each probe's event becomes a
//! retry, and the rest of the backlog stays in the feed.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep_until},
};
use tracing::{error, warn};

use super::{
    courier::Courier,
    pace::Pace,
    receiver::{FailureKind, SendFailure},
    store::{LastError, ReceiverState},
};
use crate::{
    domain::Timestamp,
    features::events::cursor::{FeedCursor, FeedPosition},
    runtime::{Round, RoundError, Worker},
    service::step_deadline,
    store::{StoredEvent, driver::StoreError},
};

const PAGE_SIZE: u16 = 256;
/// How often the position is stored, and replays and due retries are looked for.
const SYNC_INTERVAL: Duration = Duration::from_millis(500);
/// The same, while nothing is being sent.
const IDLE_SYNC_INTERVAL: Duration = Duration::from_secs(2);

/// It fails the round, so that the next one starts from the position that was restored.
const WENT_BACK: &str = "the feed has gone back, as after a restore";

enum Origin {
    Feed(FeedPosition),
    /// By the retry's key.
    Retry(String),
}

/// An attempt that has ended.
struct Finished {
    origin: Origin,
    result: Result<Option<SendFailure>, StoreError>,
}

pub struct Sender {
    courier: Courier,
    head: watch::Receiver<i64>,
    started_at: Timestamp,
    /// None until the stored state has been read, and after any failure.
    progress: Option<Progress>,
}

struct Progress {
    stored: ReceiverState,
    page: VecDeque<(FeedPosition, StoredEvent)>,
    /// Where the next page begins.
    next: FeedCursor,
    sending: BTreeSet<FeedPosition>,
    retrying: BTreeSet<String>,
    tasks: JoinSet<Finished>,
    has_due_retries: bool,
    pace: Pace,
    unsaved_failure: Option<SendFailure>,
    sync_at: Instant,
}

impl Sender {
    pub fn new(courier: Courier, head: watch::Receiver<i64>) -> Self {
        // Start the counter at zero, so that Prometheus sees the first one as an increase.
        courier.count("abandoned", 0);

        Self {
            courier,
            head,
            started_at: Timestamp::now(),
            progress: None,
        }
    }

    async fn load_progress(&self) -> Result<Progress, StoreError> {
        let receiver = &self.courier.receiver;
        let states = &self.courier.store.receivers;

        // If a restore has taken the receiver's state away, it gets every event since this start.
        let url = receiver.shown_url();
        let since = Some(self.started_at);
        states
            .register(&receiver.id, &url, since, step_deadline())
            .await?;

        let stored = states.get(&receiver.id, step_deadline()).await?;
        Ok(Progress::new(stored))
    }
}

impl Worker for Sender {
    async fn round(&mut self) -> Round {
        // Taken out, so that a failed or interrupted round starts afresh from what is stored.
        let mut progress = match self.progress.take() {
            Some(progress) => progress,
            None => self.load_progress().await?,
        };
        if Instant::now() >= progress.sync_at {
            progress.sync(&self.courier).await?;
        }

        let head = *self.head.borrow_and_update();
        progress.fill_windows(&self.courier, head).await?;

        let mut finished = tokio::select! {
            Some(finished) = progress.tasks.join_next() => Some(finished),
            _ = self.head.changed() => None,
            () = sleep_until(progress.sync_at) => None,
        };
        while let Some(outcome) = finished {
            progress.finish(outcome?, &self.courier).await?;
            finished = progress.tasks.try_join_next();
        }

        let is_unreachable = progress.pace.is_unreachable();
        self.progress = Some(progress);

        // Fail the round, so that an instance which can reach the receiver gets its turn.
        if is_unreachable {
            return Err("the receiver cannot be reached".into());
        }
        Ok(Duration::ZERO)
    }
}

impl Progress {
    fn new(stored: ReceiverState) -> Self {
        Self {
            next: stored.position.into(),
            stored,
            page: VecDeque::new(),
            sending: BTreeSet::new(),
            retrying: BTreeSet::new(),
            tasks: JoinSet::new(),
            has_due_retries: true,
            pace: Pace::new(),
            unsaved_failure: None,
            sync_at: Instant::now() + SYNC_INTERVAL,
        }
    }

    /// Stores how far sending has come, and starts again if someone else has moved the position.
    async fn sync(&mut self, courier: &Courier) -> Result<(), RoundError> {
        let position = self.first_unsent();
        let has_advanced = position != self.stored.position;
        if has_advanced {
            self.save_position(courier, position).await?;
        }
        if let Some(failure) = self.unsaved_failure.take() {
            self.save_failure(courier, failure).await?;
        }

        let states = &courier.store.receivers;
        let stored = states.get(&courier.receiver.id, step_deadline()).await?;
        if stored.position != position || stored.replays != self.stored.replays {
            *self = Self::new(stored);
            return Ok(());
        }

        let is_idle = !has_advanced
            && self.tasks.is_empty()
            && self.page.is_empty()
            && !self.pace.is_in_outage();
        let interval = if is_idle {
            IDLE_SYNC_INTERVAL
        } else {
            SYNC_INTERVAL
        };

        self.stored = stored;
        self.has_due_retries = true;
        self.sync_at = Instant::now() + interval;
        Ok(())
    }

    fn first_unsent(&self) -> FeedPosition {
        if let Some(position) = self.sending.first() {
            return *position;
        }
        match self.page.front() {
            Some((position, _)) => *position,
            None => self.next.position,
        }
    }

    async fn save_position(
        &self,
        courier: &Courier,
        position: FeedPosition,
    ) -> Result<(), RoundError> {
        let id = &courier.receiver.id;
        let events = &courier.store.events;
        let states = &courier.store.receivers;

        if events.has_gone_back(self.next, step_deadline()).await? {
            return Err(WENT_BACK.into());
        }
        states
            .advance(id, &self.stored, position, step_deadline())
            .await?;

        // A restore may have come between that check and the write. Then take the write back.
        if events.has_gone_back(self.next, step_deadline()).await? {
            let advanced = ReceiverState {
                position,
                ..self.stored.clone()
            };
            states
                .advance(id, &advanced, self.stored.position, step_deadline())
                .await?;
            return Err(WENT_BACK.into());
        }
        Ok(())
    }

    /// Stores the failure, and logs it unless it is the same as the last one.
    async fn save_failure(
        &self,
        courier: &Courier,
        failure: SendFailure,
    ) -> Result<(), StoreError> {
        let receiver = &courier.receiver;

        let last_error = self.stored.last_error.as_ref();
        if last_error.is_none_or(|last| last.message != failure.message) {
            warn!(
                receiver = receiver.number,
                cause = failure.message,
                "A webhook failed"
            );
        }

        let error = LastError {
            message: failure.message,
            at: Timestamp::now(),
        };
        let stops = failure.kind == FailureKind::Gone;
        let states = &courier.store.receivers;
        states
            .note_error(&receiver.id, &error, stops, step_deadline())
            .await
    }

    /// Starts as many first attempts and retries as the pace allows.
    async fn fill_windows(&mut self, courier: &Courier, head: i64) -> Result<(), RoundError> {
        let Some(window) = self.pace.take_turn() else {
            return Ok(());
        };
        if self.stored.stopped_at.is_some() {
            return Ok(());
        }

        if self.page.is_empty() && head >= self.next.position.batch {
            self.read_page(courier).await?;
        }
        self.start_first_attempts(courier, window);

        // Only with half the window free, so that each query is worth making.
        if self.has_due_retries && self.retrying.len() <= window / 2 {
            self.start_retries(courier, window).await?;
        }
        Ok(())
    }

    async fn read_page(&mut self, courier: &Courier) -> Result<(), RoundError> {
        let events = &courier.store.events;
        let from = Some(self.next.position);
        let page = events.page(from, PAGE_SIZE, step_deadline()).await?;

        if events.has_gone_back(self.next, step_deadline()).await? {
            return Err(WENT_BACK.into());
        }
        if page.has_gap {
            error!(
                receiver = courier.receiver.number,
                "Events expired before they could be sent"
            );
        }

        if page.next != self.next.position {
            self.next = page.next_cursor();
        }
        self.page = page.events.into();
        Ok(())
    }

    fn start_first_attempts(&mut self, courier: &Courier, window: usize) {
        while self.sending.len() < window
            && let Some((position, event)) = self.page.pop_front()
        {
            self.sending.insert(position);

            let courier = courier.clone();
            self.tasks.spawn(async move {
                Finished {
                    origin: Origin::Feed(position),
                    result: courier.send(event, None).await,
                }
            });
        }
    }

    async fn start_retries(&mut self, courier: &Courier, window: usize) -> Result<(), StoreError> {
        let room = window - self.retrying.len();
        let under_way = self.retrying.iter().cloned().collect();
        let retries = &courier.store.retries;
        let due = retries
            .due(&courier.receiver.id, under_way, room, step_deadline())
            .await?;
        self.has_due_retries = due.len() == room;

        for retry in due {
            let key = retry.key();
            self.retrying.insert(key.clone());

            let courier = courier.clone();
            self.tasks.spawn(async move {
                Finished {
                    origin: Origin::Retry(key),
                    result: courier.send(retry.event.clone(), Some(retry)).await,
                }
            });
        }
        Ok(())
    }

    async fn finish(&mut self, attempt: Finished, courier: &Courier) -> Result<(), StoreError> {
        self.sync_at = self.sync_at.min(Instant::now() + SYNC_INTERVAL);
        let failure = attempt.result?;

        // The outage is over, so the retries need not wait for their time.
        if failure.is_none() && self.pace.is_in_outage() {
            let retries = &courier.store.retries;
            retries
                .make_due(&courier.receiver.id, step_deadline())
                .await?;
        }
        self.pace.note(failure.as_ref(), self.tasks.len());

        if let Some(failure) = failure {
            if failure.kind == FailureKind::Gone {
                self.stored.stopped_at = Some(Timestamp::now());
                self.sync_at = Instant::now();
                self.unsaved_failure = Some(failure);
            } else if self.stored.stopped_at.is_none() {
                // A later failure must not replace a 410 that is still to be stored.
                self.unsaved_failure = Some(failure);
            }
        }

        match attempt.origin {
            Origin::Feed(position) => self.sending.remove(&position),
            Origin::Retry(key) => self.retrying.remove(&key),
        };
        Ok(())
    }
}
