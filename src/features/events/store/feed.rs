//! Reading the numbered batches in order.

use bson::{Document, doc};
use mongodb::options::FindOptions;
use serde::Deserialize;
use tokio::time::Instant;

use super::reader::Reader;
use crate::{
    domain::{Id, Timestamp},
    features::events::cursor::{FeedCursor, FeedPosition},
    store::{
        StoredEvent,
        driver::{Database, DbError, EVENTS, PageBudget, Runner, STATE, StoreError, Topology},
        probe,
    },
};

/// The document in `escrow_state` that holds the last number which readers may see.
pub const HEAD: &str = "feed";
/// Batches are only nearly in order of time, so a search by time looks at this many.
const NEIGHBOURS: i64 = 500;

pub struct FeedPage {
    pub events: Vec<(FeedPosition, StoredEvent)>,
    pub next: FeedPosition,
    /// Of the last batch that any of the events came from.
    pub mark: Option<i64>,
    /// Whether events between the position asked for and these have expired.
    pub has_gap: bool,
}

/// A batch without its events.
#[derive(Deserialize)]
pub struct Summary {
    #[serde(rename = "_id")]
    id: Id,
    pub number: i64,
    pub count: i64,
    /// How many events came before it. It serves only to count a backlog.
    pub before: i64,
    pub at: Timestamp,
    #[serde(rename = "expiresAt")]
    pub expires_at: Option<Timestamp>,
    bytes: usize,
}

#[derive(Deserialize)]
struct Batch {
    #[serde(rename = "_id")]
    id: Id,
    number: i64,
    events: Vec<StoredEvent>,
}

pub async fn head(reader: &mut Reader) -> Result<i64, DbError> {
    #[derive(Deserialize)]
    struct Head {
        head: i64,
    }
    let stored = reader
        .find_all(STATE, doc! { "_id": HEAD }, FindOptions::default())
        .await?
        .pop();
    Ok(stored.map_or(0, |Head { head }| head))
}

async fn summaries(
    reader: &mut Reader,
    filter: Document,
    sort: Document,
    limit: i64,
) -> Result<Vec<Summary>, DbError> {
    let summary = doc! { "number": 1, "count": 1, "before": 1, "at": 1, "expiresAt": 1, "bytes": { "$bsonSize": "$$ROOT" } };
    let options = FindOptions::builder()
        .projection(summary)
        .sort(sort)
        .limit(limit)
        .build();
    reader.find_all(EVENTS, filter, options).await
}

pub async fn last_batch(reader: &mut Reader) -> Result<Option<Summary>, DbError> {
    at_or_before(reader, i64::MAX).await
}

async fn page(
    db: &Database,
    from: Option<FeedPosition>,
    limit: usize,
) -> Result<FeedPage, DbError> {
    let reader = &mut Reader::start(db).await?;
    let (head, wanted) = (
        head(reader).await?,
        from.unwrap_or(FeedPosition::start_of(0)),
    );
    let range = |last: i64| doc! { "number": { "$gte": wanted.batch, "$lte": last } };
    let listed = summaries(reader, range(head), doc! { "number": 1 }, limit as i64 + 1).await?;
    let start = wanted.max(FeedPosition::start_of(
        listed.first().map_or(head + 1, |first| first.number),
    ));

    // Only as many batches as the page needs, and none beyond one that has expired.
    let (mut last, mut available, mut budget) =
        (start.batch - 1, -start.index, PageBudget::of(limit + 1));
    for batch in &listed {
        if batch.number == last + 1 && available < limit as i64 && budget.has_room() {
            budget.spend(batch.bytes);
            (last, available) = (batch.number, available + batch.count);
        }
    }
    let options = FindOptions::builder().sort(doc! { "number": 1 }).build();
    let batches: Vec<Batch> = if listed.is_empty() {
        Vec::new()
    } else {
        reader.find_all(EVENTS, range(last), options).await?
    };

    let mut page = FeedPage {
        events: Vec::new(),
        next: start,
        mark: None,
        has_gap: from.is_some_and(|from| from != start),
    };
    for Batch { id, number, events } in batches {
        // It expired between the two reads, which the next page will report.
        if number != page.next.batch {
            break;
        }
        for (index, event) in (0..).zip(events).filter(|(index, _)| {
            FeedPosition {
                batch: number,
                index: *index,
            } >= start
        }) {
            page.next = FeedPosition {
                batch: number,
                index,
            };
            if page.events.len() == limit {
                return Ok(page);
            }
            page.events.push((page.next, event));
            page.mark = Some(FeedCursor::mark_of(id));
        }
        page.next = FeedPosition::start_of(number + 1);
    }
    Ok(page)
}

