//! Each webhook receiver's position in the feed.

use bson::{RawDocumentBuf, doc, rawdoc};
use mongodb::options::FindOptions;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::retries::WEBHOOK_RETRIES;
use crate::{
    domain::Timestamp,
    features::events::{cursor::FeedPosition, store::Events},
    store::driver::{
        Database, Runner, STATE, StoreError, UpdateMode, Write,
        commands::{self, Durability},
    },
};

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReceiverState {
    /// Every event before it has been sent, or has a retry.
    pub position: FeedPosition,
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

/// A receiver that is no longer in `WEBHOOK_URL`.
#[derive(Deserialize)]
pub struct FormerReceiver {
    #[serde(rename = "_id")]
    pub id: String,
    /// A state that version 0.2 stored has no URL.
    pub url: Option<String>,
    pub position: FeedPosition,
    /// When its last sender's lease ended. It is owed no later event.
    #[serde(skip)]
    pub served_until: Option<Timestamp>,
}

const MAX_FORMER: i64 = 100;

fn state_id(receiver: &str) -> String {
    format!("webhook {receiver}")
}

fn stored(position: FeedPosition) -> RawDocumentBuf {
    rawdoc! { "batch": position.batch, "index": position.index }
}

#[derive(Clone)]
pub struct ReceiverStates(pub Runner);

impl ReceiverStates {
    /// A new receiver gets the events from now on, or those `since` a time. One that a restore has
    /// left ahead of the feed is moved back to its end.
    pub async fn register(
        &self,
        receiver: &str,
        url: &str,
        since: Option<Timestamp>,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let events = Events(self.0.clone());
        let end = FeedPosition::start_of(events.head(deadline).await? + 1);
        let first = match since {
            Some(since) => events.position_at(since, deadline).await?.unwrap_or(end),
            None => end,
        };

        let register = rawdoc! {
            "$setOnInsert": { "position": stored(first), "replays": 0_i64 },
            "$set": { "url": url },
        };
        let move_back = rawdoc! { "$min": { "position": stored(end) } };
        let id = state_id(receiver);
        let writes = vec![Write::upsert(&id, register), Write::by_id(id, move_back)];

        let send =
            |db| async move { commands::send(&db, Durability::Durable, STATE, writes).await };
        self.0.run(deadline, send).await?;
        Ok(())
    }

    /// The receivers that have a state, and are not among the `known` ones.
    pub async fn others(
        &self,
        known: Vec<&str>,
        deadline: Instant,
    ) -> Result<Vec<FormerReceiver>, StoreError> {
        let known: Vec<String> = known.into_iter().map(state_id).collect();
        // `!` sorts just after the space, so this range holds every id that begins with "webhook ".
        let filter = doc! { "_id": { "$gte": state_id(""), "$lt": "webhook!", "$nin": known } };
        let options = FindOptions::builder().limit(MAX_FORMER).build();

        let read = |db: Database| async move {
            let mut others: Vec<FormerReceiver> = db.find_all(STATE, filter, options).await?;
            for other in &mut others {
                let lease_id = format!("lease {}", other.id);
                if let Some(lease) = db.find_one(STATE, doc! { "_id": lease_id }).await? {
                    other.served_until = lease.get_datetime("until").ok().map(Timestamp);
                }
                other.id = other.id.replacen(&state_id(""), "", 1);
            }
            Ok(others)
        };
        self.0.run(deadline, read).await
    }

    /// Deletes the receiver's state and its retries.
    pub async fn forget(&self, receiver: &str, deadline: Instant) -> Result<(), StoreError> {
        let retries = doc! { "receiver": receiver };
        let state = doc! { "_id": state_id(receiver) };

        let delete = |db: Database| async move {
            db.bounded(db.collection(WEBHOOK_RETRIES).delete_many(retries))
                .await?;
            db.delete_one(STATE, state).await
        };
        self.0
            .run(deadline, delete)
            .await
            .map_err(StoreError::after_a_write)
    }

    pub async fn get(
        &self,
        receiver: &str,
        deadline: Instant,
    ) -> Result<ReceiverState, StoreError> {
        let id = state_id(receiver);
        let found = self.0.find_by_id(STATE, id, deadline).await?;
        found.ok_or_else(|| StoreError::Unavailable("the receiver's state is missing".to_owned()))
    }

    /// Does nothing if a replay or another sender has changed the state since it was `read`.
    pub async fn advance(
        &self,
        receiver: &str,
        read: &ReceiverState,
        to: FeedPosition,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let unchanged = rawdoc! {
            "_id": state_id(receiver),
            "position": stored(read.position),
            "replays": read.replays,
        };
        let change = rawdoc! { "$set": { "position": stored(to) } };

        let write = Write::update(UpdateMode::One, unchanged, change);
        self.0.write(STATE, write, deadline).await
    }

    /// With `stops`, nothing more is sent to the receiver until a replay.
    pub async fn note_error(
        &self,
        receiver: &str,
        error: &LastError,
        stops: bool,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let mut fields =
            rawdoc! { "lastError": { "message": error.message.as_str(), "at": error.at.0 } };
        if stops {
            fields.append(bson::raw::cstr!("stoppedAt"), error.at.0);
        }

        let write = Write::by_id(state_id(receiver), rawdoc! { "$set": fields });
        self.0.write(STATE, write, deadline).await
    }

    /// Moves the position back, never forward, and starts a stopped receiver again.
    pub async fn rewind(
        &self,
        receiver: &str,
        to: Option<FeedPosition>,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let to = stored(to.unwrap_or(FeedPosition::start_of(i64::MAX)));
        let rewind = rawdoc! {
            "$min": { "position": to },
            "$inc": { "replays": 1 },
            "$unset": { "stoppedAt": "" },
        };

        let write = Write::by_id(state_id(receiver), rewind);
        let written = self.0.write(STATE, write, deadline).await;
        written.map_err(StoreError::after_a_write)
    }
}
