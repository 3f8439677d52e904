//! One pass over the escrows of some people's deliveries, in constant memory and in no particular
//! order.

use bson::{RawDocument, doc};
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use mongodb::options::FindOptions;

use crate::{
    domain::{Id, Parties, Timestamp},
    store::{
        deliveries_of,
        document::{escrow, id_of, shown_id},
        driver::{
            DELIVERIES, Database, DbError, ESCROWS, Runner, StoreError, batch_deadline, batches,
        },
        references_to,
    },
};

/// Only the ids are kept, since whole escrows may be large.
#[derive(Default)]
pub struct EscrowIds {
    /// Each with the time of its creation.
    pub readable: Vec<(Option<Timestamp>, Id)>,
    pub unreadable: Vec<String>,
}

pub type Pass = BoxStream<'static, Result<EscrowIds, StoreError>>;

pub fn escrows_of_people(runner: &Runner, parties: &Parties) -> Pass {
    let runner = runner.clone();
    let ids_only = FindOptions::builder().projection(doc! { "_id": 1 }).build();
    let deliveries = batches(
        &runner,
        DELIVERIES,
        deliveries_of(parties),
        ids_only,
        |delivery| Ok(id_of(delivery)),
    );

    let escrows = deliveries.and_then(move |ids| {
        let runner = runner.clone();
        let ids = ids.into_iter().flatten().collect();
        async move { runner.run(batch_deadline(), |db| escrows_of(db, ids)).await }
    });
    escrows.boxed()
}

async fn escrows_of(db: Database, deliveries: Vec<Id>) -> Result<EscrowIds, DbError> {
    let mut page = EscrowIds::default();
    if deliveries.is_empty() {
        return Ok(page);
    }

    let filter = doc! { "delivery": references_to(&db, &deliveries).await? };
    let add = |document: &RawDocument| match escrow::parse(document) {
        Ok(escrow) => page.readable.push((escrow.created_at, escrow.id)),
        Err(_) => page.unreadable.push(shown_id(document)),
    };
    db.for_each(None, ESCROWS, filter, FindOptions::default(), add)
        .await?;

    Ok(page)
}
