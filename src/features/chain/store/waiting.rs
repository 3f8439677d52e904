//! The `escrow_waiting_fundings` collection.
//!
//! A report that still waits holds one of its caller's numbered places. A unique index on those keeps the limit
//! exact, however many requests come at once. A finished report gives its place up, and stays until it expires.

use bson::{doc, raw::cstr, rawdoc};
use mongodb::options::{FindOneOptions, FindOptions};
use tokio::time::Instant;
use uuid::Uuid;

use crate::{
    domain::{Refusal, Timestamp, TxHash},
    features::chain::rules::WaitingFunding,
    store::driver::{Database, DbError, Runner, StoreError, Write, commands},
};

pub const WAITING: &str = "escrow_waiting_fundings";

/// The rest is read in the follower's next round.
const MAX_PER_READ: i64 = 10_000;
/// Each attempt that fails has lost a place to another request of the same caller.
const MAX_ATTEMPTS: usize = 25;

#[derive(Clone)]
pub struct WaitingFundings(pub Runner);

impl WaitingFundings {
    pub async fn find(
        &self,
        id: String,
        deadline: Instant,
    ) -> Result<Option<WaitingFunding>, StoreError> {
        self.0.find_by_id(WAITING, id, deadline).await
    }

    /// Refuses it if its caller has `limit` others waiting.
    pub async fn keep(
        &self,
        report: WaitingFunding,
        limit: u16,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let keep = |db| async move {
            for _ in 0..MAX_ATTEMPTS {
                let next = free_place(&db, &report.caller.user_id, limit).await?;
                // A service sends too many at once to take turns, and its limit need not be exact.
                let skipped = if usize::from(limit) > MAX_ATTEMPTS {
                    Uuid::new_v4().as_fields().0 >> 12
                } else {
                    0
                };
                let place = next.map(|place| place + i64::from(skipped));
                if db
                    .find_one(WAITING, doc! { "_id": report.id() })
                    .await?
                    .is_some()
                {
                    return Ok(());
                }
                let mut fields = bson::serialize_to_raw_document_buf(&report)?;
                fields.append(
                    cstr!("place"),
                    place.ok_or(DbError::Refused(Refusal::TooManyWaiting(limit)))?,
                );
                match commands::send_one(
                    &db,
                    WAITING,
                    Write::upsert(&report.id(), rawdoc! { "$setOnInsert": fields }),
                )
                .await
                {
                    Err(DbError::AlreadyExists) => {}
                    stored => return stored.map(drop),
                }
            }
            Err(DbError::BACKLOG)
        };
        // The follower would finish a report that was stored after all.
        self.0
            .run(deadline, keep)
            .await
            .map_err(StoreError::after_a_write)
    }

    /// For a claim that waits for nothing, and only stands against others.
    pub async fn keep_finished(
        &self,
        report: WaitingFunding,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let fields = bson::serialize_to_raw_document_buf(&report).map_err(DbError::from)?;
        let keep = Write::upsert(&report.id(), rawdoc! { "$setOnInsert": fields });
        self.0
            .write(WAITING, keep, deadline)
            .await
            .map_err(StoreError::after_a_write)
    }

    /// Those that name any of these hashes.
    pub async fn naming(
        &self,
        hashes: Vec<&TxHash>,
        with_finished: bool,
        deadline: Instant,
    ) -> Result<Vec<WaitingFunding>, StoreError> {
        let keys = Vec::from_iter(hashes.into_iter().map(TxHash::key));
        let mut filter =
            doc! { "hash.key": { "$in": keys }, "expiresAt": { "$gt": Timestamp::now().0 } };
        if !with_finished {
            filter.insert("place", doc! { "$exists": true });
        }
        let options = FindOptions::builder().limit(MAX_PER_READ).build();
        self.0
            .run(deadline, |db| async move {
                db.find_all(WAITING, filter, options).await
            })
            .await
    }

    pub async fn finish(&self, id: String, deadline: Instant) -> Result<(), StoreError> {
        self.0
            .write(
                WAITING,
                Write::by_id(id, rawdoc! { "$unset": { "place": "" } }),
                deadline,
            )
            .await
    }
}

async fn free_place(db: &Database, user_id: &str, limit: u16) -> Result<Option<i64>, DbError> {
    let (theirs, waiting) = (
        doc! { "caller.userId": user_id, "place": { "$exists": true } },
        db.collection(WAITING),
    );
    // The highest place is read first, so a request that slips in between takes the same next one, and only one wins.
    let highest = FindOneOptions::builder().sort(doc! { "place": -1 }).build();
    let last = db
        .bounded(waiting.find_one(theirs.clone()).with_options(highest))
        .await?;
    let has_room = db.bounded(waiting.count_documents(theirs)).await? < u64::from(limit);
    Ok(has_room.then(|| {
        last.and_then(|it| it.get_i64("place").ok())
            .map_or(0, |place| place + 1)
    }))
}
