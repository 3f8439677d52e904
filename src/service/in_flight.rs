//! The bound on requests in flight, and the drain at shutdown.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout},
};
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

use super::Error;

/// Operators get permits of their own: they need the dashboard most under overload.
const ADMIN_PERMITS: usize = 32;
/// Lists wait for their turn, and must not keep releases from a permit meanwhile.
const LIST_PERMITS: usize = 512;
/// Lets a burst through. It also slows callers who retry at once, whose 503s would otherwise take
/// the CPU from the requests that have a permit.
const PERMIT_WAIT: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub enum Lane {
    Escrow,
    Admin,
    List,
}

/// A request's permit. It lasts as long as the work does, even if the client has hung up.
pub struct Permit {
    _permit: OwnedSemaphorePermit,
    _holds_up_shutdown: TaskTrackerToken,
}

pub struct InFlight {
    capacity: usize,
    escrow_permits: Arc<Semaphore>,
    admin_permits: Arc<Semaphore>,
    list_permits: Arc<Semaphore>,
    tasks: TaskTracker,
    /// Cancelled when the drain begins.
    pub closing: CancellationToken,
}

impl InFlight {
    pub fn new(capacity: usize, tasks: TaskTracker) -> Self {
        let permits = |count| Arc::new(Semaphore::new(count));
        Self {
            capacity,
            escrow_permits: permits(capacity),
            admin_permits: permits(ADMIN_PERMITS),
            list_permits: permits(LIST_PERMITS),
            tasks,
            closing: CancellationToken::new(),
        }
    }

    /// First come, first served.
    pub async fn acquire(&self, lane: Lane, deadline: Instant) -> Result<Permit, Error> {
        let permits = match lane {
            Lane::Escrow => &self.escrow_permits,
            Lane::Admin => &self.admin_permits,
            Lane::List => &self.list_permits,
        };
        // Most of the request's time is kept for its work.
        let wait = PERMIT_WAIT.min(deadline.saturating_duration_since(Instant::now()) / 4);
        let permit = timeout(wait, Arc::clone(permits).acquire_owned()).await;
        let token = self.tasks.token();
        match permit {
            Ok(Ok(permit)) if !self.is_closed() => Ok(Permit { _permit: permit, _holds_up_shutdown: token }),
            _ => Err(Error::Overloaded),
        }
    }

    /// Refuses new requests, and waits for the requests in flight, their locks and their audit entries.
    pub async fn drain(&self) {
        self.tasks.close();
        self.closing.cancel();
        self.tasks.wait().await;
    }

    fn is_closed(&self) -> bool {
        self.tasks.is_closed()
    }

    pub fn count(&self) -> usize {
        self.capacity - self.escrow_permits.available_permits()
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_freed_permit_goes_to_the_longest_waiter_and_the_next_is_turned_away() {
        let (in_flight, deadline) =
            (InFlight::new(1, TaskTracker::new()), Instant::now() + Duration::from_secs(60));
        let acquire = || in_flight.acquire(Lane::Escrow, deadline);
        let inside = acquire().await.unwrap();
        let (mut first, mut second) = (pin!(acquire()), pin!(acquire()));
        assert!((&mut first).now_or_never().is_none() && (&mut second).now_or_never().is_none());

        drop(inside);

        assert!(matches!(second.await, Err(Error::Overloaded)));
        assert!(first.await.is_ok());
    }
}
