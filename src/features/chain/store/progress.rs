//! How far the follower and reconciliation have come, in `escrow_state`.

use bson::{RawBson, rawdoc};
use serde::{Deserialize, Serialize};
use serde_with::{As, DisplayFromStr};
use tokio::time::Instant;

use super::numbers::NumberCursor;
use crate::{
    domain::{Amount, Asset, Id, Timestamp},
    store::driver::{DbError, Runner, STATE, StoreError, Write},
};

/// The name of the lease of the one instance that follows the chain.
pub const FOLLOWER_LEASE: &str = "follower";

const RECONCILIATION: &str = "reconciliation";

/// The `_id` of a contract's [`FollowerPosition`].
pub fn follower_id(contract: &str) -> String {
    format!("follower {contract}")
}

/// How far one contract's events have been read.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FollowerPosition {
    pub cursor: String,
    pub ledgers_behind: u32,
    /// Everything before this time has been read.
    pub read_until: Timestamp,
    /// The passphrase of the network that was read.
    pub network: Option<String>,
    /// Whether the node is on another chain now, so that the cursor means nothing there.
    #[serde(default)]
    pub is_lost: bool,
}

#[derive(Clone)]
pub struct FollowerPositions(pub Runner);

impl FollowerPositions {
    pub async fn get(
        &self,
        contract: &str,
        deadline: Instant,
    ) -> Result<Option<FollowerPosition>, StoreError> {
        self.0
            .find_by_id(STATE, follower_id(contract), deadline)
            .await
    }

    /// Cursors sort as text, so neither a lagging node nor a second follower can move it back.
    pub async fn advance(
        &self,
        contract: &str,
        position: FollowerPosition,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let change = rawdoc! {
            "$max": { "cursor": position.cursor },
            "$set": {
                "ledgersBehind": i64::from(position.ledgers_behind),
                "readUntil": position.read_until.0,
                "network": position.network.map_or(RawBson::Null, RawBson::from),
                "isLost": position.is_lost,
            },
        };
        let upsert = Write::upsert(&follower_id(contract), change);
        self.0.write(STATE, upsert, deadline).await
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LastRound {
    pub began_at: Timestamp,
    /// Where the pass over all escrows goes on.
    pub after: Option<Id>,
    /// Where the pass over each contract's numbers goes on, unless it starts again.
    #[serde(default)]
    pub numbers: Vec<NumberCursor>,
    #[serde(default)]
    pub balances: Vec<BalanceFigures>,
}

impl LastRound {
    pub fn starting_now() -> Self {
        Self {
            began_at: Timestamp::now(),
            after: None,
            numbers: Vec::new(),
            balances: Vec::new(),
        }
    }
}

/// What a contract held of one asset, and what it owed.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BalanceFigures {
    pub contract_id: String,
    pub asset: Asset,
    #[serde(with = "As::<DisplayFromStr>")]
    pub balance: Amount,
    #[serde(with = "As::<DisplayFromStr>")]
    pub debt: Amount,
}

#[derive(Clone)]
pub struct Reconciliations(pub Runner);

impl Reconciliations {
    pub async fn last(&self, deadline: Instant) -> Result<Option<LastRound>, StoreError> {
        self.0
            .find_by_id(STATE, RECONCILIATION.to_owned(), deadline)
            .await
    }

    pub async fn finish(&self, round: &LastRound, deadline: Instant) -> Result<(), StoreError> {
        let fields = bson::serialize_to_raw_document_buf(round).map_err(DbError::from)?;
        let upsert = Write::upsert(RECONCILIATION, rawdoc! { "$set": fields });
        self.0.write(STATE, upsert, deadline).await
    }
}
