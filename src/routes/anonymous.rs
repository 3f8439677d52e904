//! Bounds the connections that have sent data but no valid token.
//!
//! Each may hold a buffer of unfinished headers. A genuine client is in that state only for a
//! moment, so when there are too many, the oldest is closed.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use tokio_util::sync::CancellationToken;

const MAX_ANONYMOUS: usize = 512;

/// By order of arrival.
#[derive(Clone, Default)]
pub struct AnonymousConnections(Arc<Mutex<BTreeMap<u64, CancellationToken>>>);

impl AnonymousConnections {
    /// `number` must be higher for each later connection.
    pub fn add(&self, number: u64) -> Peer {
        let (evicted, mut all) = (CancellationToken::new(), self.lock());
        if all.len() >= MAX_ANONYMOUS
            && let Some((_, oldest)) = all.pop_first()
        {
            oldest.cancel();
        }
        all.insert(number, evicted.clone());
        Peer { number, anonymous: self.clone(), evicted }
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<u64, CancellationToken>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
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
