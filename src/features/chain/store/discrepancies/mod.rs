//! The `escrow_discrepancies` collection.
//!
//! A discrepancy's `_id` is derived from what it is about, so reading an event twice raises it once.
//! It may keep its escrow's chain events, until there is a record that they can be applied to.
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
    /// Those that can be read, and the text of any that cannot.
    pub fn waiting_events(&self) -> (Vec<ChainEvent>, Vec<&String>) {
        let read = |json: &String| serde_json::from_str::<ChainEvent>(json).ok();
        (
            self.waiting.iter().filter_map(read).collect(),
            self.waiting
                .iter()
                .filter(|json| read(json).is_none())
                .collect(),
        )
    }
}

impl From<StoredDiscrepancy> for RaisedDiscrepancy {
    fn from(stored: StoredDiscrepancy) -> Self {
        let is_outstanding = stored.is_waiting || stored.is_standing;
        let (
            events,
            StoredDiscrepancy {
                id,
                at,
                mut subject,
                acknowledged,
                refused_reports,
                ..
            },
        ) = (stored.waiting_events().0, stored);
        // The funding's own terms and hash, whichever of its escrow's events came last.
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
            id,
            at,
            subject,
            acknowledged,
            refused_reports,
            is_outstanding,
        }
    }
}

fn as_json(event: &ChainEvent) -> Result<String, StoreError> {
    serde_json::to_string(event).map_err(|error| StoreError::Rejected(error.to_string()))
}

/// Each flag has an index of the few documents that have it.
fn flagged(any: &[&str]) -> Document {
    doc! { "$or": Vec::from_iter(any.iter().map(|flag| doc! { *flag: true })) }
}

async fn list(
    db: &Database,
    filter: Document,
    sort: Document,
    limit: u16,
) -> Result<Vec<StoredDiscrepancy>, DbError> {
    db.find_all(
        DISCREPANCIES,
        filter,
        FindOptions::builder()
            .sort(sort)
            .limit(i64::from(limit))
            .build(),
    )
    .await
}

#[derive(Clone)]
pub struct Discrepancies(pub Runner);

impl Discrepancies {
    pub async fn raise(
        &self,
        discrepancy: Discrepancy,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        self.0
            .write(DISCREPANCIES, raising(&discrepancy)?, deadline)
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
        filter.insert(
            "order",
            doc! { "$lt": before.map_or([0xff; 12].into(), |id| id.0) },
        );
        self.0
            .run(deadline, |db| async move {
                list(&db, filter, doc! { "order": -1 }, limit).await
            })
            .await
    }

    /// Of one kind, or of all.
    pub async fn count_open(
        &self,
        kind: Option<DiscrepancyKind>,
        deadline: Instant,
    ) -> Result<u64, StoreError> {
        let mut filter = doc! { "isOpen": true };
        filter.extend(kind.map(|kind| ("subject.kind".to_owned(), <&str>::from(kind).into())));
        self.0
            .run(deadline, |db| async move {
                db.bounded(db.collection(DISCREPANCIES).count_documents(filter))
                    .await
            })
            .await
    }

    /// Notes it if it is open, and closes it unless it is a shortfall. Returns it, with whether it was open.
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
                let read = async || {
                    list(&db, doc! { "_id": id.0 }, doc! {}, 1)
                        .await
                        .map(|mut all| all.pop())
                };
                let Some(found) = read().await? else {
                    return Ok(None);
                };
                let stays_open = found.subject.is(DiscrepancyKind::ContractShortfall);
                let change =
                    rawdoc! { "$set": { "acknowledged": acknowledged, "isOpen": stays_open } };
                let change = Write::update(
                    UpdateMode::One,
                    rawdoc! { "_id": id.0, "isOpen": true },
                    change,
                );
                let was_open = commands::send_one(&db, DISCREPANCIES, change).await? == 1;
                Ok(read().await?.map(|found| (found, was_open)))
            })
            .await
            .map_err(StoreError::after_a_write)
    }
}
