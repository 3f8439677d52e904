//! The bound on requests in flight, and the drain at shutdown.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

use super::Error;

/// Operators get places of their own: they need the dashboard most under overload.
const ADMIN_PLACES: usize = 32;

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

    /// Never waits.
    pub fn enter(&self, lane: Lane) -> Result<Pass, Error> {
        let places = match lane {
            Lane::Escrow => &self.escrow_places,
            Lane::Admin => &self.admin_places,
        };
        let token = self.tasks.token();
        match Arc::clone(places).try_acquire_owned() {
            Ok(place) if !self.is_closed() => Ok(Pass { _place: place, _holds_up_shutdown: token }),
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
