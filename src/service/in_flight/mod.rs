//! The bounds on requests in flight, and the drain at shutdown.

mod slots;
mod turns;

use std::time::Duration;

use tokio::time::Instant;
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

use self::slots::{Slot, Slots};
pub use self::turns::{Turn, Turns};
use super::Error;

/// Lets a burst through. It also slows callers who retry at once, whose 503s would otherwise take
/// the CPU from the requests that have a permit.
const PERMIT_WAIT: Duration = Duration::from_millis(100);

/// Each lane has permits of its own, so that none can crowd out another.
#[derive(Clone, Copy)]
pub enum Lane {
    Escrow,
    /// Operators need the dashboard most under overload.
    Admin,
    /// Statements, files and whatever else `finance` may ask for.
    Books,
    /// What any signed-in user may list.
    List,
}

/// A request's permit. It lasts as long as the work does, even if the client has hung up.
pub struct Permit {
    _slot: Option<Slot>,
    _turn: Option<Turn>,
    _holds_up_shutdown: TaskTrackerToken,
}

pub struct InFlight {
    pub escrow: Slots,
    admin: Turns,
    books: Turns,
    lists: Turns,
    tasks: TaskTracker,
    /// Cancelled when the drain begins.
    pub closing: CancellationToken,
}

impl InFlight {
    pub fn new(capacity: usize, tasks: TaskTracker) -> Self {
        Self {
            escrow: Slots::up_to(capacity),
            admin: Turns::new(64, 32),
            books: Turns::new(256, 64),
            lists: Turns::new(1024, 512),
            tasks,
            closing: CancellationToken::new(),
        }
    }

    /// First come, first served.
    pub async fn acquire(&self, lane: Lane, user: &str, deadline: Instant) -> Result<Permit, Error> {
        // Most of the request's time is kept for its work.
        let longest = deadline.saturating_duration_since(Instant::now()) / 4;
        let wait = PERMIT_WAIT.min(longest);
        let (slot, turn) = match lane {
            Lane::Escrow => (Some(self.escrow.take(wait, longest).await.ok_or(Error::Overloaded)?), None),
            Lane::Admin => (None, Some(self.admin.take(user, wait).await?)),
            Lane::Books => (None, Some(self.books.take(user, wait).await?)),
            Lane::List => (None, Some(self.lists.take(user, wait).await?)),
        };
        let permit = Permit { _slot: slot, _turn: turn, _holds_up_shutdown: self.tasks.token() };
        if self.tasks.is_closed() { Err(Error::Overloaded) } else { Ok(permit) }
    }

    /// Refuses new requests, and waits for the requests in flight, their locks and their audit entries.
    pub async fn drain(&self) {
        self.tasks.close();
        self.closing.cancel();
        self.tasks.wait().await;
    }
}
