//! Bounds connections that have shown no valid token.
//!
//! Each may hold a buffer of unfinished headers. A genuine client is in that state only for a
//! moment, so when there are too many, the oldest is closed.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use tokio_util::sync::CancellationToken;

/// The connections are kept in their order of arrival.
#[derive(Clone)]
pub struct AnonymousConnections {
    all: Arc<Mutex<BTreeMap<u64, CancellationToken>>>,
    limit: usize,
}

#[derive(PartialEq)]
pub enum Eviction {
    ClosedOldest,
    NoneToClose,
}

impl AnonymousConnections {
    pub fn up_to(limit: usize) -> Self {
        Self {
            all: Arc::default(),
            limit,
        }
    }

    pub fn evict_oldest(&self) -> Eviction {
        let mut all = self.lock();
        let Some((_, oldest)) = all.pop_first() else {
            return Eviction::NoneToClose;
        };

        oldest.cancel();
        Eviction::ClosedOldest
    }

    /// `number` must be higher for each later connection.
    pub fn add(&self, number: u64) -> Peer {
        let evicted = CancellationToken::new();

        let mut all = self.lock();
        if all.len() >= self.limit
            && let Some((_, oldest)) = all.pop_first()
        {
            oldest.cancel();
        }
        all.insert(number, evicted.clone());

        Peer {
            number,
            anonymous: self.clone(),
            evicted,
        }
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<u64, CancellationToken>> {
        self.all.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Peer {
    number: u64,
    anonymous: AnonymousConnections,
    pub evicted: CancellationToken,
}

impl Peer {
    pub fn mark_authenticated(&self) {
        self.anonymous.lock().remove(&self.number);
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.anonymous.lock().remove(&self.number);
    }
}
