//! Which requests may start now, and the drain at shutdown.
//!
//! A request about one escrow takes a slot, and a heavy read takes a turn. The rate limit is in
//! `auth`.

mod slots;
mod turns;

use std::{pin::pin, time::Duration};

use tokio::time::{Instant, timeout};
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

use self::slots::{Aside, Slot, Slots};
pub use self::turns::{Share, Turn, Turns};
use super::error::Error;

/// A write that takes longer may be waiting for someone else's transaction. A few of those must not
/// shut everyone out.
const STUCK_AFTER: Duration = Duration::from_secs(1);

tokio::task_local! {
    /// Set while a task works on a change that has a slot.
    static SLOTS: Slots;
}

/// Lets another request in while this one waits for something other than MongoDB. Work that has no
/// slot gets None.
pub fn step_aside() -> Option<Aside> {
    SLOTS.try_with(Slots::step_aside).ok()
}

/// Steps aside if the write is known to be stuck, or comes to seem so.
pub async fn aside_if_stuck<T>(write: impl Future<Output = T>, is_known_stuck: bool) -> T {
    let mut write = pin!(write);
    if !is_known_stuck && let Ok(result) = timeout(STUCK_AFTER, &mut write).await {
        return result;
    }

    let _aside = step_aside();
    write.await
}

/// What a request wants its slot for.
#[derive(Clone, Copy)]
pub enum Purpose {
    Change,
    /// It earns no slots, so it stands aside from the start.
    Read,
}

/// A request's permit. It lasts as long as the work does, even if the client has hung up.
pub struct Permit {
    _aside: Option<Aside>,
    _slot: Option<Slot>,
    _holds_up_shutdown: TaskTrackerToken,
}

pub struct Admission {
    pub slots: Slots,
    tasks: TaskTracker,
    /// Cancelled when the drain begins.
    pub closing: CancellationToken,
}

impl Admission {
    pub fn new(capacity: usize, tasks: TaskTracker) -> Self {
        Self {
            slots: Slots::up_to(capacity),
            tasks,
            closing: CancellationToken::new(),
        }
    }

    /// For a request that changes or reads one escrow.
    pub async fn permit_with_slot(
        &self,
        purpose: Purpose,
        deadline: Instant,
    ) -> Result<Permit, Error> {
        // Most of the request's time is kept for its work.
        let longest_wait = deadline.saturating_duration_since(Instant::now()) / 4;
        let (aside, slot) = match purpose {
            Purpose::Change => (None, self.slots.take(longest_wait).await),
            Purpose::Read => self.slots.take_aside(longest_wait).await.unzip(),
        };
        let slot = slot.ok_or(Error::Overloaded)?;

        Ok(Permit {
            _aside: aside,
            _slot: Some(slot),
            ..self.permit()?
        })
    }

    /// Wraps the work of a change that has a slot, so that it can [`step_aside`].
    pub fn in_slot<Work: Future>(
        &self,
        work: Work,
    ) -> impl Future<Output = Work::Output> + use<Work> {
        SLOTS.scope(self.slots.clone(), work)
    }

    /// For any other request. It needs no slot, because operators need the dashboard most under
    /// overload.
    pub fn permit(&self) -> Result<Permit, Error> {
        // The token comes before the check, so that a drain cannot miss an admitted request.
        let token = self.tasks.token();
        if self.tasks.is_closed() {
            return Err(Error::Overloaded);
        }

        Ok(Permit {
            _aside: None,
            _slot: None,
            _holds_up_shutdown: token,
        })
    }

    /// Refuses new requests, and waits for the requests in flight, their locks and their audit
    /// entries.
    pub async fn drain(&self) {
        self.tasks.close();
        self.closing.cancel();
        self.tasks.wait().await;
    }
}
