//! The events that a webhook receiver must be sent again.

use std::time::Duration;

use bson::doc;
use mongodb::options::FindOptions;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::{
    domain::Timestamp,
    store::{
        StoredEvent,
        driver::{Database, DbError, Runner, StoreError, Write},
    },
};

pub const WEBHOOK_RETRIES: &str = "escrow_webhook_retries";

/// Clears away the retries of a receiver that is no longer configured.
const ABANDONED_AFTER: Duration = Duration::from_secs(30 * 24 * 60 * 60);

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Retry {
    pub receiver: String,
    pub event: StoredEvent,
    pub failures: u32,
    pub first_failed_at: Timestamp,
    pub due_at: Timestamp,
    /// Whether the receiver itself asked for that time.
    pub is_as_asked: bool,
}

impl Retry {
    pub fn key(&self) -> String {
        format!("{} {}", self.receiver, self.event.id)
    }
}

#[derive(Clone)]
pub struct Retries(pub Runner);

impl Retries {
    pub async fn save(&self, retry: &Retry, deadline: Instant) -> Result<(), StoreError> {
        let mut document = bson::serialize_to_raw_document_buf(retry).map_err(DbError::from)?;
        document.append(
            bson::raw::cstr!("expiresAt"),
            retry.first_failed_at.plus(ABANDONED_AFTER).0,
        );
        self.0
            .write(
                WEBHOOK_RETRIES,
                Write::upsert(&retry.key(), document),
                deadline,
            )
            .await
    }

    pub async fn remove(&self, retry: &Retry, deadline: Instant) -> Result<(), StoreError> {
        let filter = doc! { "_id": retry.key() };
        self.0
            .run(deadline, |db| async move {
                db.delete_one(WEBHOOK_RETRIES, filter).await
            })
            .await
    }

    /// Returns the retries that are due, without those whose keys are in `except`.
    pub async fn due(
        &self,
        receiver: &str,
        except: Vec<String>,
        limit: usize,
        deadline: Instant,
    ) -> Result<Vec<Retry>, StoreError> {
        let filter = doc! { "receiver": receiver, "dueAt": { "$lte": Timestamp::now().0 }, "_id": { "$nin": except } };
        let options = FindOptions::builder()
            .sort(doc! { "dueAt": 1 })
            .limit(limit as i64)
            .build();
        self.0
            .run(deadline, |db| async move {
                db.find_all(WEBHOOK_RETRIES, filter, options).await
            })
            .await
    }

    /// Brings the retries forward after an outage, except those whose time the receiver chose.
    pub async fn make_due(&self, receiver: &str, deadline: Instant) -> Result<(), StoreError> {
        let now = Timestamp::now().0;
        let later = doc! { "receiver": receiver, "dueAt": { "$gt": now }, "isAsAsked": false };
        let update = |db: Database| async move {
            let retries = db.collection(WEBHOOK_RETRIES);
            db.bounded(retries.update_many(later, doc! { "$set": { "dueAt": now } }))
                .await
        };
        self.0.run(deadline, update).await.map(drop)
    }

    /// How many retries there are, and the time of the oldest event among them.
    pub async fn backlog(
        &self,
        receiver: &str,
        deadline: Instant,
    ) -> Result<Option<(i64, Timestamp)>, StoreError> {
        let filter = doc! { "receiver": receiver };
        let options = FindOptions::builder()
            .sort(doc! { "event.at": 1 })
            .limit(1)
            .build();
        let read = |db: Database| async move {
            let oldest: Option<Retry> = db
                .find_all(WEBHOOK_RETRIES, filter.clone(), options)
                .await?
                .pop();
            let Some(oldest) = oldest else {
                return Ok(None);
            };
            let count = db
                .bounded(db.collection(WEBHOOK_RETRIES).count_documents(filter))
                .await?;
            Ok(Some((count.cast_signed(), oldest.event.at)))
        };
        self.0.run(deadline, read).await
    }
}
