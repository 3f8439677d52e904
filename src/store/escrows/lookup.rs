//! Reads that lead to no write: escrows by name, by hash or by their number on chain.

use bson::{Bson, Document, bson, doc};
use mongodb::options::FindOptions;
use tokio::time::Instant;

use super::records;
use crate::{
    domain::{CONTRACT_PATTERN, Deliveries, Escrow, EscrowRef, Id, TransactionKind, TxHash, Unreadable},
    store::{
        document::{
            any_reference_to,
            escrow::{self, StoredEscrow},
            id_of, layout, number,
        },
        driver::{Database, DbError, ESCROWS, Runner, StoreError},
    },
};

/// Enough to tell that a contract id is ambiguous.
const MAX_MATCHES: i64 = 50;
/// More than a page of the follower's events can name.
const MAX_UNNUMBERED: i64 = 20_000;
const MAX_AWAITING_NUMBER: i64 = 100_000;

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
        return Ok(Vec::from_iter(found.into_iter().max_by_key(|it| rank_for_delivery(it.id, &it.escrow))));
    }
    Ok(found)
}

/// Old data may give a delivery several escrows. The one that counts is the newest that has held money.
pub fn rank_for_delivery(id: Id, escrow: &Result<Escrow, Unreadable>) -> impl Ord + use<> {
    (escrow.as_ref().map_or(true, Escrow::is_funded), id)
}

pub async fn escrows_with_hash(db: &Database, hash: &TxHash) -> Result<Vec<Found>, DbError> {
    matching(db, listing_any(vec![hash]), MAX_MATCHES).await
}

fn listing_any(hashes: Vec<&TxHash>) -> Document {
    layout::listing_any(&Vec::from_iter(hashes.into_iter().flat_map(TxHash::spellings)))
}

/// A filter for the escrows that have these numbers in this contract. Imported data may hold a number as text.
pub fn with_numbers(contract: &str, numbers: &[u64]) -> Result<Document, DbError> {
    let spellings = numbers.iter().flat_map(|it| [number(it), it.to_string().into()]).map(Bson::try_from);
    Ok(doc! { "contractId": contract, "onChainId": { "$in": spellings.collect::<Result<Vec<_>, _>>()? } })
}

async fn matching(db: &Database, filter: Document, limit: i64) -> Result<Vec<Found>, DbError> {
    db.find_map(ESCROWS, filter, FindOptions::builder().limit(limit).build(), |document| {
        let StoredEscrow { escrow, delivery, pending, .. } = escrow::read(document);
        Some(Found { id: id_of(document)?, delivery, escrow, is_durable: pending.is_none() })
    })
    .await
}

#[derive(Clone)]
pub struct Escrows(pub(in crate::store) Runner);

impl Escrows {
    /// The escrows that go by this name: none, one, or some of a contract's many.
    pub async fn find(&self, name: EscrowRef, deadline: Instant) -> Result<Vec<Found>, StoreError> {
        self.0.run(deadline, |db| async move { escrows(&db, &name).await }).await
    }

    pub async fn readable(&self, id: Id, deadline: Instant) -> Result<Option<Escrow>, StoreError> {
        Ok(self.all_readable(vec![id], deadline).await?.pop())
    }

    /// Those of the escrows that exist and can be read.
    pub async fn all_readable(&self, ids: Vec<Id>, deadline: Instant) -> Result<Vec<Escrow>, StoreError> {
        let (limit, filter) = (ids.len() as i64, records::by_id(ids));
        let found = self.0.run(deadline, |db| async move { matching(&db, filter, limit).await }).await?;
        Ok(found.into_iter().flat_map(|it| it.escrow).collect())
    }

    /// Some of the escrows that list any of these hashes.
    pub async fn find_by_hash(
        &self,
        hashes: Vec<&TxHash>,
        deadline: Instant,
    ) -> Result<Vec<Found>, StoreError> {
        let filter = listing_any(hashes);
        self.0.run(deadline, |db| async move { matching(&db, filter, MAX_MATCHES).await }).await
    }

    /// The escrows that have no number on chain, and list any of these hashes.
    pub async fn find_unnumbered(
        &self,
        hashes: Vec<&TxHash>,
        deadline: Instant,
    ) -> Result<Vec<Escrow>, StoreError> {
        let filter = listing_any(hashes);
        let found =
            self.0.run(deadline, |db| async move { matching(&db, filter, MAX_UNNUMBERED).await }).await?;
        Ok(found.into_iter().flat_map(|it| it.escrow).filter(|it| it.on_chain_id.is_none()).collect())
    }

    /// The contract's funded escrows that have no number on chain, and list no settlement. If it is the only
    /// contract, those that name none count as well.
    pub async fn awaiting_number(
        &self,
        contract: &str,
        is_only: bool,
        deadline: Instant,
    ) -> Result<Vec<Escrow>, StoreError> {
        let settled = [TransactionKind::Release, TransactionKind::Refund].map(layout::listing).concat();
        // With `$ne`, the index passes over the contract's own escrows.
        let no_contract = bson!({ "$ne": contract, "$not": { "$regex": CONTRACT_PATTERN } });
        let mut found = Vec::new();
        for named in [Bson::from(contract)].into_iter().chain(is_only.then_some(no_contract)) {
            let filter = doc! { "contractId": named, "onChainId": null, "$nor": &settled };
            found.extend(
                self.0
                    .run(deadline, |db| async move { matching(&db, filter, MAX_AWAITING_NUMBER).await })
                    .await?,
            );
        }
        // Without all of them, nobody could say that a record fits only one.
        if found.len() >= MAX_AWAITING_NUMBER as usize {
            return Err(StoreError::Rejected(format!(
                "{MAX_AWAITING_NUMBER} or more escrows of {contract} lack an onChainId"
            )));
        }
        Ok(found.into_iter().flat_map(|it| it.escrow).filter(Escrow::is_funded).collect())
    }

    /// The escrows that have these numbers in this contract.
    pub async fn find_on_chain(
        &self,
        contract: String,
        numbers: Vec<u64>,
        deadline: Instant,
    ) -> Result<Vec<Found>, StoreError> {
        // The limit allows two for each number, so that a number that was recorded twice shows.
        let (filter, limit) = (with_numbers(&contract, &numbers)?, 2 * numbers.len() as i64);
        self.0.run(deadline, |db| async move { matching(&db, filter, limit).await }).await
    }

    /// Those of the deliveries that exist.
    pub async fn deliveries(&self, ids: Vec<Id>, deadline: Instant) -> Result<Deliveries, StoreError> {
        self.0.run(deadline, |db| async move { records::deliveries(&db, ids).await }).await
    }
}