/// The batch with this number or, if that is gone, the nearest before it.
async fn at_or_before(reader: &mut Reader, number: i64) -> Result<Option<Summary>, DbError> {
    Ok(summaries(
        reader,
        doc! { "number": { "$lte": number } },
        doc! { "number": -1 },
        1,
    )
    .await?
    .pop())
}

/// Whether the cursor has read something that the feed never had. What has only expired does not count.
async fn is_ahead(db: &Database, cursor: FeedCursor) -> Result<bool, DbError> {
    let reader = &mut Reader::start(db).await?;
    Ok(
        match (
            cursor.mark,
            at_or_before(reader, cursor.last_batch()).await?,
        ) {
            (Some(mark), Some(batch)) => FeedCursor::mark_of(batch.id) != mark,
            _ => cursor.last_batch() > head(reader).await?,
        },
    )
}

#[derive(Clone)]
pub struct Events(pub Runner);

impl Events {
    /// Without a position, from the oldest event that is still kept.
    pub async fn page(
        &self,
        from: Option<FeedPosition>,
        limit: u16,
        deadline: Instant,
    ) -> Result<FeedPage, StoreError> {
        self.0
            .run(
                deadline,
                |db| async move { page(&db, from, limit.into()).await },
            )
            .await
    }

    /// Whether the database has been restored to before this cursor.
    pub async fn has_gone_back(
        &self,
        cursor: FeedCursor,
        deadline: Instant,
    ) -> Result<bool, StoreError> {
        let check = |db| async move {
            if !is_ahead(&db, cursor).await? {
                return Ok(false);
            }
            // A new primary may show older data until it has made a durable write of its own.
            probe::write(&db).await?;
            is_ahead(&db, cursor).await
        };
        self.0.run(deadline, check).await
    }

    pub async fn cursor_at(
        &self,
        position: FeedPosition,
        deadline: Instant,
    ) -> Result<FeedCursor, StoreError> {
        let number = FeedCursor::from(position).last_batch();
        let read = |db| async move { at_or_before(&mut Reader::start(&db).await?, number).await };
        let batch = self
            .0
            .run(deadline, read)
            .await?
            .filter(|it| it.number == number);
        Ok(FeedCursor {
            position,
            mark: batch.map(|it| FeedCursor::mark_of(it.id)),
        })
    }

    /// The number of the last batch that can be read.
    pub async fn head(&self, deadline: Instant) -> Result<i64, StoreError> {
        let head = self
            .0
            .run(deadline, |db| async move {
                head(&mut Reader::start(&db).await?).await
            })
            .await?;
        // The read shows that MongoDB is up, except on a sharded cluster, where it reached only one shard.
        if self.0.client.background().topology != Topology::Sharded {
            self.0.traffic.note_read();
        }
        Ok(head)
    }

    /// Where the events of this time and later begin, if there are any.
    pub async fn position_at(
        &self,
        since: Timestamp,
        deadline: Instant,
    ) -> Result<Option<FeedPosition>, StoreError> {
        let filter = doc! { "at": { "$gte": since.0 }, "before": { "$exists": true } };
        let order = doc! { "at": 1 };
        let read = |db| async move {
            summaries(&mut Reader::start(&db).await?, filter, order, NEIGHBOURS).await
        };
        let first = self.0.run(deadline, read).await?;
        Ok(first
            .iter()
            .map(|batch| FeedPosition::start_of(batch.number))
            .min())
    }

    /// How many events there are from this position on, and the time of the first.
    pub async fn backlog(
        &self,
        from: FeedPosition,
        deadline: Instant,
    ) -> Result<Option<(i64, Timestamp)>, StoreError> {
        let unread = doc! { "number": { "$gte": from.batch } };
        let read_ends = |db| async move {
            let reader = &mut Reader::start(&db).await?;
            let first = summaries(reader, unread, doc! { "number": 1 }, 1)
                .await?
                .pop();
            Ok(first.zip(last_batch(reader).await?))
        };
        let Some((first, last)) = self.0.run(deadline, read_ends).await? else {
            return Ok(None);
        };
        Ok(Some((
            (last.before + last.count - first.before - from.index).max(1),
            first.at,
        )))
    }
}
