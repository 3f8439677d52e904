//! Records that are written in any order and read back in the order of their keys.
//!
//! A period's rows are one such set, in `escrow_period_rows`, and its balances another. So is a
//! draft, in `escrow_drafts`, where a scan keeps what is too large to sort in memory. A document's
//! `_id` is the prefix of its set and then its key.

use std::{ops::Range, time::Duration};

use bson::{RawDocument, RawDocumentBuf, doc, raw::cstr, rawdoc};
use futures_util::Stream;
use mongodb::options::{FindOptions, ReadConcern};
use serde::{Serialize, de::DeserializeOwned};

use super::{BALANCES, DRAFTS, Ledger, ROWS, people_filter};
use crate::{
    domain::{Id, Parties, Timestamp},
    features::books::rules::ClosedPeriod,
    store::driver::{
        DbError, Runner, StoreError, batch_deadline, batches,
        commands::{self, Durability},
        patiently,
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
            runner: self.runner.clone(),
            collection: ROWS,
            prefix: prefix_of(period),
            expires_at: None,
        }
    }

    pub fn balances_of(&self, period: &ClosedPeriod) -> SortedRows {
        SortedRows {
            collection: BALANCES,
            ..self.rows_of(period)
        }
    }

    pub fn draft(&self, id: Id, lifetime: Duration) -> SortedRows {
        let expires_at = Some(Timestamp::now().plus(lifetime));
        SortedRows {
            runner: self.runner.clone(),
            collection: DRAFTS,
            prefix: format!("{id} "),
            expires_at,
        }
    }
}

impl SortedRows {
    /// The records are on disk when this returns. Keys are letters, digits and spaces.
    pub async fn put<T: Serialize>(
        &self,
        records: impl IntoIterator<Item = (String, T)>,
    ) -> Result<(), StoreError> {
        let mut documents = Vec::new();
        for (key, record) in records {
            documents.push(self.document(&key, &record)?);
        }

        let collection = self.collection;
        patiently(|| {
            let documents = documents.clone();
            self.runner.run(batch_deadline(), move |db| async move {
                commands::insert_missing(&db, Durability::DurableBatch, collection, documents).await
            })
        })
        .await
    }

    fn document(&self, key: &str, record: &impl Serialize) -> Result<RawDocumentBuf, DbError> {
        let fields = bson::serialize_to_raw_document_buf(record)?;

        let mut document = rawdoc! { "_id": self.id_of(key) };
        for (name, value) in fields.iter().flatten() {
            document.append(name, value);
        }
        if let Some(expires_at) = self.expires_at {
            document.append(cstr!("expiresAt"), expires_at.0);
        }

        Ok(document)
    }

    fn id_of(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    /// The records within these keys. If `parties` names anyone, only the rows that name them.
    pub fn read<T: DeserializeOwned + Send + 'static>(
        &self,
        keys: Range<&str>,
        parties: &Parties,
    ) -> impl Stream<Item = Result<Vec<T>, StoreError>> + use<T> {
        let id_range = doc! { "$gte": self.id_of(keys.start), "$lt": self.id_of(keys.end) };
        let mut filter = people_filter(parties, &[ROW_PEOPLE]);
        filter.insert("_id", id_range);

        let in_order = written_in_order(doc! { "_id": 1 });
        batches(&self.runner, self.collection, filter, in_order, parse)
    }

    pub async fn clear(&self) -> Result<(), StoreError> {
        let collection = self.collection;
        // `~` sorts after every key.
        let all = doc! { "_id": { "$gte": &self.prefix, "$lt": self.id_of("~") } };

        self.runner
            .run(batch_deadline(), |db| async move {
                db.bounded(db.collection(collection).delete_many(all))
                    .await?;
                Ok(())
            })
            .await
    }
}

/// Options for reading these records, with a local read concern. That is safe, because a majority
/// had them before anyone was told of them. A majority read just after an election could miss some.
pub fn written_in_order(sort: bson::Document) -> FindOptions {
    FindOptions::builder()
        .sort(sort)
        .read_concern(ReadConcern::local())
        .build()
}

pub fn parse<T: DeserializeOwned>(document: &RawDocument) -> Result<T, DbError> {
    Ok(bson::deserialize_from_slice(document.as_bytes())?)
}
