//! How far the follower has read each contract, in `escrow_state`.

use bson::{RawBson, doc, rawdoc};
use mongodb::options::FindOptions;
use serde::Deserialize;
use tokio::time::Instant;

use super::{
    StoreError,
    driver::{Runner, STATE, UpdateMode, Write},
};
use crate::domain::Timestamp;

/// How far one contract's events have been read.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FollowerPosition {
    pub cursor: String,
    pub ledgers_behind: u32,
    /// The close time of the cursor's ledger, as nearly as it is known.
    pub read_until: Timestamp,
    /// The passphrase of the network that was read.
    pub network: Option<String>,
    /// Whether the node is on another chain now, so that the cursor means nothing there.
    #[serde(default)]
    pub is_lost: bool,
}

#[derive(Clone)]
pub struct FollowerPositions(pub(in crate::store) Runner);

impl FollowerPositions {
    pub async fn get(
        &self,
        contract: &str,
        deadline: Instant,
    ) -> Result<Option<FollowerPosition>, StoreError> {
        let filter = doc! { "_id": format!("follower {contract}") };
        self.0
            .run(
                deadline,
                |db| async move { Ok(db.find_all(STATE, filter, FindOptions::default()).await?.pop()) },
            )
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
            "$set": { "ledgersBehind": i64::from(position.ledgers_behind), "readUntil": position.read_until.0, "network": position.network.map_or(RawBson::Null, RawBson::from), "isLost": position.is_lost },
        };
        let advance =
            Write::update(UpdateMode::Upsert, rawdoc! { "_id": format!("follower {contract}") }, change);
        self.0.write(STATE, advance, deadline).await
    }
}
