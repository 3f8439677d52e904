//! How far behind the follower is. Every instance reads it from MongoDB, so all report the same.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{
    runtime::{Metrics, Round, Worker},
    store::{Store, StoreError},
};

const TIMEOUT: Duration = Duration::from_secs(8);
const INTERVAL: Duration = Duration::from_secs(2);

pub struct ChainStatus {
    /// In ledgers and in time, for the contract that is furthest behind. None until each has been read once.
    pub lag: Option<(u32, Duration)>,
    pub open_discrepancies: u64,
}

impl ChainStatus {
    pub async fn read(store: &Store, contracts: &[String], deadline: Instant) -> Result<Self, StoreError> {
        let mut lag = Some((0, Duration::ZERO));
        for contract in contracts {
            let position = store.follower.get(contract, deadline).await?;
            lag = lag.zip(position).map(|((ledgers, time), it)| {
                (it.ledgers_behind.max(ledgers), it.read_until.elapsed().max(time))
            });
        }
        Ok(Self { lag, open_discrepancies: store.discrepancies.count_open(deadline).await? })
    }
}

pub struct LagMonitor {
    pub store: Store,
    pub contracts: Vec<String>,
    pub metrics: Arc<Metrics>,
}

impl Worker for LagMonitor {
    async fn round(&mut self) -> Round {
        let status = ChainStatus::read(&self.store, &self.contracts, Instant::now() + TIMEOUT).await?;
        // A follower that has never read anything is as far behind as can be.
        let (ledgers, seconds) = status
            .lag
            .map_or((f64::INFINITY, f64::INFINITY), |(ledgers, time)| (ledgers.into(), time.as_secs_f64()));
        self.metrics.follower_lag_ledgers.get_or_create(&Vec::new()).set(ledgers);
        self.metrics.follower_lag_seconds.get_or_create(&Vec::new()).set(seconds);
        self.metrics.open_discrepancies.get_or_create(&Vec::new()).set(status.open_discrepancies as f64);
        Ok(INTERVAL)
    }
}
