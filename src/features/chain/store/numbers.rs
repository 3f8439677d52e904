//! The escrow numbers that each contract is known to have.
//!
//! A contract's storage cannot be listed, so this is how we notice that an escrow has left the
//! books. A proved funding has its number in the `_id` of its audit entry. Any other is noted in
//! `escrow_numbers`, in the same form.

use std::collections::BTreeSet;

use bson::{Document, RawDocument, doc, rawdoc};
use mongodb::options::FindOptions;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::escrows::with_numbers;
use crate::store::{
    document::Fields,
    driver::{
        AUDIT, Database, DbError, ESCROWS, Runner, StoreError,
        commands::{self, Durability},
    },
};

pub const NUMBERS: &str = "escrow_numbers";

const PAGE_SIZE: i64 = 2000;

/// Where a pass over one contract's numbers goes on.
#[derive(Clone, Serialize, Deserialize)]
pub struct NumberCursor {
    collection: String,
    pub contract: String,
    after: String,
}

impl NumberCursor {
    pub fn start(contract: &str) -> Self {
        Self {
            collection: AUDIT.to_owned(),
            contract: contract.to_owned(),
            after: format!("{contract} "),
        }
    }

    /// Goes on after `last_key`. After an empty page it moves from the audit trail to
    /// `escrow_numbers`, and then ends.
    fn advance(self, last_key: Option<String>) -> Option<Self> {
        match last_key {
            Some(after) => Some(Self { after, ..self }),
            None if self.collection == AUDIT => Some(Self {
                collection: NUMBERS.to_owned(),
                ..Self::start(&self.contract)
            }),
            None => None,
        }
    }
}

/// A key is the contract, the number and a direction, with spaces between them.
fn number_in(key: &str) -> Option<u64> {
    key.split(' ').nth(1)?.parse().ok()
}

/// Those of `numbers` that an escrow of this contract has.
async fn claimed(
    db: &Database,
    contract: &str,
    numbers: &BTreeSet<u64>,
) -> Result<BTreeSet<u64>, DbError> {
    let numbers: Vec<u64> = numbers.iter().copied().collect();
    let filter = with_numbers(contract, &numbers)?;
    let options = FindOptions::builder()
        .projection(doc! { "onChainId": 1, "_id": 0 })
        .build();

    let number_of = |escrow: &RawDocument| {
        Fields::of("escrow", escrow)
            .whole_number("onChainId")
            .ok()?
    };
    db.find_map(ESCROWS, filter, options, number_of).await
}

/// The `_id`s that meet the condition, in order.
async fn keys(
    db: &Database,
    collection: &str,
    condition: Document,
    limit: Option<i64>,
) -> Result<Vec<String>, DbError> {
    let by_id = doc! { "_id": 1 };
    let options = FindOptions::builder()
        .projection(by_id.clone())
        .sort(by_id)
        .limit(limit)
        .build();
    let filter = doc! { "_id": condition };
    db.find_map(collection, filter, options, |document| {
        document.get_str("_id").ok().map(str::to_owned)
    })
    .await
}

#[derive(Clone)]
pub struct Numbers(pub Runner);

impl Numbers {
    pub async fn remember(
        &self,
        names: &[(&str, u64)],
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let mut new: BTreeSet<String> = names
            .iter()
            .map(|(contract, number)| format!("{contract} {number} in"))
            .collect();

        let insert_new = |db| async move {
            for collection in [AUDIT, NUMBERS] {
                let among_new = doc! { "$in": Vec::from_iter(&new) };
                for known in keys(&db, collection, among_new, None).await? {
                    new.remove(&known);
                }
            }

            let documents = new.into_iter().map(|key| rawdoc! { "_id": key }).collect();
            commands::insert_missing(&db, Durability::Durable, NUMBERS, documents).await
        };
        self.0.run(deadline, insert_new).await
    }

    /// Reads the next page of known numbers, and returns those that no escrow has. It reads only
    /// indexes.
    pub async fn unclaimed(
        &self,
        cursor: NumberCursor,
        deadline: Instant,
    ) -> Result<(BTreeSet<u64>, Option<NumberCursor>), StoreError> {
        let read = |db| async move {
            let range = doc! { "$gt": &cursor.after, "$lt": format!("{}!", cursor.contract) };
            let mut keys = keys(&db, &cursor.collection, range, Some(PAGE_SIZE)).await?;

            let known: BTreeSet<u64> = keys.iter().filter_map(|key| number_in(key)).collect();
            let claimed = claimed(&db, &cursor.contract, &known).await?;
            Ok((&known - &claimed, cursor.advance(keys.pop())))
        };
        self.0.run(deadline, read).await
    }
}
