//! The limit on heavy reads, of which each caller has a share.

use std::sync::Arc;

use moka::{policy::EvictionPolicy, sync::Cache};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout},
};

use crate::service::{call::Call, error::Error};

const MAX_REMEMBERED_CALLERS: u64 = 10_000;

/// How many reads may run at once.
#[derive(Clone, Copy)]
pub struct Share {
    pub in_all: usize,
    pub per_caller: usize,
}

pub struct Turns {
    /// Staff and finance.
    operators: Group,
    /// Drivers and customers are many, so they wait apart and cannot keep operators waiting.
    public: Group,
}

struct Group {
    shared: Arc<Semaphore>,
    per_caller: usize,
    callers: Cache<String, Arc<Semaphore>>,
}

pub struct Turn {
    _own: OwnedSemaphorePermit,
    _shared: OwnedSemaphorePermit,
}

impl Turns {
    pub fn new(operators: Share, public: Share) -> Self {
        Self {
            operators: Group::new(operators),
            public: Group::new(public),
        }
    }

    /// Waits for half of the request's time at most, since the work needs the rest.
    pub async fn take(&self, call: &Call) -> Result<Turn, Error> {
        let caller = &call.claimed.caller;
        let group = if caller.sees_every_escrow() {
            &self.operators
        } else {
            &self.public
        };

        let wait = call.deadline.saturating_duration_since(Instant::now()) / 2;
        match timeout(wait, group.take(&caller.user_id)).await {
            Ok(Some(turn)) => Ok(turn),
            _ => Err(Error::Overloaded),
        }
    }
}

impl Group {
    fn new(share: Share) -> Self {
        let callers = Cache::builder()
            .max_capacity(MAX_REMEMBERED_CALLERS)
            .eviction_policy(EvictionPolicy::lru())
            .build();
        Self {
            shared: Arc::new(Semaphore::new(share.in_all)),
            per_caller: share.per_caller,
            callers,
        }
    }

    /// A caller's further requests wait behind their own, and so in nobody else's way.
    async fn take(&self, user_id: &str) -> Option<Turn> {
        let own = self
            .callers
            .get_with_by_ref(user_id, || Arc::new(Semaphore::new(self.per_caller)));
        let own = own.acquire_owned().await.ok()?;

        let shared = Arc::clone(&self.shared).acquire_owned().await.ok()?;
        Some(Turn {
            _own: own,
            _shared: shared,
        })
    }
}
