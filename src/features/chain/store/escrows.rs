//! Escrows by their number on chain, and passes over many of them.

use bson::{Bson, Document, RawDocument, RawDocumentBuf, bson, doc};
use mongodb::options::FindOptions;
use tokio::time::Instant;

use crate::{
    domain::{
        CONTRACT_PATTERN, Escrow, Id, ListCursor, ListPage, Timestamp, TransactionKind, TxHash,
    },
    store::{
        Found,
        document::{Fields, escrow, id_of, layout, number, shown_id},
        driver::{DbError, ESCROWS, Runner, StoreError},
        listing_any, matching,
    },
};

/// More than a page of the follower's events can name.
const MAX_UNNUMBERED: i64 = 20_000;

const MAX_AWAITING_NUMBER: i64 = 100_000;

/// A filter for the escrows that have these numbers in this contract. Imported data may hold a
/// number as text.
pub fn with_numbers(contract: &str, numbers: &[u64]) -> Result<Document, DbError> {
    let mut spellings = Vec::new();
    for on_chain_id in numbers {
        spellings.push(Bson::try_from(number(on_chain_id))?);
        spellings.push(Bson::String(on_chain_id.to_string()));
    }
    Ok(doc! { "contractId": contract, "onChainId": { "$in": spellings } })
}

fn cursor_at(document: &RawDocumentBuf) -> Option<ListCursor> {
    Some(ListCursor {
        time: document.get_datetime("updatedAt").ok().map(Timestamp),
        id: id_of(document)?,
    })
}

/// What can still be read of an escrow that cannot be read whole.
pub struct UnreadableEscrow {
    pub id: Id,
    pub field: String,
    pub contract_id: Option<String>,
    pub on_chain_id: Option<u64>,
    pub is_marked_held: bool,
}

fn as_unreadable(document: &RawDocument) -> Option<UnreadableEscrow> {
    let fault = escrow::parse(document).err()?;
    let fields = Fields::of("escrow", document);
    let state = layout::Layout::of(&fields).state(&fields);

    Some(UnreadableEscrow {
        id: id_of(document)?,
        field: fault.field,
        contract_id: fields.text("contractId").unwrap_or_default(),
        on_chain_id: fields.whole_number("onChainId").unwrap_or_default(),
        is_marked_held: state.is_ok_and(|state| state.is_held()),
    })
}

#[derive(Clone)]
pub struct ChainEscrows(pub Runner);

impl ChainEscrows {
    /// Those of these escrows that exist and cannot be read.
    pub async fn unreadable(
        &self,
        ids: Vec<Id>,
        deadline: Instant,
    ) -> Result<Vec<UnreadableEscrow>, StoreError> {
        let filter = doc! { "_id": { "$in": Vec::from_iter(ids.iter().map(|id| id.0)) } };
        self.0
            .run(deadline, |db| async move {
                db.find_map(ESCROWS, filter, FindOptions::default(), as_unreadable)
                    .await
            })
            .await
    }

    /// The escrows that have no number on chain, and list any of these hashes.
    pub async fn find_unnumbered(
        &self,
        hashes: Vec<&TxHash>,
        deadline: Instant,
    ) -> Result<Vec<Escrow>, StoreError> {
        let filter = listing_any(hashes);
        let found = self.find(filter, MAX_UNNUMBERED, deadline).await?;

        let readable = found.into_iter().flat_map(|found| found.escrow);
        Ok(readable
            .filter(|escrow| escrow.on_chain_id.is_none())
            .collect())
    }

    /// The contract's funded escrows that have no number on chain, and list no settlement. If it is
    /// the only contract, those that name none count as well.
    pub async fn awaiting_number(
        &self,
        contract: &str,
        is_only: bool,
        deadline: Instant,
    ) -> Result<Vec<Escrow>, StoreError> {
        let settled = [TransactionKind::Release, TransactionKind::Refund]
            .map(layout::listing)
            .concat();

        let mut contract_ids = vec![Bson::from(contract)];
        if is_only {
            // With `$ne`, the index passes over the contract's own escrows.
            contract_ids.push(bson!({ "$ne": contract, "$not": { "$regex": CONTRACT_PATTERN } }));
        }

        let mut found = Vec::new();
        for contract_id in contract_ids {
            let filter = doc! { "contractId": contract_id, "onChainId": null, "$nor": &settled };
            found.extend(self.find(filter, MAX_AWAITING_NUMBER, deadline).await?);
        }

        // A partial list cannot show that a record fits only one escrow.
        if found.len() >= MAX_AWAITING_NUMBER as usize {
            return Err(StoreError::Rejected(format!(
                "{MAX_AWAITING_NUMBER} or more escrows of {contract} lack an onChainId"
            )));
        }

        let readable = found.into_iter().flat_map(|found| found.escrow);
        Ok(readable.filter(Escrow::is_funded).collect())
    }

    /// The escrows that have these numbers in this contract.
    pub async fn find_on_chain(
        &self,
        contract: String,
        numbers: Vec<u64>,
        deadline: Instant,
    ) -> Result<Vec<Found>, StoreError> {
        let filter = with_numbers(&contract, &numbers)?;
        // The limit allows two for each number, so that a number that was recorded twice shows.
        let limit = 2 * numbers.len() as i64;
        self.find(filter, limit, deadline).await
    }

    async fn find(
        &self,
        filter: Document,
        limit: i64,
        deadline: Instant,
    ) -> Result<Vec<Found>, StoreError> {
        let read = |db| async move { matching(&db, filter, limit).await };
        self.0.run(deadline, read).await
    }

    /// The next escrows in order of id or, with `changed_since`, those changed since then in order
    /// of change. It passes over unreadable ones.
    pub async fn scan(
        &self,
        changed_since: Option<Timestamp>,
        after: Option<ListCursor>,
        limit: u16,
        deadline: Instant,
    ) -> Result<ListPage, StoreError> {
        let after_id = doc! { "$gt": after.map_or([0; 12].into(), |cursor| cursor.id.0) };
        let (filter, order) = match changed_since {
            None => (doc! { "_id": after_id }, doc! { "_id": 1 }),
            Some(since) => {
                let time = after.and_then(|cursor| cursor.time).unwrap_or(since).0;
                let filter = doc! {
                    "$or": [
                        { "updatedAt": time, "_id": after_id },
                        { "updatedAt": { "$gt": time } },
                    ],
                };
                (filter, doc! { "updatedAt": 1, "_id": 1 })
            }
        };
        let options = FindOptions::builder().sort(order).build();

        self.0
            .run(deadline, |db| async move {
                let (documents, is_full) =
                    db.find_page(ESCROWS, filter, options, limit.into()).await?;

                let mut page = ListPage::default();
                for document in &documents {
                    match escrow::parse(document) {
                        Ok(escrow) => page.escrows.push(escrow),
                        Err(_) => page.unreadable.push(shown_id(document)),
                    }
                }
                if is_full {
                    page.next = documents.iter().rev().find_map(cursor_at);
                }
                Ok(page)
            })
            .await
    }
}
