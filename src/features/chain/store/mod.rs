//! What this feature keeps in MongoDB, and the reads of escrows that only it needs.

mod discrepancies;
mod escrows;
mod format_4;
mod inbox;
mod numbers;
mod old_reports;
mod progress;
mod retirement;

use bson::doc;
use tokio::time::Instant;

pub use self::{
    discrepancies::Acknowledged,
    escrows::UnreadableEscrow,
    format_4::{convert_old_discrepancies, count_old_discrepancies},
    inbox::{InboxEntry, Obstacle},
    numbers::NumberCursor,
    old_reports::{count_old_reports, move_old_reports},
    progress::{BalanceFigures, FOLLOWER_LEASE, FollowerPosition, LastRound},
    retirement::retire,
};
use self::{
    discrepancies::Discrepancies,
    escrows::ChainEscrows,
    inbox::{INBOX, Inbox},
    numbers::Numbers,
    progress::{FollowerPositions, Reconciliations},
};
use crate::store::{
    Escrows, Index, Leases,
    document::layout,
    driver::{DISCREPANCIES, ESCROWS, Runner, StoreError},
    users::Users,
};

/// It starts no work and creates no index, so `check` can use it too.
#[derive(Clone)]
pub struct ChainStore {
    pub escrows: Escrows,
    pub chain_escrows: ChainEscrows,
    pub discrepancies: Discrepancies,
    pub inbox: Inbox,
    pub follower: FollowerPositions,
    pub reconciliations: Reconciliations,
    pub numbers: Numbers,
    pub users: Users,
    pub leases: Leases,
}

impl ChainStore {
    pub fn new(runner: &Runner) -> Self {
        Self {
            escrows: Escrows(runner.clone()),
            chain_escrows: ChainEscrows(runner.clone()),
            discrepancies: Discrepancies(runner.clone()),
            follower: FollowerPositions(runner.clone()),
            reconciliations: Reconciliations(runner.clone()),
            numbers: Numbers(runner.clone()),
            users: Users(runner.clone()),
            leases: Leases(runner.clone()),
            inbox: Inbox(runner.clone()),
        }
    }

    pub async fn convert_old_discrepancies(&self, deadline: Instant) -> Result<(), StoreError> {
        let runner = &self.discrepancies.0;
        runner
            .run(deadline, |db| async move {
                format_4::convert_old_discrepancies(&db).await
            })
            .await
    }
}

pub fn chain_indexes() -> Vec<Index> {
    let mut indexes = vec![
        Index::new(
            ESCROWS,
            "escrow_release_on_chain",
            doc! { "contractId": 1, "onChainId": 1 },
        ),
        Index::new(DISCREPANCIES, "acknowledged", doc! { "order": 1 }).only_with("acknowledged"),
        Index::new(DISCREPANCIES, "by_status", doc! { "status": 1, "order": 1 }),
        Index::new(INBOX, "by_due_time", doc! { "contractId": 1, "dueAt": 1 }),
    ];
    for path in layout::UNDONE_HASH_PATHS {
        indexes.push(Index::sparse(ESCROWS, path));
    }
    indexes
}
