//! The closed periods, their rows, and the pass that compares those with the escrows.
//!
//! A close stores its rows first, and then the period, which makes them count. So two closes at
//! once, or one that dies halfway, leave one whole period or none, and need no transaction.

mod export;
mod note;
mod pass;
mod people;
mod scope;
mod sorted_rows;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bson::{Document, doc};
use mongodb::options::FindOptions;
use tokio::time::Instant;

use self::scope::RECORDED_PEOPLE;
pub use self::{
    export::ListExport,
    note::{OpenNote, Version},
    pass::Booked,
    scope::Scope,
    sorted_rows::SortedRows,
};
use super::rules::ClosedPeriod;
use crate::{
    domain::{Parties, canonical_user_id},
    store::{
        Index,
        driver::{DbError, ESCROWS, Runner, StoreError, Write, commands},
    },
};

pub const DRAFTS: &str = "escrow_drafts";

pub const ROWS: &str = "escrow_period_rows";

pub const PERIODS: &str = "escrow_periods";

pub const BALANCES: &str = "escrow_period_balances";

const ROWS_BY_ESCROW: &str = "by_escrow";

pub fn book_indexes() -> Vec<Index> {
    let mut indexes = vec![
        Index::new(
            ESCROWS,
            "escrow_release_changed",
            doc! { "updatedAt": 1, "_id": 1 },
        ),
        Index::new(ROWS, ROWS_BY_ESCROW, doc! { "escrow": 1 }),
        Index::new(
            ROWS,
            "by_customer",
            doc! { "movement.people.customers": 1, "_id": 1 },
        ),
        Index::new(
            ROWS,
            "by_driver",
            doc! { "movement.people.drivers": 1, "_id": 1 },
        ),
        Index::expiry(DRAFTS),
    ];
    for field in RECORDED_PEOPLE {
        for list in ["customers", "drivers"] {
            indexes.push(Index::sparse(ESCROWS, &format!("{field}.{list}")));
        }
    }
    indexes
}

/// How an attempt to store a period ended.
pub enum Commit {
    Stored,
    /// Another close has stored a period of the same number.
    NumberTaken,
}

#[derive(Clone)]
pub struct Ledger {
    runner: Runner,
    /// The periods as they were last read. A closed one never changes.
    known: Arc<Mutex<Vec<ClosedPeriod>>>,
}

impl Ledger {
    pub fn new(runner: Runner) -> Self {
        Self {
            runner,
            known: Arc::default(),
        }
    }

    /// Oldest first.
    pub async fn periods(&self, deadline: Instant) -> Result<Vec<ClosedPeriod>, StoreError> {
        let mut periods = self.known().clone();

        // The last known period is read again, since a restored backup may lack it.
        let last = periods.pop();
        let number = last.as_ref().map_or(0, |last| last.number);
        let latest = self.periods_from(number, deadline).await?;

        if last.is_none_or(|last| latest.first().is_some_and(|first| first.id == last.id)) {
            periods.extend(latest);
        } else {
            periods = self.periods_from(0, deadline).await?;
        }

        self.known().clone_from(&periods);
        Ok(periods)
    }

    fn known(&self) -> MutexGuard<'_, Vec<ClosedPeriod>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn periods_from(
        &self,
        number: i32,
        deadline: Instant,
    ) -> Result<Vec<ClosedPeriod>, StoreError> {
        let filter = doc! { "_id": { "$gte": number } };
        let in_order = FindOptions::builder().sort(doc! { "_id": 1 }).build();

        self.runner
            .run(deadline, |db| async move {
                db.find_all(PERIODS, filter, in_order).await
            })
            .await
    }

    /// Stores the period, which makes its rows count.
    pub async fn commit(
        &self,
        period: &ClosedPeriod,
        deadline: Instant,
    ) -> Result<Commit, StoreError> {
        let document = bson::serialize_to_raw_document_buf(period).map_err(DbError::from)?;

        let commit = |db| async move {
            match commands::send_one(&db, PERIODS, Write::Insert(document)).await {
                Ok(_) => Ok(Commit::Stored),
                Err(DbError::AlreadyExists) => Ok(Commit::NumberTaken),
                Err(error) => Err(error),
            }
        };
        self.runner
            .run(deadline, commit)
            .await
            .map_err(StoreError::after_a_write)
    }

    /// Removes the rows of every other attempt at a closed period's number, since those can never
    /// count.
    pub async fn remove_rivals(&self, deadline: Instant) -> Result<(), StoreError> {
        let periods = self.periods(deadline).await?;
        let ranges: Vec<Document> = periods.iter().flat_map(rival_ranges).collect();
        let rivals = doc! { "$or": ranges };

        self.runner
            .run(deadline, |db| async move {
                db.bounded(db.collection(ROWS).delete_many(rivals)).await?;
                Ok(())
            })
            .await
    }
}

/// Filters for the rows of this period's number that sort before its own, and after them.
fn rival_ranges(period: &ClosedPeriod) -> [Document; 2] {
    let number = format!("{:06}", period.number);
    let own = sorted_rows::prefix_of(period);

    [
        doc! { "_id": { "$gt": &number, "$lt": &own } },
        doc! { "_id": { "$gt": own + "~", "$lt": number + "~" } },
    ]
}

/// A filter for the documents in which any of these fields names any of the people. A match need
/// not name all of them, so the caller must filter again.
fn people_filter(parties: &Parties, fields: &[&str]) -> Document {
    if parties.is_anyone() {
        return doc! {};
    }

    let lists = [
        (&parties.driver, "drivers"),
        (&parties.customer, "customers"),
        (&parties.caller, "drivers"),
        (&parties.caller, "customers"),
    ];

    let mut alternatives = Vec::new();
    for (id, list) in lists {
        let Some(id) = id else { continue };
        let id = canonical_user_id(id);

        for field in fields {
            alternatives.push(doc! { format!("{field}.{list}"): id.clone() });
        }
    }

    doc! { "$or": alternatives }
}
