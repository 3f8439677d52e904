//! What this feature keeps in MongoDB, and the reads of escrows that only it needs.

mod discrepancies;
mod escrows;
mod numbers;
mod old_reports;
mod progress;
mod retirement;

use bson::doc;

use self::{
    discrepancies::Discrepancies,
    escrows::ChainEscrows,
    numbers::Numbers,
    progress::{FollowerPositions, Reconciliations},
};
pub use self::{
    discrepancies::StoredDiscrepancy,
    numbers::NumberCursor,
    old_reports::{count_old_reports, move_old_reports},
    progress::{FollowerPosition, LastRound},
    retirement::retire,
};
use crate::store::{
    Escrows, Index,
    document::layout,
    driver::{DISCREPANCIES, ESCROWS, Runner},
    users::Users,
};

/// It starts no work and creates no index, so `check` can use it too.
#[derive(Clone)]
pub struct ChainStore {
    pub escrows: Escrows,
    pub chain_escrows: ChainEscrows,
    pub discrepancies: Discrepancies,
    pub follower: FollowerPositions,
    pub reconciliations: Reconciliations,
    pub numbers: Numbers,
    pub users: Users,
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
        }
    }
}

pub fn chain_indexes() -> Vec<Index> {
    let mut indexes = vec![
        Index::new(
            ESCROWS,
            "escrow_release_on_chain",
            doc! { "contractId": 1, "onChainId": 1 },
        ),
        Index::new(
            ESCROWS,
            "escrow_release_changed",
            doc! { "updatedAt": 1, "_id": 1 },
        ),
        Index::new(DISCREPANCIES, "acknowledged", doc! { "order": 1 }).only_with("acknowledged"),
    ];
    for path in layout::UNDONE_HASH_PATHS {
        indexes.push(Index::sparse(ESCROWS, path));
    }
    for flag in ["isOpen", "isWaiting", "isDue", "isStanding"] {
        indexes.push(
            Index::new(DISCREPANCIES, flag, doc! { flag: 1, "order": 1 })
                .only_where(doc! { flag: true }),
        );
    }
    indexes
}
