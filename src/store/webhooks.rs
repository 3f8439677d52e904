//! Each webhook receiver's position in the feed, and the events that it must be sent again.

use std::time::Duration;

use bson::{RawDocumentBuf, doc, rawdoc};
use mongodb::options::FindOptions;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{
    DbError, Position, Store, StoreError, StoredEvent,
    database::{STATE, WEBHOOK_RETRIES},
    document::{UpdateMode, Write},
    statement::{self, Durability},
};
use crate::domain::Timestamp;

/// Clears away the retries of a receiver that is no longer configured.
const ABANDONED_AFTER: Duration = Duration::from_secs(30 * 24 * 60 * 60);

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReceiverState {
    /// Every event before it has been sent, or has a retry.
    pub position: Position,
    /// Counts replays, so that a sender notices one even if it moved the position nowhere.
    pub replays: i64,
    /// When it answered 410.
    pub stopped_at: Option<Timestamp>,
    pub last_error: Option<LastError>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct LastError {
    pub message: String,
    pub at: Timestamp,
}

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

fn state_id(receiver: &str) -> String {
    format!("webhook {receiver}")
}

fn stored(position: Position) -> RawDocumentBuf {
    rawdoc! { "batch": position.batch, "index": position.index }
}

impl Store {
    async fn write_one(
        &self,
        collection: &'static str,
        write: Write,
        deadline: Instant,
    ) -> Result<usize, StoreError> {
        self.run(deadline, |db| async move {
            statement::send(&db, Durability::Durable, collection, vec![write]).await
        })
        .await
    }

    /// A new receiver gets the events from now on.
    pub async fn register_receiver(&self, receiver: &str, deadline: Instant) -> Result<(), StoreError> {
        let fields = rawdoc! { "position": stored(Position::start_of(self.feed_head(deadline).await? + 1)), "replays": 0_i64 };
        let register = Write::update(
            UpdateMode::Upsert,
            rawdoc! { "_id": state_id(receiver) },
            rawdoc! { "$setOnInsert": fields },
        );
        self.write_one(STATE, register, deadline).await.map(drop)
    }

    pub async fn receiver_state(
        &self,
        receiver: &str,
        deadline: Instant,
    ) -> Result<ReceiverState, StoreError> {
        let filter = doc! { "_id": state_id(receiver) };
        let found = self
            .run(deadline, |db| async move { db.find_all(STATE, filter, FindOptions::default()).await })
            .await?
            .pop();
        found.ok_or_else(|| {
            StoreError::Unavailable("the receiver's state was removed; restart the service".to_owned())
        })
    }

    /// Does nothing if a replay or another sender has changed the state since it was `read`.
    pub async fn advance_receiver(
        &self,
        receiver: &str,
        read: &ReceiverState,
        to: Position,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let unchanged =
            rawdoc! { "_id": state_id(receiver), "position": stored(read.position), "replays": read.replays };
        self.write_one(
            STATE,
            Write::update(UpdateMode::One, unchanged, rawdoc! { "$set": { "position": stored(to) } }),
            deadline,
        )
        .await
        .map(drop)
    }

    pub async fn note_receiver_error(
        &self,
        receiver: &str,
        error: &LastError,
        stops: bool,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let mut fields = rawdoc! { "lastError": { "message": error.message.as_str(), "at": error.at.0 } };
        if stops {
            fields.append(bson::raw::cstr!("stoppedAt"), error.at.0);
        }
        self.write_one(
            STATE,
            Write::update(UpdateMode::One, rawdoc! { "_id": state_id(receiver) }, rawdoc! { "$set": fields }),
            deadline,
        )
        .await
        .map(drop)
    }

    /// Moves the position back, never forward, and starts a stopped receiver again.
    pub async fn rewind_receiver(
        &self,
        receiver: &str,
        to: Option<Position>,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let to = stored(to.unwrap_or(Position::start_of(i64::MAX)));
        let rewind =
            rawdoc! { "$min": { "position": to }, "$inc": { "replays": 1 }, "$unset": { "stoppedAt": "" } };
        self.write_one(
            STATE,
            Write::update(UpdateMode::One, rawdoc! { "_id": state_id(receiver) }, rewind),
            deadline,
        )
        .await
        .map(drop)
    }

    pub async fn save_retry(&self, retry: &Retry, deadline: Instant) -> Result<(), StoreError> {
        let mut document = bson::serialize_to_raw_document_buf(retry).map_err(DbError::from)?;
        document.append(bson::raw::cstr!("expiresAt"), retry.first_failed_at.plus(ABANDONED_AFTER).0);
        self.write_one(
            WEBHOOK_RETRIES,
            Write::update(UpdateMode::Upsert, rawdoc! { "_id": retry.key() }, document),
            deadline,
        )
        .await
        .map(drop)
    }

    pub async fn remove_retry(&self, retry: &Retry, deadline: Instant) -> Result<(), StoreError> {
        let filter = doc! { "_id": retry.key() };
        self.run(deadline, |db| async move {
            db.bounded(db.collection(WEBHOOK_RETRIES).delete_one(filter)).await.map(drop)
        })
        .await
    }

    /// `except` are keys.
    pub async fn due_retries(
        &self,
        receiver: &str,
        except: Vec<String>,
        limit: usize,
        deadline: Instant,
    ) -> Result<Vec<Retry>, StoreError> {
        let filter =
            doc! { "receiver": receiver, "dueAt": { "$lte": Timestamp::now().0 }, "_id": { "$nin": except } };
        let options = FindOptions::builder().sort(doc! { "dueAt": 1 }).limit(limit as i64).build();
        self.run(deadline, |db| async move { db.find_all(WEBHOOK_RETRIES, filter, options).await }).await
    }

    /// For a receiver that is back after an outage.
    pub async fn make_retries_due(&self, receiver: &str, deadline: Instant) -> Result<(), StoreError> {
        let now = Timestamp::now().0;
        let later = doc! { "receiver": receiver, "dueAt": { "$gt": now }, "isAsAsked": false };
        self.run(deadline, |db| async move {
            db.bounded(db.collection(WEBHOOK_RETRIES).update_many(later, doc! { "$set": { "dueAt": now } }))
                .await
                .map(drop)
        })
        .await
    }

    /// How many retries there are, and the time of the oldest event among them.
    pub async fn retry_backlog(
        &self,
        receiver: &str,
        deadline: Instant,
    ) -> Result<Option<(i64, Timestamp)>, StoreError> {
        let filter = doc! { "receiver": receiver };
        self.run(deadline, |db| async move {
            let options = FindOptions::builder().sort(doc! { "event.at": 1 }).limit(1).build();
            let Some(oldest) = db.find_all::<Retry>(WEBHOOK_RETRIES, filter.clone(), options).await?.pop()
            else {
                return Ok(None);
            };
            let count = db.bounded(db.collection(WEBHOOK_RETRIES).count_documents(filter)).await?;
            Ok(Some((count.cast_signed(), oldest.event.at)))
        })
        .await
    }
}
