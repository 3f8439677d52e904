//! How far reconciliation has come, in `escrow_state`.

use bson::{doc, rawdoc};
use mongodb::options::FindOptions;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{
    StoreError,
    driver::{DbError, Runner, STATE, UpdateMode, Write},
};
use crate::domain::{Id, Timestamp};

const ID: &str = "reconciliation";

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LastRound {
    pub began_at: Timestamp,
    /// Where the pass over all escrows goes on.
    pub after: Option<Id>,
}

#[derive(Clone)]
pub struct Reconciliations(pub(in crate::store) Runner);

impl Reconciliations {
    pub async fn last(&self, deadline: Instant) -> Result<Option<LastRound>, StoreError> {
        self.0
            .run(deadline, |db| async move {
                Ok(db.find_all(STATE, doc! { "_id": ID }, FindOptions::default()).await?.pop())
            })
            .await
    }

    pub async fn finish(&self, round: LastRound, deadline: Instant) -> Result<(), StoreError> {
        let fields = bson::serialize_to_raw_document_buf(&round).map_err(DbError::from)?;
        let finish = Write::update(UpdateMode::Upsert, rawdoc! { "_id": ID }, rawdoc! { "$set": fields });
        self.0.write(STATE, finish, deadline).await
    }
}
