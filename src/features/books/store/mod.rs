//! The closed periods, their rows, and the pass that holds those against the escrows.
//!
//! A close stores its rows first, and then the period, which makes them count. So two closes at once, or one
//! that dies halfway, leave one whole period or none, and need no transaction.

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

    /// Returns false if another close has taken the period's number.
    pub async fn commit(
        &self,
        period: &ClosedPeriod,
        deadline: Instant,
    ) -> Result<bool, StoreError> {
        let insert =
            Write::Insert(bson::serialize_to_raw_document_buf(period).map_err(DbError::from)?);
        let commit = |db| async move {
            match commands::send_one(&db, PERIODS, insert).await {
                Err(DbError::AlreadyExists) => Ok(false),
                stored => stored.map(|_| true),
            }
        };
        self.0
            .run(deadline, commit)
            .await
            .map_err(StoreError::after_a_write)
    }

    /// Removes the rows of every other attempt at a closed period's number, since those can never count.
    pub async fn remove_rivals(&self, deadline: Instant) -> Result<(), StoreError> {
        let around = |period: &ClosedPeriod| {
            let (all, own) = (
                format!("{:06}", period.number),
                sorted_rows::prefix_of(period),
            );
            [
                doc! { "_id": { "$gt": &all, "$lt": &own } },
                doc! { "_id": { "$gt": own + "~", "$lt": all + "~" } },
            ]
        };
        let rivals =
            doc! { "$or": Vec::from_iter(self.periods(deadline).await?.iter().flat_map(around)) };
        self.0
            .run(deadline, |db| async move {
                db.bounded(db.collection(ROWS).delete_many(rivals))
                    .await
                    .map(drop)
            })
            .await
    }
}

/// A filter for the documents in which any of these fields names one of the people. It may match more than all of them do.
fn naming(parties: &Parties, fields: &[&str]) -> Document {
    let lists = [
        (&parties.driver, "drivers"),
        (&parties.customer, "customers"),
        (&parties.caller, "drivers"),
        (&parties.caller, "customers"),
    ];
    let named = lists
        .into_iter()
        .filter_map(|(id, list)| Some((canonical_user_id(id.as_ref()?), list)));
    let any = named.flat_map(|(id, list)| {
        fields
            .iter()
            .map(move |field| doc! { format!("{field}.{list}"): id.clone() })
    });
    if parties.is_anyone() {
        doc! {}
    } else {
        doc! { "$or": Vec::from_iter(any) }
    }
}
