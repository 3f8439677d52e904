//! A bound on how many may do something at once, of which no one caller can take all.

use std::{sync::Arc, time::Duration};

use moka::{policy::EvictionPolicy, sync::Cache};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use crate::service::Error;

const MAX_REMEMBERED_CALLERS: u64 = 10_000;

pub struct Turns {
    shared: Arc<Semaphore>,
    per_caller: usize,
    callers: Cache<String, Arc<Semaphore>>,
}

pub struct Turn {
    _permits: [OwnedSemaphorePermit; 2],
}

impl Turns {
    pub fn new(in_all: usize, per_caller: usize) -> Self {
        let callers =
            Cache::builder().max_capacity(MAX_REMEMBERED_CALLERS).eviction_policy(EvictionPolicy::lru());
        Self { shared: Arc::new(Semaphore::new(in_all)), per_caller, callers: callers.build() }
    }

    /// A caller's further requests wait behind their own, and so in nobody else's way.
    pub async fn take(&self, user: &str, wait: Duration) -> Result<Turn, Error> {
        let own = self.callers.get_with_by_ref(user, || Arc::new(Semaphore::new(self.per_caller)));
        let both = async {
            Some([own.acquire_owned().await.ok()?, Arc::clone(&self.shared).acquire_owned().await.ok()?])
        };
        Ok(Turn { _permits: timeout(wait, both).await.ok().flatten().ok_or(Error::Overloaded)? })
    }
}
