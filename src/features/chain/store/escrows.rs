//! Escrows by their number on chain, and passes over many of them.

use bson::{Bson, Document, RawDocumentBuf, bson, doc};
use mongodb::options::FindOptions;
use tokio::time::Instant;

use crate::{
    domain::{CONTRACT_PATTERN, Escrow, ListCursor, ListPage, Timestamp, TransactionKind, TxHash},
    store::{
        Found,
        document::{escrow, id_of, layout, number},
        driver::{DbError, ESCROWS, Runner, StoreError},
        listing_any, matching,
    },
};

/// More than a page of the follower's events can name.
const MAX_UNNUMBERED: i64 = 20_000;

const MAX_AWAITING_NUMBER: i64 = 100_000;

/// A filter for the escrows that have these numbers in this contract. Imported data may hold a number as text.
pub fn with_numbers(contract: &str, numbers: &[u64]) -> Result<Document, DbError> {
    let spellings = numbers
        .iter()
        .flat_map(|it| [number(it), it.to_string().into()])
        .map(Bson::try_from);
    Ok(
        doc! { "contractId": contract, "onChainId": { "$in": spellings.collect::<Result<Vec<_>, _>>()? } },
    )
}

#[derive(Clone)]
pub struct ChainEscrows(pub Runner);

impl ChainEscrows {
    /// The escrows that have no number on chain, and list any of these hashes.
    pub async fn find_unnumbered(
        &self,
        hashes: Vec<&TxHash>,
        deadline: Instant,
    ) -> Result<Vec<Escrow>, StoreError> {
        let filter = listing_any(hashes);
        let found = self
            .0
            .run(deadline, |db| async move {
                matching(&db, filter, MAX_UNNUMBERED).await
            })
            .await?;
        Ok(found
            .into_iter()
            .flat_map(|it| it.escrow)
            .filter(|it| it.on_chain_id.is_none())
            .collect())
    }

    /// The contract's funded escrows that have no number on chain, and list no settlement. If it is the only
    /// contract, those that name none count as well.
    pub async fn awaiting_number(
        &self,
        contract: &str,
        is_only: bool,
        deadline: Instant,
    ) -> Result<Vec<Escrow>, StoreError> {
        let settled = [TransactionKind::Release, TransactionKind::Refund]
            .map(layout::listing)
            .concat();
        // With `$ne`, the index passes over the contract's own escrows.
        let no_contract = bson!({ "$ne": contract, "$not": { "$regex": CONTRACT_PATTERN } });
        let mut found = Vec::new();
        for named in [Bson::from(contract)]
            .into_iter()
            .chain(is_only.then_some(no_contract))
        {
            let filter = doc! { "contractId": named, "onChainId": null, "$nor": &settled };
            found.extend(
                self.0
                    .run(deadline, |db| async move {
                        matching(&db, filter, MAX_AWAITING_NUMBER).await
                    })
                    .await?,
            );
        }
        // Without all of them, nobody could say that a record fits only one.
        if found.len() >= MAX_AWAITING_NUMBER as usize {
            return Err(StoreError::Rejected(format!(
                "{MAX_AWAITING_NUMBER} or more escrows of {contract} lack an onChainId"
            )));
        }
        Ok(found
            .into_iter()
            .flat_map(|it| it.escrow)
            .filter(Escrow::is_funded)
            .collect())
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
        self.0
            .run(
                deadline,
                |db| async move { matching(&db, filter, limit).await },
            )
            .await
    }

    /// The next escrows in order of id or, with `changed_since`, those changed since then in order of change.
    /// It passes over unreadable ones.
    pub async fn scan(
        &self,
        changed_since: Option<Timestamp>,
        after: Option<ListCursor>,
        limit: u16,
        deadline: Instant,
    ) -> Result<ListPage, StoreError> {
        let after_id = doc! { "$gt": after.map_or([0; 12].into(), |it| it.id.0) };
        let resume_at = changed_since.map(|since| after.and_then(|it| it.time).unwrap_or(since).0);
        let (filter, order) = match resume_at {
            None => (doc! { "_id": after_id }, doc! { "_id": 1 }),
            Some(time) => (
                doc! { "$or": [{ "updatedAt": time, "_id": after_id }, { "updatedAt": { "$gt": time } }] },
                doc! { "updatedAt": 1, "_id": 1 },
            ),
        };
        let options = FindOptions::builder().sort(order).build();
        self.0
            .run(deadline, |db| async move {
                let (documents, is_full) =
                    db.find_page(ESCROWS, filter, options, limit.into()).await?;
                let cursor = |it: &RawDocumentBuf| {
                    Some(ListCursor {
                        time: it.get_datetime("updatedAt").ok().map(Timestamp),
                        id: id_of(it)?,
                    })
                };
                Ok(ListPage {
                    escrows: documents.iter().flat_map(|it| escrow::parse(it)).collect(),
                    next: documents.iter().rev().find_map(cursor).filter(|_| is_full),
                    ..ListPage::default()
                })
            })
            .await
    }
}
