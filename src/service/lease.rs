//! Background work that one instance at a time should do.
//!
//! The lease only saves work. Two holders at once, after a pause or with clocks that differ, must
//! be harmless.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};
use uuid::Uuid;

use crate::{
    runtime::{Round, Worker},
    store::{Store, driver::StoreError},
};

/// The holder renews its lease after half of this time. Other instances ask after each quarter.
const LEASE_LENGTH: Duration = Duration::from_secs(4);

/// A holder whose rounds have all failed for this long lets another instance try.
const PATIENCE: Duration = Duration::from_secs(3);

const RENEWAL_RETRY_DELAY: Duration = Duration::from_millis(200);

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
    /// Takes or renews the lease, unless it is ours and not yet due for renewal.
    async fn renew_if_due(&mut self) -> Result<(), StoreError> {
        let now = Instant::now();
        if self.renew_at.is_some_and(|renew_at| renew_at > now) {
            return Ok(());
        }

        let is_ours = self
            .store
            .leases
            .take(&self.name, &self.holder, self.length, now + self.length / 2)
            .await?;
        self.renew_at = if is_ours {
            Some(now + self.length / 2)
        } else {
            None
        };
        Ok(())
    }

    fn is_held(&self) -> bool {
        self.renew_at.is_some()
    }

    /// Ends the lease, and stays away long enough for every other instance to ask.
    async fn give_up(&mut self) {
        self.renew_at = None;

        // If this fails, the lease runs out by itself.
        let deadline = Instant::now() + self.length / 4;
        self.store
            .leases
            .take(&self.name, &self.holder, Duration::ZERO, deadline)
            .await
            .ok();

        sleep(self.length * 3 / 4).await;
    }

    /// A renewal that fails is no loss. Ending the work for it would let a failover undo a long
    /// round, although no other instance could take the lease meanwhile either.
    async fn keep_until_lost(&mut self) -> Round {
        while let Some(at) = self.renew_at {
            sleep_until(at).await;
            if self.renew_if_due().await.is_err() {
                sleep(RENEWAL_RETRY_DELAY).await;
            }
        }
        Ok(self.length / 4)
    }
}

impl<W: Worker> Worker for Leased<W> {
    async fn round(&mut self) -> Round {
        self.lease.renew_if_due().await?;
        if !self.lease.is_held() {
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

        if round.is_ok() {
            self.failing_since = None;
            return round;
        }

        let failing_since = *self.failing_since.get_or_insert(began);
        if failing_since.elapsed() >= PATIENCE {
            self.failing_since = None;
            self.lease.give_up().await;
        }
        round
    }
}
