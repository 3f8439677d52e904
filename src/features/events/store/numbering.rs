//! Gives committed batches the numbers 1, 2, 3 and so on.
//!
//! Two instances may do this at once. A unique index refuses a number that is taken, which ends that
//! instance's round, and a batch that has a number keeps it. So there are no gaps and no repeats.

use std::time::Duration;

use bson::{doc, oid::ObjectId, rawdoc};
use mongodb::options::FindOptions;
use serde::Deserialize;
use tokio::time::Instant;

use super::{
    feed::{self, Events, HEAD},
    reader::Reader,
};
use crate::{
    domain::Timestamp,
    store::driver::{
        DbError, EVENTS, STATE, StoreError, UpdateMode, Write,
        commands::{self, Durability},
    },
};

const MAX_PER_ROUND: i64 = 1000;
const LATEST: bson::Timestamp = bson::Timestamp {
    time: u32::MAX,
    increment: u32::MAX,
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Queued {
    #[serde(rename = "_id")]
    id: ObjectId,
    queued_at: bson::Timestamp,
    count: i64,
}

async fn queued_until(reader: &mut Reader, until: bson::Timestamp) -> Result<Vec<Queued>, DbError> {
    let options = FindOptions::builder()
        .projection(doc! { "queuedAt": 1, "count": 1 })
        .sort(doc! { "queuedAt": 1 });
    let filter = doc! { "queuedAt": { "$lte": until } };
    reader
        .find_all(EVENTS, filter, options.limit(MAX_PER_ROUND).build())
        .await
}

impl Events {
    /// Returns the last number if there was anything to do. With `repairs`, it also publishes numbers that an
    /// instance gave out just before it died.
    pub async fn number(
        &self,
        retention: Duration,
        repairs: bool,
        deadline: Instant,
    ) -> Result<Option<i64>, StoreError> {
        self.0
            .run(deadline, |db| async move {
                let reader = &mut Reader::start(&db).await?;
                let newest = queued_until(reader, LATEST).await?.pop();
                if newest.is_none() && !repairs {
                    return Ok(None);
                }
                let (head, top) = (feed::head(reader).await?, feed::last_batch(reader).await?);
                // Readers cannot pass a hole, so no batch expires before an earlier one, even if the retention was lowered.
                let expires_at = Timestamp::now().plus(retention).max(
                    top.as_ref()
                        .and_then(|it| it.expires_at)
                        .unwrap_or(Timestamp::MIN),
                );
                let (mut number, mut before) = top.map_or((head, 0), |top| {
                    (top.number.max(head), top.before + top.count)
                });
                // The first read may have passed a batch just before it committed, and then seen the same
                // escrow's next one. That earlier batch is certain to show in a second read.
                let queued = match newest {
                    Some(newest) => queued_until(reader, newest.queued_at).await?,
                    None => Vec::new(),
                };
                let mut writes = Vec::with_capacity(queued.len());
                for batch in &queued {
                    number += 1;
                    let fields =
                        rawdoc! { "number": number, "before": before, "expiresAt": expires_at.0 };
                    let unnumbered = rawdoc! { "_id": batch.id, "number": { "$exists": false } };
                    writes.push(Write::update(
                        UpdateMode::ManyById,
                        unnumbered,
                        rawdoc! { "$set": fields, "$unset": { "queuedAt": "" } },
                    ));
                    before += batch.count;
                }
                match commands::send(&db, Durability::Durable, EVENTS, writes).await {
                    // Another instance is numbering too, and may not have seen these batches.
                    Err(DbError::AlreadyExists) => return Ok(Some(head)),
                    numbered => numbered?,
                };
                // Only now may readers see them: a standalone server shows a write before it is on disk.
                if number > head {
                    commands::send_one(
                        &db,
                        STATE,
                        Write::upsert(HEAD, rawdoc! { "$max": { "head": number } }),
                    )
                    .await?;
                }
                Ok((number > head).then_some(number))
            })
            .await
    }
}
