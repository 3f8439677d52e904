//! How far behind the follower is. Every instance reads it from MongoDB, so all report the same.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    domain::{DiscrepancyKind, Timestamp},
    features::chain::store::{BalanceFigures, ChainStore, FollowerPosition},
    store::driver::StoreError,
};

pub struct ChainStatus {
    /// In ledgers and in time, for the contract that is furthest behind. None until each has been
    /// read once, and while the node is on another chain.
    pub lag: Option<(u32, Duration)>,
    pub open_discrepancies: u64,
    pub shortfalls: u64,
    /// Whether the node is on another chain than the one that was followed.
    pub has_network_changed: bool,
    /// When the last whole reconciliation began.
    pub reconciled_at: Option<Timestamp>,
    /// As of then.
    pub balances: Vec<BalanceFigures>,
}

impl ChainStatus {
    pub async fn read(
        store: &ChainStore,
        contracts: &[String],
        deadline: Instant,
    ) -> Result<Self, StoreError> {
        let mut positions = Vec::new();
        for contract in contracts {
            positions.push(store.follower.get(contract, deadline).await?);
        }
        let lag = greatest_lag(&positions);
        let has_network_changed = positions.iter().flatten().any(|position| position.is_lost);

        let open_discrepancies = store.discrepancies.count_open(None, deadline).await?;
        let shortfalls = store
            .discrepancies
            .count_open(Some(DiscrepancyKind::ContractShortfall), deadline)
            .await?;
        let last_round = store.reconciliations.last(deadline).await?;

        Ok(Self {
            lag,
            open_discrepancies,
            shortfalls,
            has_network_changed,
            reconciled_at: last_round.as_ref().map(|round| round.began_at),
            balances: last_round.map(|round| round.balances).unwrap_or_default(),
        })
    }
}

fn greatest_lag(positions: &[Option<FollowerPosition>]) -> Option<(u32, Duration)> {
    let mut ledgers = 0;
    let mut time = Duration::ZERO;

    for position in positions {
        let position = position.as_ref()?;
        if position.is_lost {
            return None;
        }

        ledgers = position.ledgers_behind.max(ledgers);
        time = position.read_until.elapsed().max(time);
    }

    Some((ledgers, time))
}
