//! Background work that one instance at a time should do.
//!
//! The lease only saves work. Two holders at once, after a pause or with clocks that differ, must be harmless.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};
use uuid::Uuid;

use crate::{
    runtime::{Round, Worker},
    store::{Store, driver::StoreError},
};

/// It is renewed when half of it has passed. Other instances ask for it four times as often as it lasts.
const LEASE_LENGTH: Duration = Duration::from_secs(4);

/// A holder whose rounds have all failed for this long lets another instance try.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Leased<W> {
    failing_since: Option<Instant>,
    lease: Lease,
    worker: W,
}

struct Lease {
    store: Store,
    name: String,
    holder: String,
    length: Duration,
    /// None while it is not held.
    renew_at: Option<Instant>,
}

impl<W> Leased<W> {
    pub fn new(store: Store, name: impl Into<String>, worker: W) -> Self {
        Self {
            lease: Lease {
                store,
                name: name.into(),
                holder: Uuid::new_v4().to_string(),
                length: LEASE_LENGTH,
                renew_at: None,
            },
            worker,
            failing_since: None,
        }
    }

    pub fn lasting(mut self, length: Duration) -> Self {
        self.lease.length = length;
        self
    }
}

impl Lease {
    async fn is_held(&mut self) -> Result<bool, StoreError> {
        let now = Instant::now();
        if self.renew_at.is_none_or(|at| at <= now) {
            let is_ours = self
                .store
                .leases
                .take(&self.name, &self.holder, self.length, now + self.length)
                .await?;
            self.renew_at = is_ours.then_some(now + self.length / 2);
        }
        Ok(self.renew_at.is_some())
    }

    /// Stays away long enough for every other instance to ask.
    async fn give_up(&mut self) {
        self.renew_at = None;
        // If this fails, the lease runs out by itself.
        self.store
            .leases
            .take(
                &self.name,
                &self.holder,
                Duration::ZERO,
                Instant::now() + self.length / 4,
            )
            .await
            .ok();
        sleep(self.length * 3 / 4).await;
    }

    async fn keep_until_lost(&mut self) -> Round {
        while let Some(at) = self.renew_at {
            sleep_until(at).await;
            self.is_held().await?;
        }
        Ok(self.length / 4)
    }
}

impl<W: Worker> Worker for Leased<W> {
    async fn round(&mut self) -> Round {
        if !self.lease.is_held().await? {
            return Ok(self.lease.length / 4);
        }
        let began = Instant::now();
        // The pause is spent here, so that the lease is kept through it.
        let work = async {
            let pause = self.worker.round().await?;
            if !pause.is_zero() {
                sleep(pause).await;
            }
            Ok(Duration::ZERO)
        };
        let round = tokio::select! {
            round = work => round,
            lost = self.lease.keep_until_lost() => lost,
        };
        self.failing_since = round.is_err().then(|| self.failing_since.unwrap_or(began));
        if self
            .failing_since
            .take_if(|since| since.elapsed() >= PATIENCE)
            .is_some()
        {
            self.lease.give_up().await;
        }
        round
    }
}
