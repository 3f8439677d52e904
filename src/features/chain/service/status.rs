//! How far behind the follower is. Every instance reads it from MongoDB, so all report the same.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    domain::{DiscrepancyKind, Timestamp},
    features::chain::store::ChainStore,
    store::driver::StoreError,
};

pub struct ChainStatus {
    /// In ledgers and in time, for the contract that is furthest behind. None until each has been read once,
    /// and while the node is on another chain.
    pub lag: Option<(u32, Duration)>,
    pub open_discrepancies: u64,
    pub shortfalls: u64,
    /// Whether the node is on another chain than the one that was followed.
    pub has_network_changed: bool,
    /// When the last whole reconciliation began.
    pub reconciled_at: Option<Timestamp>,
}

impl ChainStatus {
    pub async fn read(
        store: &ChainStore,
        contracts: &[String],
        deadline: Instant,
    ) -> Result<Self, StoreError> {
        let (mut lag, mut has_network_changed) = (Some((0, Duration::ZERO)), false);
        for contract in contracts {
            let position = store.follower.get(contract, deadline).await?;
            has_network_changed |= position.as_ref().is_some_and(|it| it.is_lost);
            lag = lag
                .zip(position.filter(|it| !it.is_lost))
                .map(|((ledgers, time), it)| {
                    (
                        it.ledgers_behind.max(ledgers),
                        it.read_until.elapsed().max(time),
                    )
                });
        }
        Ok(Self {
            lag,
            has_network_changed,
            open_discrepancies: store.discrepancies.count_open(None, deadline).await?,
            shortfalls: store
                .discrepancies
                .count_open(Some(DiscrepancyKind::ContractShortfall), deadline)
                .await?,
            reconciled_at: store
                .reconciliations
                .last(deadline)
                .await?
                .map(|it| it.began_at),
        })
    }
}
