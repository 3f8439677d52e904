//! Sends one receiver its events.
//!
//! First attempts come from the feed and retries from their own collection, each through a window of
//! concurrent requests, so no event waits for another. The stored position never passes an event
//! that is neither sent nor stored as a retry. Memory holds one page and the two windows.
//!
//! A restore gives the feed's numbers to other events. So the sender checks its mark, as any reader of the feed does.
//!
//! While the receiver is unavailable, one request a second probes it, and the backlog stays in the feed.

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

type Finished = (Origin, Result<Option<SendFailure>, StoreError>);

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
        // The counter starts at zero, so that Prometheus sees the first abandoned webhook as an increase.
        courier.count("abandoned", 0);
        Self {
            courier,
            head,
            started_at: Timestamp::now(),
            progress: None,
        }
    }
}

impl Worker for Sender {
    async fn round(&mut self) -> Round {
        let Courier {
            receiver, store, ..
        } = &self.courier;
        // Taken out, so that a failed or interrupted round starts afresh from what is stored.
        let mut progress = match self.progress.take() {
            Some(progress) => progress,
            None => {
                // A restore may have taken the receiver's state away, and then it gets every event since this start.
                let (url, since) = (receiver.shown_url(), Some(self.started_at));
                store
                    .receivers
                    .register(&receiver.id, &url, since, step_deadline())
                    .await?;
                Progress::new(store.receivers.get(&receiver.id, step_deadline()).await?)
            }
        };
        if Instant::now() >= progress.sync_at {
            progress = progress.sync(&self.courier).await?;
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
        // A failure, so that an instance which can reach the receiver gets its turn.
        if is_unreachable {
            Err("the receiver cannot be reached".into())
        } else {
            Ok(Duration::ZERO)
        }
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
    async fn sync(
        mut self,
        Courier {
            receiver, store, ..
        }: &Courier,
    ) -> Result<Self, RoundError> {
        let unsent = self
            .sending
            .first()
            .or(self.page.front().map(|(position, _)| position));
        let position = *unsent.unwrap_or(&self.next.position);
        if position != self.stored.position {
            if store
                .events
                .has_gone_back(self.next, step_deadline())
                .await?
            {
                return Err(WENT_BACK.into());
            }
            store
                .receivers
                .advance(&receiver.id, &self.stored, position, step_deadline())
                .await?;
            // A restore may have come between that check and the write.
            if store
                .events
                .has_gone_back(self.next, step_deadline())
                .await?
            {
                let advanced = ReceiverState {
                    position,
                    ..self.stored
                };
                store
                    .receivers
                    .advance(
                        &receiver.id,
                        &advanced,
                        self.stored.position,
                        step_deadline(),
                    )
                    .await?;
                return Err(WENT_BACK.into());
            }
        }
        if let Some(SendFailure { message, kind, .. }) = self.unsaved_failure.take() {
            if self
                .stored
                .last_error
                .as_ref()
                .is_none_or(|last| last.message != message)
            {
                warn!(
                    receiver = receiver.number,
                    cause = message,
                    "A webhook failed"
                );
            }
            let error = LastError {
                message,
                at: Timestamp::now(),
            };
            let stops = kind == FailureKind::Gone;
            store
                .receivers
                .note_error(&receiver.id, &error, stops, step_deadline())
                .await?;
        }
        let stored = store.receivers.get(&receiver.id, step_deadline()).await?;
        if (stored.position, stored.replays) != (position, self.stored.replays) {
            return Ok(Self::new(stored));
        }
        let is_idle = position == self.stored.position
            && self.tasks.is_empty()
            && self.page.is_empty()
            && !self.pace.is_in_outage();
        let sync_at = Instant::now()
            + if is_idle {
                IDLE_SYNC_INTERVAL
            } else {
                SYNC_INTERVAL
            };
        Ok(Self {
            stored,
            has_due_retries: true,
            sync_at,
            ..self
        })
    }

    async fn fill_windows(&mut self, courier: &Courier, head: i64) -> Result<(), RoundError> {
        let Some(window) = self
            .pace
            .take_turn()
            .filter(|_| self.stored.stopped_at.is_none())
        else {
            return Ok(());
        };

        if self.page.is_empty() && head >= self.next.position.batch {
            let events = &courier.store.events;
            let page = events
                .page(Some(self.next.position), PAGE_SIZE, step_deadline())
                .await?;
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
                self.next = FeedCursor {
                    position: page.next,
                    mark: page.mark,
                };
            }
            self.page = page.events.into();
        }
        while self.sending.len() < window
            && let Some((position, event)) = self.page.pop_front()
        {
            let courier = courier.clone();
            self.sending.insert(position);
            self.tasks
                .spawn(async move { (Origin::Feed(position), courier.send(event, None).await) });
        }

        // Only with half the window free, so that each query is worth making.
        if self.has_due_retries && self.retrying.len() <= window / 2 {
            let (room, except) = (
                window - self.retrying.len(),
                self.retrying.iter().cloned().collect(),
            );
            let due = courier
                .store
                .retries
                .due(&courier.receiver.id, except, room, step_deadline())
                .await?;
            self.has_due_retries = due.len() == room;
            for retry in due {
                let (courier, key) = (courier.clone(), retry.key());
                self.retrying.insert(key.clone());
                self.tasks.spawn(async move {
                    (
                        Origin::Retry(key),
                        courier.send(retry.event.clone(), Some(retry)).await,
                    )
                });
            }
        }
        Ok(())
    }

    async fn finish(
        &mut self,
        (source, result): Finished,
        courier: &Courier,
    ) -> Result<(), StoreError> {
        self.sync_at = self.sync_at.min(Instant::now() + SYNC_INTERVAL);
        let failure = result?;
        if failure.is_none() && self.pace.is_in_outage() {
            courier
                .store
                .retries
                .make_due(&courier.receiver.id, step_deadline())
                .await?;
        }
        self.pace.note(failure.as_ref(), self.tasks.len());
        match failure {
            Some(failure) if failure.kind == FailureKind::Gone => {
                (self.stored.stopped_at, self.sync_at) = (Some(Timestamp::now()), Instant::now());
                self.unsaved_failure = Some(failure);
            }
            Some(failure) if self.stored.stopped_at.is_none() => {
                self.unsaved_failure = Some(failure)
            }
            _ => {}
        }
        match source {
            Origin::Feed(position) => self.sending.remove(&position),
            Origin::Retry(key) => self.retrying.remove(&key),
        };
        Ok(())
    }
}
