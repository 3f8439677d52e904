//! The `escrow_discrepancies` collection.
//!
//! A discrepancy's `_id` is derived from what it is about, so reading an event twice raises it
//! once. It may keep its escrow's chain events, until there is a record that they can be applied
//! to.
//!
//! | Flag | Meaning |
//! |---|---|
//! | `isOpen` | Operators are shown it |
//! | `isWaiting` | The follower tries its events again |
//! | `isDue` | It does so in its next round |
//! | `isStanding` | Its cause still holds, even if an operator has closed it |
//! | `hasCleared` | Its cause went away, so it opens again if that comes back |

mod conditions;
mod kept;

use bson::{Document, RawDocumentBuf, doc, rawdoc};
use mongodb::options::FindOptions;
use serde::Deserialize;
use tokio::time::Instant;

use crate::{
    domain::{Caller, ChainEvent, Discrepancy, DiscrepancyKind, Effect, Id, Timestamp},
    features::chain::rules::{Acknowledgement, DiscrepancyState, RaisedDiscrepancy, RefusedReport},
    store::{
        discrepancy::raising,
        driver::{
            DISCREPANCIES, Database, DbError, Runner, StoreError, UpdateMode, Write, commands,
        },
    },
};

/// More than one escrow raises in its life.
const MAX_PER_ESCROW: u16 = 50;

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
    #[serde(default, rename = "isWaiting")]
    is_waiting: bool,
    #[serde(default, rename = "isStanding")]
    is_standing: bool,
    pub acknowledged: Option<Acknowledgement>,
    #[serde(default, rename = "refusedReports")]
    refused_reports: Vec<RefusedReport>,
}

impl StoredDiscrepancy {
    /// The kept events that can be read, and the text of any that cannot.
    pub fn waiting_events(&self) -> (Vec<ChainEvent>, Vec<&String>) {
        let mut events = Vec::new();
        let mut unreadable = Vec::new();
        for json in &self.waiting {
            match serde_json::from_str(json) {
                Ok(event) => events.push(event),
                Err(_) => unreadable.push(json),
            }
        }
        (events, unreadable)
    }
}

impl From<StoredDiscrepancy> for RaisedDiscrepancy {
    fn from(stored: StoredDiscrepancy) -> Self {
        let (events, _) = stored.waiting_events();

        // Show the funding's own terms and hash, whichever of its escrow's events came last.
        let mut subject = stored.subject;
        for event in &events {
            if let Effect::Funded(Ok(deposit)) = &event.effect
                && subject.is(DiscrepancyKind::UnrecordedFunding)
            {
                subject = Discrepancy {
                    transaction_hash: Some(event.hash.key().to_owned()),
                    ..subject.with_deposit(deposit)
                };
            }
        }

        Self {
            id: stored.id,
            at: stored.at,
            subject,
            acknowledged: stored.acknowledged,
            refused_reports: stored.refused_reports,
            is_outstanding: stored.is_waiting || stored.is_standing,
        }
    }
}

fn as_json(event: &ChainEvent) -> Result<String, StoreError> {
    serde_json::to_string(event).map_err(|error| StoreError::Rejected(error.to_string()))
}

/// A filter for any of these flags. Each flag has an index of the few documents that have it.
fn flagged(flags: &[&str]) -> Document {
    let alternatives: Vec<Document> = flags.iter().map(|flag| doc! { *flag: true }).collect();
    doc! { "$or": alternatives }
}

async fn list(
    db: &Database,
    filter: Document,
    sort: Document,
    limit: u16,
) -> Result<Vec<StoredDiscrepancy>, DbError> {
    let options = FindOptions::builder()
        .sort(sort)
        .limit(i64::from(limit))
        .build();
    db.find_all(DISCREPANCIES, filter, options).await
}

async fn find_by_id(db: &Database, id: Id) -> Result<Option<StoredDiscrepancy>, DbError> {
    let mut found = list(db, doc! { "_id": id.0 }, doc! {}, 1).await?;
    Ok(found.pop())
}

#[derive(Clone)]
pub struct Discrepancies(pub Runner);

impl Discrepancies {
    pub async fn raise(
        &self,
        discrepancy: Discrepancy,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let write = raising(&discrepancy)?;
        self.0.write(DISCREPANCIES, write, deadline).await
    }

    async fn find(
        &self,
        filter: Document,
        sort: Document,
        limit: u16,
        deadline: Instant,
    ) -> Result<Vec<StoredDiscrepancy>, StoreError> {
        let read = |db| async move { list(&db, filter, sort, limit).await };
        self.0.run(deadline, read).await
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
                let upsert = Write::update(UpdateMode::UpsertById, filter, change);
                match commands::send_one(&db, DISCREPANCIES, upsert).await {
                    Ok(_) | Err(DbError::AlreadyExists) => Ok(()),
                    Err(error) => Err(error),
                }
            })
            .await
    }

    /// Newest first.
    pub async fn page(
        &self,
        state: DiscrepancyState,
        before: Option<Id>,
        limit: u16,
        deadline: Instant,
    ) -> Result<Vec<StoredDiscrepancy>, StoreError> {
        let mut filter = match state {
            DiscrepancyState::Open => doc! { "isOpen": true },
            DiscrepancyState::Acknowledged => {
                doc! { "acknowledged": { "$exists": true }, "isOpen": { "$ne": true } }
            }
        };
        let before = before.map_or([0xff; 12].into(), |id| id.0);
        filter.insert("order", doc! { "$lt": before });

        self.find(filter, doc! { "order": -1 }, limit, deadline)
            .await
    }

    /// Counts the open discrepancies of one kind, or of all.
    pub async fn count_open(
        &self,
        kind: Option<DiscrepancyKind>,
        deadline: Instant,
    ) -> Result<u64, StoreError> {
        let mut filter = doc! { "isOpen": true };
        if let Some(kind) = kind {
            filter.insert("subject.kind", <&str>::from(kind));
        }

        self.0
            .run(deadline, |db| async move {
                db.bounded(db.collection(DISCREPANCIES).count_documents(filter))
                    .await
            })
            .await
    }

    /// Adds the note to an open discrepancy, and closes it unless it is a shortfall. Returns the
    /// discrepancy, and whether it was open.
    pub async fn acknowledge(
        &self,
        id: Id,
        by: &Caller,
        note: &str,
        deadline: Instant,
    ) -> Result<Option<(StoredDiscrepancy, bool)>, StoreError> {
        let acknowledged =
            rawdoc! { "by": by.user_id.as_str(), "note": note, "at": Timestamp::now().0 };
        self.0
            .run(deadline, |db| async move {
                let Some(found) = find_by_id(&db, id).await? else {
                    return Ok(None);
                };

                let stays_open = found.subject.is(DiscrepancyKind::ContractShortfall);
                let filter = rawdoc! { "_id": id.0, "isOpen": true };
                let change =
                    rawdoc! { "$set": { "acknowledged": acknowledged, "isOpen": stays_open } };
                let update = Write::update(UpdateMode::One, filter, change);
                let was_open = commands::send_one(&db, DISCREPANCIES, update).await? == 1;

                let updated = find_by_id(&db, id).await?;
                Ok(updated.map(|discrepancy| (discrepancy, was_open)))
            })
            .await
            .map_err(StoreError::after_a_write)
    }
}
