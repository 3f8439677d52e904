//! Escrows that another transaction holds.
//!
//! One conflict aborts a whole shared transaction. So an escrow that keeps conflicting is set
//! aside: its commands run alone, and all of them share a small budget of failed attempts.

use std::time::Duration;

use moka::future::Cache;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, sleep, timeout_at},
};

use crate::domain::Id;

const MAX_ESCROWS: u64 = 10_000;
const FORGET_AFTER: Duration = Duration::from_secs(30);
/// Together these allow 20 failed attempts a second.
const CONCURRENT_ATTEMPTS: usize = 4;
const PAUSE_AFTER_CONFLICT: Duration = Duration::from_millis(200);

pub struct ContendedEscrows {
    ids: Cache<Id, ()>,
    attempts: Semaphore,
}

impl ContendedEscrows {
    pub fn new() -> Self {
        let ids = Cache::builder()
            .max_capacity(MAX_ESCROWS)
            .time_to_live(FORGET_AFTER)
            .build();
        Self {
            ids,
            attempts: Semaphore::new(CONCURRENT_ATTEMPTS),
        }
    }

    pub fn contains(&self, escrow: Id) -> bool {
        self.ids.contains_key(&escrow)
    }

    pub async fn insert(&self, escrow: Id) {
        self.ids.insert(escrow, ()).await;
    }

    pub async fn remove(&self, escrow: Id) {
        self.ids.invalidate(&escrow).await;
    }

    /// First come, first served. None if no attempt could start by `deadline`.
    pub async fn wait_for_attempt(&self, deadline: Instant) -> Option<SemaphorePermit<'_>> {
        let Ok(Ok(permit)) = timeout_at(deadline, self.attempts.acquire()).await else {
            return None;
        };
        if Instant::now() >= deadline {
            return None;
        }
        Some(permit)
    }

    /// The permit is kept during the pause, which is what limits the rate.
    pub async fn pause_after_conflict(&self, _permit: SemaphorePermit<'_>, deadline: Instant) {
        timeout_at(deadline, sleep(PAUSE_AFTER_CONFLICT)).await.ok();
    }
}
