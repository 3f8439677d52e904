//! The cache of settled escrows, kept true across a restore of the database.
//!
//! Every fill first raises a counter in MongoDB, and Redis remembers the highest value. A restore takes the
//! counter back, so the next one to raise it sees that, and starts a generation in which no earlier entry counts.

use std::time::Duration;

use tokio::{sync::Mutex, time::Instant};

use crate::{
    domain::{Escrow, EscrowRef},
    redis::Cache,
    store::Store,
};

/// A read trusts what was last seen of the generation for this long.
const MAX_AGE: Duration = Duration::from_millis(250);
const TIMEOUT: Duration = Duration::from_millis(250);

#[derive(Clone, Default)]
struct Generation {
    name: Option<String>,
    asked_at: Option<Instant>,
    was_answered: bool,
}

pub struct CachedEscrows {
    pub cache: Cache,
    store: Store,
    /// Requests that wait here share the next answer.
    generation: Mutex<Generation>,
}

impl CachedEscrows {
    pub fn new(cache: Cache, store: Store) -> Self {
        Self { cache, store, generation: Mutex::default() }
    }

    /// While MongoDB does not answer, the last generation stands.
    async fn generation_since(&self, since: Option<Instant>) -> Generation {
        let mut known = self.generation.lock().await;
        let has_just_failed =
            !known.was_answered && known.asked_at.is_some_and(|at| at.elapsed() < TIMEOUT + MAX_AGE);
        if !has_just_failed && (known.asked_at.is_none() || known.asked_at < since) {
            let now = Instant::now();
            let name = self
                .cache
                .generation(async { self.store.probes.next_number(now + TIMEOUT).await.ok() })
                .await;
            *known = Generation {
                asked_at: Some(now),
                was_answered: name.is_some(),
                name: name.or(known.name.take()),
            };
        }
        known.clone()
    }

    /// The escrow if it is cached. Otherwise the generation, for [`CachedEscrows::fill`].
    pub async fn get(&self, name: &EscrowRef) -> Result<Escrow, Option<String>> {
        if !self.cache.may_hold(name) {
            return Err(None);
        }
        let generation = self.generation_since(Instant::now().checked_sub(MAX_AGE)).await.name.ok_or(None)?;
        self.cache.get(name, &generation).await.ok_or(Some(generation))
    }

    /// `generation` is from before the escrow was read.
    pub async fn fill(&self, name: &EscrowRef, escrow: &Escrow, generation: &str) {
        if self.cache.would_keep(name, escrow)
            && self.generation_since(Some(Instant::now())).await.was_answered
        {
            self.cache.fill(name, escrow, generation).await;
        }
    }
}
