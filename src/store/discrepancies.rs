//! The `escrow_discrepancies` collection.
//!
//! A discrepancy's `_id` is derived from what it is about, so reading an event twice raises it once.
//! An `unrecorded_funding` also keeps its escrow's chain events, until there is a record to apply them to.

use bson::{Document, RawDocumentBuf, doc, oid::ObjectId, raw::cstr, rawdoc};
use mongodb::options::FindOptions;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use super::{
    Database, StoreError,
    driver::{DISCREPANCIES, DbError, Runner, UpdateMode, Write, commands},
};
use crate::domain::{
    Caller, ChainEvent, Discrepancy, DiscrepancyKind, Id, RaisedDiscrepancy, Stamp, Timestamp,
};

#[derive(Deserialize)]
pub struct StoredDiscrepancy {
    #[serde(rename = "_id")]
    pub id: Id,
    /// Sorts by time, and serves as the cursor.
    pub order: Id,
    pub at: Timestamp,
    pub subject: Discrepancy,
    /// As JSON.
    #[serde(default)]
    waiting: Vec<String>,
}

impl StoredDiscrepancy {
    /// Those that can be read, and the text of any that cannot.
    pub fn waiting_events(&self) -> (Vec<ChainEvent>, Vec<&String>) {
        let read = |json: &String| serde_json::from_str::<ChainEvent>(json).ok();
        (
            self.waiting.iter().filter_map(read).collect(),
            self.waiting.iter().filter(|json| read(json).is_none()).collect(),
        )
    }
}

impl From<StoredDiscrepancy> for RaisedDiscrepancy {
    fn from(StoredDiscrepancy { id, at, subject, .. }: StoredDiscrepancy) -> Self {
        Self { id, at, subject }
    }
}

fn id_for(discrepancy: &Discrepancy) -> ObjectId {
    let Discrepancy { kind, detail, contract_id, on_chain_id, transaction_hash, .. } = discrepancy;
    let occasion = match transaction_hash {
        _ if discrepancy.is(DiscrepancyKind::UnrecordedFunding) => "",
        _ if discrepancy.is(DiscrepancyKind::NetworkChanged) => "",
        Some(hash) => hash,
        None => detail,
    };
    let parts = [kind, contract_id.as_deref().unwrap_or(""), on_chain_id.as_deref().unwrap_or(""), occasion];
    let digest = Sha256::digest(parts.join(" "));
    ObjectId::from_bytes(std::array::from_fn(|position| digest[position]))
}

/// One that is not open only keeps events, and nobody is shown it.
fn new_fields(discrepancy: &Discrepancy, is_open: bool) -> Result<RawDocumentBuf, DbError> {
    let Stamp { id, at } = Stamp::now();
    Ok(
        rawdoc! { "order": id.0, "at": at.0, "isOpen": is_open, "subject": bson::serialize_to_raw_document_buf(discrepancy)? },
    )
}

/// Leaves one that has been raised before as it is, even if it is closed.
pub fn raising(discrepancy: &Discrepancy) -> Result<Write, DbError> {
    Ok(Write::update(
        UpdateMode::Upsert,
        rawdoc! { "_id": id_for(discrepancy) },
        rawdoc! { "$setOnInsert": new_fields(discrepancy, true)? },
    ))
}

async fn list(
    db: &Database,
    filter: Document,
    sort: Document,
    limit: u16,
) -> Result<Vec<StoredDiscrepancy>, DbError> {
    db.find_all(DISCREPANCIES, filter, FindOptions::builder().sort(sort).limit(i64::from(limit)).build())
        .await
}

#[derive(Clone)]
pub struct Discrepancies(pub(in crate::store) Runner);

impl Discrepancies {
    pub async fn raise(&self, discrepancy: Discrepancy, deadline: Instant) -> Result<(), StoreError> {
        self.0.write(DISCREPANCIES, raising(&discrepancy)?, deadline).await.map(drop)
    }

    /// For a condition that comes and goes. It is opened again only if it has cleared since it was last raised.
    pub async fn raise_condition(
        &self,
        discrepancy: &Discrepancy,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let reopen = rawdoc! { "$set": new_fields(discrepancy, true)?, "$unset": { "hasCleared": "" } };
        self.upsert(rawdoc! { "_id": id_for(discrepancy), "hasCleared": true }, reopen, deadline).await
    }

