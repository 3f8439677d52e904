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
    pub fn waiting_events(&self) -> Vec<ChainEvent> {
        self.waiting.iter().filter_map(|json| serde_json::from_str(json).ok()).collect()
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
        Some(hash) => hash,
        None => detail,
    };
    let parts = [kind, contract_id.as_deref().unwrap_or(""), on_chain_id.as_deref().unwrap_or(""), occasion];
    let digest = Sha256::digest(parts.join(" "));
    ObjectId::from_bytes(std::array::from_fn(|position| digest[position]))
}

fn open_fields(discrepancy: &Discrepancy) -> Result<RawDocumentBuf, DbError> {
    let Stamp { id, at } = Stamp::now();
    Ok(
        rawdoc! { "order": id.0, "at": at.0, "isOpen": true, "subject": bson::serialize_to_raw_document_buf(discrepancy)? },
    )
}

/// Leaves one that has been raised before as it is, even if it is closed.
pub fn raising(discrepancy: &Discrepancy) -> Result<Write, DbError> {
    Ok(Write::update(
        UpdateMode::Upsert,
        rawdoc! { "_id": id_for(discrepancy) },
        rawdoc! { "$setOnInsert": open_fields(discrepancy)? },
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

    /// Raises an `unrecorded_funding` that keeps the event. A new event opens it again if it was closed.
    pub async fn keep_waiting(
        &self,
        discrepancy: Discrepancy,
        event: &ChainEvent,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let event = serde_json::to_string(event).map_err(|error| StoreError::Rejected(error.to_string()))?;
        self.0
            .run(deadline, |db| async move {
                let mut fields = open_fields(&discrepancy)?;
                fields.append(cstr!("isWaiting"), true);
                let without_it =
                    rawdoc! { "_id": id_for(&discrepancy), "waiting": { "$ne": event.as_str() } };
                match commands::send_one(
                    &db,
                    DISCREPANCIES,
                    Write::update(
                        UpdateMode::Upsert,
                        without_it,
                        rawdoc! { "$set": fields, "$push": { "waiting": event } },
                    ),
                )
                .await
                {
                    // The upsert collides if the document has the event already.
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
