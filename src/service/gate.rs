//! The bound on requests in flight, and the drain at shutdown.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout},
};
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

use super::Error;

/// Operators get places of their own: they need the dashboard most under overload.
const ADMIN_PLACES: usize = 32;
/// Lets a burst through. It also slows callers who retry at once, whose 503s would otherwise take
/// the CPU from the requests that have a place.
const PLACE_WAIT: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub enum Lane {
    Escrow,
    Admin,
}

/// A request's place. It lasts as long as the work does, even if the client has hung up.
pub struct Pass {
    _place: OwnedSemaphorePermit,
    _holds_up_shutdown: TaskTrackerToken,
}

pub struct Gate {
    capacity: usize,
    escrow_places: Arc<Semaphore>,
    admin_places: Arc<Semaphore>,
    tasks: TaskTracker,
}

impl Gate {
    pub(super) fn new(capacity: usize, tasks: TaskTracker) -> Self {
        let places = |count| Arc::new(Semaphore::new(count));
        Self { capacity, escrow_places: places(capacity), admin_places: places(ADMIN_PLACES), tasks }
    }

    /// First come, first served.
    pub async fn enter(&self, lane: Lane, deadline: Instant) -> Result<Pass, Error> {
        let places = match lane {
            Lane::Escrow => &self.escrow_places,
            Lane::Admin => &self.admin_places,
        };
        // Most of the request's time is kept for its work.
        let wait = PLACE_WAIT.min(deadline.saturating_duration_since(Instant::now()) / 4);
        let place = timeout(wait, Arc::clone(places).acquire_owned()).await;
        let token = self.tasks.token();
        match place {
            Ok(Ok(place)) if !self.is_closed() => Ok(Pass { _place: place, _holds_up_shutdown: token }),
            _ => Err(Error::Overloaded),
        }
    }

    /// Lets nobody else in, and waits for the requests in flight, their locks and their audit entries.
    pub async fn drain(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }

    pub(super) fn is_closed(&self) -> bool {
        self.tasks.is_closed()
    }

    pub(super) fn in_flight(&self) -> usize {
        self.capacity - self.escrow_places.available_permits()
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_freed_place_goes_to_the_longest_waiter_and_the_next_is_turned_away() {
        let (gate, deadline) = (Gate::new(1, TaskTracker::new()), Instant::now() + Duration::from_secs(60));
        let enter = || gate.enter(Lane::Escrow, deadline);
        let inside = enter().await.unwrap();
        let (mut first, mut second) = (pin!(enter()), pin!(enter()));
        assert!((&mut first).now_or_never().is_none() && (&mut second).now_or_never().is_none());

        drop(inside);

        assert!(matches!(second.await, Err(Error::Overloaded)));
        assert!(first.await.is_ok());
    }
}
