//! The events that a webhook receiver must be sent again.

use std::time::Duration;

use bson::doc;
use mongodb::options::FindOptions;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::{
    domain::Timestamp,
    features::events::store::Backlog,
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
    /// When it last met a failure that affects every event.
    pub last_outage_at: Option<Timestamp>,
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
        let expires_at = retry.first_failed_at.plus(ABANDONED_AFTER);
        document.append(bson::raw::cstr!("expiresAt"), expires_at.0);

        let write = Write::upsert(&retry.key(), document);
        self.0.write(WEBHOOK_RETRIES, write, deadline).await
    }

    pub async fn remove(&self, retry: &Retry, deadline: Instant) -> Result<(), StoreError> {
        let filter = doc! { "_id": retry.key() };
        let delete = |db: Database| async move { db.delete_one(WEBHOOK_RETRIES, filter).await };
        self.0.run(deadline, delete).await
    }

    /// Returns the retries that are due, without those whose keys are in `except`.
    pub async fn due(
        &self,
        receiver: &str,
        except: Vec<String>,
        limit: usize,
        deadline: Instant,
    ) -> Result<Vec<Retry>, StoreError> {
        let filter = doc! {
            "receiver": receiver,
            "dueAt": { "$lte": Timestamp::now().0 },
            "_id": { "$nin": except },
        };
        let options = FindOptions::builder()
            .sort(doc! { "dueAt": 1 })
            .limit(limit as i64)
            .build();

        let read =
            |db: Database| async move { db.find_all(WEBHOOK_RETRIES, filter, options).await };
        self.0.run(deadline, read).await
    }

    /// Brings the retries forward after an outage, except those whose time the receiver chose.
    pub async fn make_due(&self, receiver: &str, deadline: Instant) -> Result<(), StoreError> {
        let now = Timestamp::now().0;
        let later = doc! { "receiver": receiver, "dueAt": { "$gt": now }, "isAsAsked": false };
        let change = doc! { "$set": { "dueAt": now } };

        let update = |db: Database| async move {
            let retries = db.collection(WEBHOOK_RETRIES);
            db.bounded(retries.update_many(later, change)).await
        };
        self.0.run(deadline, update).await?;
        Ok(())
    }

    /// The events that wait for a retry, if there are any.
    pub async fn backlog(
        &self,
        receiver: &str,
        deadline: Instant,
    ) -> Result<Option<Backlog>, StoreError> {
        let filter = doc! { "receiver": receiver };
        let options = FindOptions::builder()
            .sort(doc! { "event.at": 1 })
            .limit(1)
            .build();

        let read = |db: Database| async move {
            let mut found: Vec<Retry> = db
                .find_all(WEBHOOK_RETRIES, filter.clone(), options)
                .await?;
            let Some(oldest) = found.pop() else {
                return Ok(None);
            };

            let retries = db.collection(WEBHOOK_RETRIES);
            let count = db.bounded(retries.count_documents(filter)).await?;
            Ok(Some(Backlog {
                count: count.cast_signed(),
                oldest: oldest.event.at,
            }))
        };
        self.0.run(deadline, read).await
    }
}
