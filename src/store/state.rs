//! The `escrow_state` collection: leases, and how far the follower has read.

use std::time::Duration;

use bson::{doc, rawdoc};
use mongodb::options::FindOptions;
use serde::Deserialize;
use tokio::time::Instant;

use super::{
    DbError, Store, StoreError,
    database::STATE,
    document::{UpdateMode, Write},
    statement::{self, Durability},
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
}

impl Store {
    /// Takes or renews a lease, and returns whether `holder` has it. Clocks that differ can give
    /// it to two holders at once, so it may only save work, never guard it.
    pub async fn lease(
        &self,
        name: &str,
        holder: &str,
        length: Duration,
        deadline: Instant,
    ) -> Result<bool, StoreError> {
        let now = Timestamp::now();
        let free = rawdoc! { "_id": format!("lease {name}"), "$or": [{ "holder": holder }, { "until": { "$lt": now.0 } }] };
        let take = Write::update(
            UpdateMode::Upsert,
            free,
            rawdoc! { "$set": { "holder": holder, "until": now.plus(length).0 } },
        );
        self.run(deadline, |db| async move {
            match statement::send(&db, Durability::Buffered, STATE, vec![take]).await {
                Ok(_) => Ok(true),
                // The upsert collides with someone else's lease.
                Err(DbError::Stale) => Ok(false),
                Err(error) => Err(error),
            }
        })
        .await
    }

    pub async fn follower_position(
        &self,
        contract: &str,
        deadline: Instant,
    ) -> Result<Option<FollowerPosition>, StoreError> {
        let filter = doc! { "_id": format!("follower {contract}") };
        self.run(
            deadline,
            |db| async move { Ok(db.find_all(STATE, filter, FindOptions::default()).await?.pop()) },
        )
        .await
    }

    /// Cursors sort as text, so neither a lagging node nor a second follower can move it back.
    pub async fn advance_follower(
        &self,
        contract: &str,
        position: FollowerPosition,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let change = rawdoc! {
            "$max": { "cursor": position.cursor },
            "$set": { "ledgersBehind": i64::from(position.ledgers_behind), "readUntil": position.read_until.0 },
        };
        let advance =
            Write::update(UpdateMode::Upsert, rawdoc! { "_id": format!("follower {contract}") }, change);
        self.run(deadline, |db| async move {
            statement::send(&db, Durability::Durable, STATE, vec![advance]).await.map(drop)
        })
        .await
    }
}
