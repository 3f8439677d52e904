//! Background work that one instance at a time should do.
//!
//! The lease only saves work. Two holders at once, after a pause or with clocks that differ, must be harmless.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};
use uuid::Uuid;

use crate::{
    runtime::{Round, Worker},
    store::{Store, StoreError},
};

/// It is renewed when half of it has passed. Other instances ask for it four times as often as it lasts.
const LEASE_LENGTH: Duration = Duration::from_secs(4);

pub struct Leased<W> {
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
            let is_ours =
                self.store.leases.take(&self.name, &self.holder, self.length, now + self.length).await?;
            self.renew_at = is_ours.then_some(now + self.length / 2);
        }
        Ok(self.renew_at.is_some())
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
        // The pause is spent here, so that the lease is kept through it.
        let work = async {
            let pause = self.worker.round().await?;
            if !pause.is_zero() {
                sleep(pause).await;
            }
            Ok(Duration::ZERO)
        };
        tokio::select! {
            round = work => round,
            lost = self.lease.keep_until_lost() => lost,
        }
    }
}
