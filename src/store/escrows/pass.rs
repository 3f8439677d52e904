//! One pass over the escrows of some people's deliveries, in constant memory and in no particular order.

use std::time::Duration;

use bson::{RawDocument, RawDocumentBuf, doc};
use mongodb::{Cursor, options::FindOptions};
use tokio::time::Instant;

use super::{
    lookup::Escrows,
    parties::{deliveries_of, references_to},
};
use crate::{
    domain::{Id, Parties, Timestamp},
    store::{
        document::{escrow, id_of, shown_id},
        driver::{DELIVERIES, DbError, ESCROWS, StoreError},
    },
};

const BATCH_SIZE: u32 = 2000;
const BATCH_TIMEOUT: Duration = Duration::from_secs(10);

/// No more than names the escrows, since whole ones may be large.
#[derive(Default)]
pub struct Sighted {
    /// Each with the time of its creation.
    pub readable: Vec<(Option<Timestamp>, Id)>,
    pub unreadable: Vec<String>,
}

pub struct Pass {
    escrows: Escrows,
    parties: Parties,
    /// Over their deliveries.
    cursor: Option<Cursor<RawDocumentBuf>>,
}

impl Escrows {
    pub fn pass(&self, parties: Parties) -> Pass {
        Pass { escrows: self.clone(), parties, cursor: None }
    }
}

impl Pass {
    /// The next escrows, and the pass again unless those were the last.
    pub async fn next(mut self) -> Result<(Sighted, Option<Self>), StoreError> {
        let runner = self.escrows.0.clone();
        runner
            .run(Instant::now() + BATCH_TIMEOUT, |db| async move {
                let (mut page, mut deliveries, mut count) = (Sighted::default(), Vec::new(), 0);
                let add = |document: &RawDocument| match escrow::parse(document) {
                    Ok(escrow) => page.readable.push((escrow.created_at, escrow.id)),
                    Err(_) => page.unreadable.push(shown_id(document)),
                };
                let mut cursor = match self.cursor.take() {
                    Some(cursor) => cursor,
                    None => {
                        let (collection, theirs) = (db.collection(DELIVERIES), deliveries_of(&self.parties));
                        db.bounded(
                            collection.find(theirs).projection(doc! { "_id": 1 }).batch_size(BATCH_SIZE),
                        )
                        .await?
                    }
                };
                db.bounded(async {
                    while count < BATCH_SIZE && cursor.advance().await? {
                        count += 1;
                        deliveries.extend(id_of(cursor.current()));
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
}
