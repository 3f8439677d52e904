//! One pass over every escrow, or every escrow of some people, in constant memory and in no particular order.
//!
//! The adding is left to the reader, because MongoDB would round doubles and cannot tell which state field decides.

use std::time::Duration;

use bson::{RawDocument, RawDocumentBuf, doc};
use mongodb::{Cursor, options::FindOptions};
use tokio::time::Instant;

use super::{
    lookup::Escrows,
    parties::{deliveries_of, references_to},
};
use crate::{
    domain::{ListPage, Parties},
    store::{
        document::{escrow, id_of, shown_id},
        driver::{DELIVERIES, Database, DbError, ESCROWS, StoreError},
    },
};

const BATCH_SIZE: u32 = 2000;
const BATCH_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Pass {
    escrows: Escrows,
    parties: Parties,
    /// Over escrows or, for some people, over their deliveries.
    cursor: Option<Cursor<RawDocumentBuf>>,
}

impl Escrows {
    pub fn pass(&self, parties: Parties) -> Pass {
        Pass { escrows: self.clone(), parties, cursor: None }
    }
}

impl Pass {
    /// The next escrows, and the pass again unless those were the last.
    pub async fn next(mut self) -> Result<(ListPage, Option<Self>), StoreError> {
        let runner = self.escrows.0.clone();
        runner
            .run(Instant::now() + BATCH_TIMEOUT, |db| async move {
                let (mut page, mut deliveries, mut count) = (ListPage::default(), Vec::new(), 0);
                let mut add = |document: &RawDocument| match escrow::parse(document) {
                    Ok(escrow) => page.escrows.push(escrow),
                    Err(_) => page.unreadable.push(shown_id(document)),
                };
                let mut cursor = match self.cursor.take() {
                    Some(cursor) => cursor,
                    None => self.open(&db).await?,
                };
                let is_over_escrows = self.parties.is_anyone();
                db.bounded(async {
                    while count < BATCH_SIZE && cursor.advance().await? {
                        count += 1;
                        if is_over_escrows {
                            add(cursor.current())
                        } else {
                            deliveries.extend(id_of(cursor.current()))
                        }
                    }
                    Ok::<(), DbError>(())
                })
                .await?;
                if !deliveries.is_empty() {
                    let theirs = doc! { "delivery": references_to(&db, &deliveries).await? };
                    db.for_each(None, ESCROWS, theirs, FindOptions::default(), add).await?;
                }
                Ok((page, (count == BATCH_SIZE).then(|| Self { cursor: Some(cursor), ..self })))
            })
            .await
    }

    async fn open(&mut self, db: &Database) -> Result<Cursor<RawDocumentBuf>, DbError> {
        let (collection, filter, projection) = if self.parties.is_anyone() {
            (db.collection(ESCROWS), doc! {}, None)
        } else {
            (db.collection(DELIVERIES), deliveries_of(&self.parties), Some(doc! { "_id": 1 }))
        };
        db.bounded(
            collection
                .find(filter)
                .with_options(FindOptions::builder().projection(projection).batch_size(BATCH_SIZE).build()),
        )
        .await
    }
}
