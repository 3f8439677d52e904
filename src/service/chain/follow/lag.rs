//! How far behind the follower is. Every instance reads it from MongoDB, so all report the same.

use std::time::Duration;

use tokio::time::Instant;

use crate::store::{Store, StoreError};

pub struct ChainStatus {
    /// In ledgers and in time, for the contract that is furthest behind. None until each has been read once,
    /// and while the node is on another chain.
    pub lag: Option<(u32, Duration)>,
    pub open_discrepancies: u64,
}

impl ChainStatus {
    pub async fn read(store: &Store, contracts: &[String], deadline: Instant) -> Result<Self, StoreError> {
        let mut lag = Some((0, Duration::ZERO));
        for contract in contracts {
            let position = store.follower.get(contract, deadline).await?.filter(|it| !it.is_lost);
            lag = lag.zip(position).map(|((ledgers, time), it)| {
                (it.ledgers_behind.max(ledgers), it.read_until.elapsed().max(time))
            });
        }
        Ok(Self { lag, open_discrepancies: store.discrepancies.count_open(deadline).await? })
    }
}
