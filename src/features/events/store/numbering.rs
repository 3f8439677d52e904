//! Gives committed batches the numbers 1, 2, 3 and so on.
//!
//! Two instances may do this at once. A unique index refuses a number that is taken, which ends
//! that instance's round, and a batch that has a number keeps it. So there are no gaps or repeats.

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
        Database, DbError, EVENTS, STATE, StoreError, UpdateMode, Write,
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
        .sort(doc! { "queuedAt": 1 })
        .limit(MAX_PER_ROUND)
        .build();
    let filter = doc! { "queuedAt": { "$lte": until } };
    reader.find_all(EVENTS, filter, options).await
}

impl Events {
    /// Returns the last number if there was anything to do. With `repairs`, it also publishes
    /// numbers that an instance gave out just before it died.
    pub async fn number(
        &self,
        retention: Duration,
        repairs: bool,
        deadline: Instant,
    ) -> Result<Option<i64>, StoreError> {
        let round = |db| async move { number_queued(&db, retention, repairs).await };
        self.0.run(deadline, round).await
    }
}

async fn number_queued(
    db: &Database,
    retention: Duration,
    repairs: bool,
) -> Result<Option<i64>, DbError> {
    let reader = &mut Reader::start(db).await?;
    let newest = queued_until(reader, LATEST).await?.pop();
    if newest.is_none() && !repairs {
        return Ok(None);
    }

    let head = feed::head(reader).await?;
    let last_batch = feed::last_batch(reader).await?;
    let mut numbering = Numbering::after(head, last_batch, retention);

    // The first read may have passed a batch just before it committed, and then seen the same
    // escrow's next one. That earlier batch is certain to show in a second read.
    let queued = match newest {
        Some(newest) => queued_until(reader, newest.queued_at).await?,
        None => Vec::new(),
    };

    let mut writes = Vec::with_capacity(queued.len());
    for batch in &queued {
        writes.push(numbering.assign(batch));
    }
    match commands::send(db, Durability::Durable, EVENTS, writes).await {
        Ok(_) => {}
        // Another instance is numbering too, and may not have seen these batches.
        Err(DbError::AlreadyExists) => return Ok(Some(head)),
        Err(error) => return Err(error),
    }

    let last_number = numbering.last_number;
    if last_number <= head {
        return Ok(None);
    }

    // Only now may readers see them: a standalone server shows a write before it is on disk.
    let publish = Write::upsert(HEAD, rawdoc! { "$max": { "head": last_number } });
    commands::send_one(db, STATE, publish).await?;
    Ok(Some(last_number))
}

/// How far one round of numbering has come.
struct Numbering {
    last_number: i64,
    events_before: i64,
    expires_at: Timestamp,
}

impl Numbering {
    fn after(head: i64, last_batch: Option<feed::Summary>, retention: Duration) -> Self {
        let expires_at = Timestamp::now().plus(retention);

        match last_batch {
            Some(last) => Self {
                last_number: last.number.max(head),
                events_before: last.before + last.count,
                // Readers cannot pass a hole. So no batch expires before an earlier one, even if
                // the retention was lowered.
                expires_at: expires_at.max(last.expires_at.unwrap_or(Timestamp::MIN)),
            },
            None => Self {
                last_number: head,
                events_before: 0,
                expires_at,
            },
        }
    }

    /// The write that gives the batch the next number, unless it has one by then.
    fn assign(&mut self, batch: &Queued) -> Write {
        self.last_number += 1;
        let fields = rawdoc! {
            "number": self.last_number,
            "before": self.events_before,
            "expiresAt": self.expires_at.0,
        };
        self.events_before += batch.count;

        let unnumbered = rawdoc! { "_id": batch.id, "number": { "$exists": false } };
        let change = rawdoc! { "$set": fields, "$unset": { "queuedAt": "" } };
        Write::update(UpdateMode::ManyById, unnumbered, change)
    }
}