    pub async fn clear_condition(
        &self,
        discrepancy: &Discrepancy,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let clear = rawdoc! { "$set": { "hasCleared": true }, "$unset": { "isOpen": "" } };
        let clear = Write::update(UpdateMode::One, rawdoc! { "_id": id_for(discrepancy) }, clear);
        self.0.write(DISCREPANCIES, clear, deadline).await.map(drop)
    }

    /// Keeps the event until it can be applied. A new event opens the discrepancy again if it was closed.
    pub async fn keep_event(
        &self,
        discrepancy: &Discrepancy,
        is_open: bool,
        event: &ChainEvent,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let event = serde_json::to_string(event).map_err(|error| StoreError::Rejected(error.to_string()))?;
        let mut fields = new_fields(discrepancy, is_open)?;
        fields.append(cstr!("isWaiting"), true);
        let without_it = rawdoc! { "_id": id_for(discrepancy), "waiting": { "$ne": event.as_str() } };
        self.upsert(without_it, rawdoc! { "$set": fields, "$push": { "waiting": event } }, deadline).await
    }

    /// Raises it, and has the follower ask for its transaction again.
    pub async fn keep_transaction(
        &self,
        discrepancy: &Discrepancy,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let mut fields = new_fields(discrepancy, true)?;
        fields.append(cstr!("isWaiting"), true);
        self.upsert(rawdoc! { "_id": id_for(discrepancy) }, rawdoc! { "$setOnInsert": fields }, deadline)
            .await
    }

    /// Does nothing if the document exists and does not match.
    async fn upsert(
        &self,
        filter: RawDocumentBuf,
        change: RawDocumentBuf,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        self.0
            .run(deadline, |db| async move {
                match commands::send_one(
                    &db,
                    DISCREPANCIES,
                    Write::update(UpdateMode::UpsertById, filter, change),
                )
                .await
                {
                    Ok(_) | Err(DbError::Stale) => Ok(()),
                    Err(error) => Err(error),
                }
            })
            .await
    }

    /// Those that keep events, open or not, oldest first.
    pub async fn waiting(
        &self,
        after: Option<Id>,
        limit: u16,
        deadline: Instant,
    ) -> Result<Vec<StoredDiscrepancy>, StoreError> {
        let filter = doc! { "isWaiting": true, "order": { "$gt": after.map_or([0; 12].into(), |id| id.0) } };
        self.0.run(deadline, |db| async move { list(&db, filter, doc! { "order": 1 }, limit).await }).await
    }

    /// Closes it, unless it has gained an event since it was read.
    pub async fn close_caught_up(
        &self,
        read: &StoredDiscrepancy,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let close = rawdoc! { "$unset": { "isOpen": "", "isWaiting": "", "waiting": "" } };
        let close =
            Write::update(UpdateMode::One, rawdoc! { "_id": read.id.0, "order": read.order.0 }, close);
        self.0.write(DISCREPANCIES, close, deadline).await.map(drop)
    }

    /// Newest first.
    pub async fn open(
        &self,
        before: Option<Id>,
        limit: u16,
        deadline: Instant,
    ) -> Result<Vec<StoredDiscrepancy>, StoreError> {
        let filter = doc! { "isOpen": true, "order": { "$lt": before.map_or([0xff; 12].into(), |id| id.0) } };
        self.0.run(deadline, |db| async move { list(&db, filter, doc! { "order": -1 }, limit).await }).await
    }

    pub async fn count_open(&self, deadline: Instant) -> Result<u64, StoreError> {
        self.0
            .run(deadline, |db| async move {
                db.bounded(db.collection(DISCREPANCIES).count_documents(doc! { "isOpen": true })).await
            })
            .await
    }

    /// Closes it if it is open. Returns it, with whether this call closed it.
    pub async fn acknowledge(
        &self,
        id: Id,
        by: &Caller,
        note: &str,
        deadline: Instant,
    ) -> Result<Option<(StoredDiscrepancy, bool)>, StoreError> {
        let acknowledged = rawdoc! { "by": by.user_id.as_str(), "note": note, "at": Timestamp::now().0 };
        let close = rawdoc! { "$unset": { "isOpen": "" }, "$set": { "acknowledged": acknowledged } };
        self.0
            .run(deadline, |db| async move {
                let Some(found) = list(&db, doc! { "_id": id.0 }, doc! {}, 1).await?.pop() else {
                    return Ok(None);
                };
                let closed = commands::send_one(
                    &db,
                    DISCREPANCIES,
                    Write::update(UpdateMode::One, rawdoc! { "_id": id.0, "isOpen": true }, close),
                )
                .await?;
                Ok(Some((found, closed == 1)))
            })
            .await
    }
}
