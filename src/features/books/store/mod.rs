//! The closed periods, their rows, and the pass that compares those with the escrows.
//!
//! A close stores its rows first, and then the period, which makes them count. So two closes at
//! once, or one that dies halfway, leave one whole period or none, and need no transaction.

mod export;
mod pass;
mod people;
mod sorted_rows;

use bson::{Document, doc};
use mongodb::options::FindOptions;
use tokio::time::Instant;

pub use self::{export::ListExport, pass::Booked, sorted_rows::SortedRows};
use super::rules::ClosedPeriod;
use crate::{
    domain::{Parties, canonical_user_id},
    store::{
        Index,
        driver::{DbError, Runner, StoreError, Write, commands},
    },
};

pub const DRAFTS: &str = "escrow_drafts";

pub const ROWS: &str = "escrow_period_rows";

pub const PERIODS: &str = "escrow_periods";

pub fn book_indexes() -> Vec<Index> {
    vec![
        Index::new(ROWS, "by_escrow", doc! { "escrow": 1 }),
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
    ]
}

/// How an attempt to store a period ended.
pub enum Commit {
    Stored,
    /// Another close has stored a period of the same number.
    NumberTaken,
}

#[derive(Clone)]
pub struct Ledger(pub Runner);

impl Ledger {
    /// Oldest first.
    pub async fn periods(&self, deadline: Instant) -> Result<Vec<ClosedPeriod>, StoreError> {
        let in_order = FindOptions::builder().sort(doc! { "_id": 1 }).build();
        self.0
            .run(deadline, |db| async move {
                db.find_all(PERIODS, doc! {}, in_order).await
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
        self.0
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

        self.0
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
