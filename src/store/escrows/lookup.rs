//! Reads that lead to no write: escrows by name or by hash.

use bson::{Document, doc};
use mongodb::options::{FindOptions, ReadConcern};
use tokio::time::Instant;

use super::records;
use crate::{
    domain::{Deliveries, Escrow, EscrowRef, Id, TxHash, Unreadable},
    store::{
        document::{any_reference_to, escrow, id_of, layout},
        driver::{Database, DbError, ESCROWS, Runner, StoreError, Topology},
    },
};

/// Enough to tell that a contract id is ambiguous.
const MAX_MATCHES: i64 = 50;

pub struct Found {
    pub id: Id,
    pub delivery: Option<Id>,
    pub escrow: Result<Escrow, Unreadable>,
    /// On standalone MongoDB, a change with pending writes may not be on disk yet.
    pub is_durable: bool,
}

pub async fn escrows(db: &Database, name: &EscrowRef) -> Result<Vec<Found>, DbError> {
    let filter = match name {
        EscrowRef::Id(id) => doc! { "_id": id.0 },
        EscrowRef::Contract(contract) => doc! { "contractId": contract },
        EscrowRef::Delivery(id) => doc! { "delivery": any_reference_to(&[*id]) },
    };
    let found = matching(db, filter, MAX_MATCHES).await?;
    if let EscrowRef::Delivery(_) = name {
        let counting = found
            .into_iter()
            .max_by_key(|found| rank_for_delivery(found.id, &found.escrow));
        return Ok(Vec::from_iter(counting));
    }
    Ok(found)
}

/// Old data may give a delivery several escrows. The one that counts is the newest that has held
/// money.
pub fn rank_for_delivery(id: Id, escrow: &Result<Escrow, Unreadable>) -> impl Ord + use<> {
    (escrow.as_ref().map_or(true, Escrow::is_funded), id)
}

pub async fn escrows_by_id(db: &Database, ids: Vec<Id>) -> Result<Vec<Found>, DbError> {
    let limit = ids.len() as i64;
    matching(db, records::by_id(ids), limit).await
}

pub async fn escrows_with_hash(db: &Database, hash: &TxHash) -> Result<Vec<Found>, DbError> {
    matching(db, listing_any(vec![hash]), MAX_MATCHES).await
}

pub fn listing_any(hashes: Vec<&TxHash>) -> Document {
    let spellings: Vec<String> = hashes.into_iter().flat_map(TxHash::spellings).collect();
    layout::listing_any(&spellings)
}

pub async fn matching(db: &Database, filter: Document, limit: i64) -> Result<Vec<Found>, DbError> {
    let options = FindOptions::builder().limit(limit).build();
    db.find_map(ESCROWS, filter, options, |document| {
        let stored = escrow::read(document);
        Some(Found {
            id: id_of(document)?,
            delivery: stored.delivery,
            escrow: stored.escrow,
            is_durable: stored.pending.is_none(),
        })
    })
    .await
}

#[derive(Clone)]
pub struct Escrows(pub Runner);

impl Escrows {
    /// The escrows that go by this name: none, one, or some of a contract's many.
    pub async fn find(&self, name: EscrowRef, deadline: Instant) -> Result<Vec<Found>, StoreError> {
        self.0
            .run(deadline, |db| async move { escrows(&db, &name).await })
            .await
    }

    pub async fn readable(&self, id: Id, deadline: Instant) -> Result<Option<Escrow>, StoreError> {
        Ok(self.all_readable(vec![id], deadline).await?.pop())
    }

    /// Those of the escrows that exist and can be read.
    pub async fn all_readable(
        &self,
        ids: Vec<Id>,
        deadline: Instant,
    ) -> Result<Vec<Escrow>, StoreError> {
        let read = |db| async move { escrows_by_id(&db, ids).await };
        let found = self.0.run(deadline, read).await?;
        Ok(found
            .into_iter()
            .filter_map(|found| found.escrow.ok())
            .collect())
    }

    /// Some of the escrows that list any of these hashes.
    pub async fn find_by_hash(
        &self,
        hashes: Vec<&TxHash>,
        deadline: Instant,
    ) -> Result<Vec<Found>, StoreError> {
        let filter = listing_any(hashes);
        self.0
            .run(deadline, |db| async move {
                matching(&db, filter, MAX_MATCHES).await
            })
            .await
    }

    /// Returns once reads show all that the escrow's primary has written.
    ///
    /// They show only what a majority is known to have, and a new primary learns that a moment after
    /// its election. A linearizable read waits for it.
    pub async fn catch_up(&self, id: Id, deadline: Instant) -> Result<(), StoreError> {
        let wait = |db: Database| async move {
            if db.topology != Topology::Standalone {
                let escrows = db.collection(ESCROWS);
                let read = escrows.find_one(doc! { "_id": id.0 });
                db.bounded(read.read_concern(ReadConcern::linearizable()))
                    .await?;
            }
            Ok(())
        };
        self.0.run(deadline, wait).await
    }

    /// Those of the deliveries that exist.
    pub async fn deliveries(
        &self,
        ids: Vec<Id>,
        deadline: Instant,
    ) -> Result<Deliveries, StoreError> {
        self.0
            .run(
                deadline,
                |db| async move { records::deliveries(&db, ids).await },
            )
            .await
    }
}
