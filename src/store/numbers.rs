//! The escrow numbers that each contract is known to have.
//!
//! A contract's storage cannot be listed, so this is how an escrow that has left the books is missed. A proved
//! funding has its number in the `_id` of its audit entry. Any other is noted in `escrow_numbers`, in the same form.

use std::collections::BTreeSet;

use bson::{Document, doc, rawdoc};
use mongodb::options::FindOptions;
use tokio::time::Instant;

use super::{
    StoreError,
    document::Fields,
    driver::{AUDIT, Database, DbError, ESCROWS, NUMBERS, Runner, commands},
    escrows::lookup::with_numbers,
};

const PAGE_SIZE: i64 = 2000;

/// Where a pass over one contract's numbers goes on.
pub struct NumberCursor {
    collection: &'static str,
    contract: String,
    after: String,
}

impl NumberCursor {
    pub fn start(contract: &str) -> Self {
        Self { collection: AUDIT, contract: contract.to_owned(), after: format!("{contract} ") }
    }
}

async fn keys(
    db: &Database,
    collection: &str,
    condition: Document,
    limit: Option<i64>,
) -> Result<Vec<String>, DbError> {
    let (mut keys, by_id) = (Vec::new(), doc! { "_id": 1 });
    let options = FindOptions::builder().projection(by_id.clone()).sort(by_id).limit(limit).build();
    db.for_each(None, collection, doc! { "_id": condition }, options, |it| {
        keys.extend(it.get_str("_id").map(str::to_owned))
    })
    .await?;
    Ok(keys)
}

#[derive(Clone)]
pub struct Numbers(pub(in crate::store) Runner);

impl Numbers {
    pub async fn remember(&self, names: &[(&str, u64)], deadline: Instant) -> Result<(), StoreError> {
        let mut new: BTreeSet<String> =
            names.iter().map(|(contract, number)| format!("{contract} {number} in")).collect();
        self.0
            .run(deadline, |db| async move {
                for collection in [AUDIT, NUMBERS] {
                    for known in keys(&db, collection, doc! { "$in": Vec::from_iter(&new) }, None).await? {
                        new.remove(&known);
                    }
                }
                commands::insert_missing(
                    &db,
                    NUMBERS,
                    new.into_iter().map(|key| rawdoc! { "_id": key }).collect(),
                )
                .await
            })
            .await
    }

    /// Those of the next numbers that no escrow has. It reads indexes only.
    pub async fn unclaimed(
        &self,
        cursor: NumberCursor,
        deadline: Instant,
    ) -> Result<(BTreeSet<u64>, Option<NumberCursor>), StoreError> {
        self.0
            .run(deadline, |db| async move {
                let range = doc! { "$gt": &cursor.after, "$lt": format!("{}!", cursor.contract) };
                let mut keys = keys(&db, cursor.collection, range, Some(PAGE_SIZE)).await?;
                let mut numbers: BTreeSet<u64> =
                    keys.iter().filter_map(|key| key.split(' ').nth(1)?.parse().ok()).collect();
                let claimed = with_numbers(&cursor.contract, &Vec::from_iter(numbers.iter().copied()))?;
                let options = FindOptions::builder().projection(doc! { "onChainId": 1, "_id": 0 }).build();
                db.for_each(None, ESCROWS, claimed, options, |it| {
                    Fields::of("escrow", it)
                        .whole_number("onChainId")
                        .unwrap_or_default()
                        .map(|it| numbers.remove(&it));
                })
                .await?;
                let next = match keys.pop() {
                    Some(after) => Some(NumberCursor { after, ..cursor }),
                    None => (cursor.collection == AUDIT).then(|| NumberCursor {
                        collection: NUMBERS,
                        ..NumberCursor::start(&cursor.contract)
                    }),
                };
                Ok((numbers, next))
            })
            .await
    }
}
