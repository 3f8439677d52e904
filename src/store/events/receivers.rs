//! Each webhook receiver's position in the feed.

use bson::{RawDocumentBuf, doc, rawdoc};
use mongodb::options::FindOptions;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::Events;
use crate::{
    domain::{FeedPosition, Timestamp},
    store::driver::{Runner, STATE, StoreError, UpdateMode, Write},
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

fn state_id(receiver: &str) -> String {
    format!("webhook {receiver}")
}

fn stored(position: FeedPosition) -> RawDocumentBuf {
    rawdoc! { "batch": position.batch, "index": position.index }
}

#[derive(Clone)]
pub struct ReceiverStates(pub(in crate::store) Runner);

impl ReceiverStates {
    /// A new receiver gets the events from now on.
    pub async fn register(&self, receiver: &str, deadline: Instant) -> Result<(), StoreError> {
        let fields = rawdoc! { "position": stored(FeedPosition::start_of(Events(self.0.clone()).head(deadline).await? + 1)), "replays": 0_i64 };
        let register = Write::update(
            UpdateMode::Upsert,
            rawdoc! { "_id": state_id(receiver) },
            rawdoc! { "$setOnInsert": fields },
        );
        self.0.write(STATE, register, deadline).await.map(drop)
    }

    pub async fn get(&self, receiver: &str, deadline: Instant) -> Result<ReceiverState, StoreError> {
        let filter = doc! { "_id": state_id(receiver) };
        let found = self
            .0
            .run(deadline, |db| async move { db.find_all(STATE, filter, FindOptions::default()).await })
            .await?
            .pop();
        found.ok_or_else(|| {
            StoreError::Unavailable("the receiver's state was removed; restart the service".to_owned())
        })
    }

    /// Does nothing if a replay or another sender has changed the state since it was `read`.
    pub async fn advance(
        &self,
        receiver: &str,
        read: &ReceiverState,
        to: FeedPosition,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let unchanged =
            rawdoc! { "_id": state_id(receiver), "position": stored(read.position), "replays": read.replays };
        self.0
            .write(
                STATE,
                Write::update(UpdateMode::One, unchanged, rawdoc! { "$set": { "position": stored(to) } }),
                deadline,
            )
            .await
            .map(drop)
    }

    pub async fn note_error(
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
        self.0
            .write(
                STATE,
                Write::update(
                    UpdateMode::One,
                    rawdoc! { "_id": state_id(receiver) },
                    rawdoc! { "$set": fields },
                ),
                deadline,
            )
            .await
            .map(drop)
    }

    /// Moves the position back, never forward, and starts a stopped receiver again.
    pub async fn rewind(
        &self,
        receiver: &str,
        to: Option<FeedPosition>,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let to = stored(to.unwrap_or(FeedPosition::start_of(i64::MAX)));
        let rewind =
            rawdoc! { "$min": { "position": to }, "$inc": { "replays": 1 }, "$unset": { "stoppedAt": "" } };
        self.0
            .write(
                STATE,
                Write::update(UpdateMode::One, rawdoc! { "_id": state_id(receiver) }, rewind),
                deadline,
            )
            .await
            .map(drop)
    }
}
