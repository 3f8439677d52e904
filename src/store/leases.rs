//! Who holds each lease on background work, in `escrow_state`.

use std::time::Duration;

use bson::{doc, rawdoc};
use tokio::time::Instant;

use super::driver::{
    Database, DbError, Runner, STATE, StoreError, UpdateMode, Write,
    commands::{self, Durability},
};
use crate::domain::Timestamp;

#[derive(Clone)]
pub struct Leases(pub Runner);

impl Leases {
    pub async fn is_held(&self, name: &str, deadline: Instant) -> Result<bool, StoreError> {
        let held = doc! { "_id": format!("lease {name}"), "until": { "$gte": Timestamp::now().0 } };
        let find = |db: Database| async move { Ok(db.find_one(STATE, held).await?.is_some()) };
        self.0.run(deadline, find).await
    }

    /// Takes or renews a lease, and returns whether `holder` has it. Clocks that differ can give
    /// it to two holders at once, so it may only save work, never guard it.
    pub async fn take(
        &self,
        name: &str,
        holder: &str,
        length: Duration,
        deadline: Instant,
    ) -> Result<bool, StoreError> {
        let now = Timestamp::now();
        let free = rawdoc! {
            "_id": format!("lease {name}"),
            "$or": [{ "holder": holder }, { "until": { "$lt": now.0 } }],
        };
        let ours = rawdoc! { "$set": { "holder": holder, "until": now.plus(length).0 } };
        let writes = vec![Write::update(UpdateMode::Upsert, free, ours)];

        let take = |db| async move {
            match commands::send(&db, Durability::Buffered, STATE, writes).await {
                Ok(_) => Ok(true),
                // The upsert collides with someone else's lease.
                Err(DbError::AlreadyExists) => Ok(false),
                Err(error) => Err(error),
            }
        };
        self.0.run(deadline, take).await
    }
}
