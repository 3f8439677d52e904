//! Which requests may start now, and the drain at shutdown.
//!
//! A request about one escrow takes a slot, and a heavy read takes a turn. The rate limit is in
//! `auth`.

mod slots;
mod turns;

use std::time::Duration;

use tokio::time::Instant;
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

use self::slots::{Slot, Slots};
pub use self::turns::{Share, Turn, Turns};
use super::error::Error;

/// Lets a burst through. It also slows callers who retry at once, whose 503s would otherwise take
/// the CPU from the requests that have a permit.
const PERMIT_WAIT: Duration = Duration::from_millis(100);

/// A request's permit. It lasts as long as the work does, even if the client has hung up.
pub struct Permit {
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

    /// For a request that changes or reads one escrow. First come, first served.
    pub async fn permit_with_slot(&self, deadline: Instant) -> Result<Permit, Error> {
        // Most of the request's time is kept for its work.
        let longest_wait = deadline.saturating_duration_since(Instant::now()) / 4;
        let first_wait = PERMIT_WAIT.min(longest_wait);
        let slot = self
            .slots
            .take(first_wait, longest_wait)
            .await
            .ok_or(Error::Overloaded)?;

        Ok(Permit {
            _slot: Some(slot),
            ..self.permit()?
        })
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
