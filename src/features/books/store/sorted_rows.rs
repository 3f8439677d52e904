//! Records that are put down in any order and read back in the order of their keys.
//!
//! A period's rows are one shelf in `escrow_period_rows`. A draft is one in `escrow_drafts`, where a report
//! keeps what is too large to sort in memory. A document's `_id` is its shelf's prefix and then its key.

use std::{ops::Range, time::Duration};

use bson::{RawDocument, doc, raw::cstr, rawdoc};
use futures_util::Stream;
use mongodb::options::{FindOptions, ReadConcern};
use serde::{Serialize, de::DeserializeOwned};

use super::{DRAFTS, Ledger, ROWS, naming};
use crate::{
    domain::{Id, Parties, Timestamp},
    features::books::rules::ClosedPeriod,
    store::driver::{
        DbError, Runner, StoreError, batch_deadline, batches,
        commands::{self, Durability},
    },
};

/// The field of a row that names its people.
pub const ROW_PEOPLE: &str = "movement.people";

#[derive(Clone)]
pub struct SortedRows {
    runner: Runner,
    collection: &'static str,
    prefix: String,
    expires_at: Option<Timestamp>,
}

/// Each attempt at a close has an id of its own, so its rows never mix with another's.
pub fn prefix_of(period: &ClosedPeriod) -> String {
    format!("{:06}{} ", period.number, period.id)
}

impl Ledger {
    pub fn rows_of(&self, period: &ClosedPeriod) -> SortedRows {
        SortedRows {
            runner: self.0.clone(),
            collection: ROWS,
            prefix: prefix_of(period),
            expires_at: None,
        }
    }

    pub fn draft(&self, id: Id, lifetime: Duration) -> SortedRows {
        let expires_at = Some(Timestamp::now().plus(lifetime));
        SortedRows {
            runner: self.0.clone(),
            collection: DRAFTS,
            prefix: format!("{id} "),
            expires_at,
        }
    }
}

impl SortedRows {
    /// They are on disk when this returns. Keys are letters, digits and spaces.
    pub async fn put<T: Serialize>(
        &self,
        records: impl IntoIterator<Item = (String, T)>,
    ) -> Result<(), StoreError> {
        let mut documents = Vec::new();
        for (key, record) in records {
            let mut document = rawdoc! { "_id": format!("{}{key}", self.prefix) };
            for (name, value) in bson::serialize_to_raw_document_buf(&record)
                .map_err(DbError::from)?
                .iter()
                .flatten()
            {
                document.append(name, value);
            }
            self.expires_at
                .inspect(|at| document.append(cstr!("expiresAt"), at.0));
            documents.push(document);
        }
        let collection = self.collection;
        self.runner
            .run(batch_deadline(), |db| async move {
                commands::insert_missing(&db, Durability::DurableBatch, collection, documents).await
            })
            .await
    }

    /// Those within these keys. Of rows, only the ones that name the people.
    pub fn read<T: DeserializeOwned + Send + 'static>(
        &self,
        keys: Range<&str>,
        parties: &Parties,
    ) -> impl Stream<Item = Result<Vec<T>, StoreError>> + use<T> {
        let mut filter = naming(parties, &[ROW_PEOPLE]);
        filter.insert("_id", doc! { "$gte": format!("{}{}", self.prefix, keys.start), "$lt": format!("{}{}", self.prefix, keys.end) });
        batches(
            &self.runner,
            self.collection,
            filter,
            written_in_order(doc! { "_id": 1 }),
            parse,
        )
    }

    pub async fn clear(&self) -> Result<(), StoreError> {
        let (collection, all) = (
            self.collection,
            doc! { "_id": { "$gte": &self.prefix, "$lt": format!("{}~", self.prefix) } },
        );
        self.runner
            .run(batch_deadline(), |db| async move {
                db.bounded(db.collection(collection).delete_many(all))
                    .await
                    .map(drop)
            })
            .await
    }
}

/// A majority had them before anyone was told of them, yet a majority read just after an election could miss some.
pub fn written_in_order(sort: bson::Document) -> FindOptions {
    FindOptions::builder()
        .sort(sort)
        .read_concern(ReadConcern::local())
        .build()
}

pub fn parse<T: DeserializeOwned>(document: &RawDocument) -> Result<T, DbError> {
    Ok(bson::deserialize_from_slice(document.as_bytes())?)
}
