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

impl FeedPage {
    pub fn next_cursor(&self) -> FeedCursor {
        FeedCursor {
            position: self.next,
            mark: self.mark,
        }
    }

    /// Takes up to `limit` events from the batches, beginning at `self.next`.
    fn fill(&mut self, batches: Vec<Batch>, limit: usize) {
        let start = self.next;

        for batch in batches {
            // A batch expired after it was listed. The next page will report the gap.
            if batch.number != self.next.batch {
                return;
            }

            for (index, event) in (0..).zip(batch.events) {
                let position = FeedPosition {
                    batch: batch.number,
                    index,
                };
                if position < start {
                    continue;
                }

                self.next = position;
                if self.events.len() == limit {
                    return;
                }
                self.events.push((position, event));
                self.mark = Some(FeedCursor::mark_of(batch.id));
            }
            self.next = FeedPosition::start_of(batch.number + 1);
        }
    }
}

/// Events that are still to be sent.
#[derive(Clone, Copy)]
pub struct Backlog {
    pub count: i64,
    /// The time of the oldest of them.
    pub oldest: Timestamp,
}

impl Backlog {
    pub fn total(first: Option<Self>, second: Option<Self>) -> Option<Self> {
        match (first, second) {
            (Some(first), Some(second)) => Some(Self {
                count: first.count + second.count,
                oldest: first.oldest.min(second.oldest),
            }),
            _ => first.or(second),
        }
    }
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

    let filter = doc! { "_id": HEAD };
    let mut found: Vec<Head> = reader
        .find_all(STATE, filter, FindOptions::default())
        .await?;
    Ok(found.pop().map_or(0, |stored| stored.head))
}

async fn summaries(
    reader: &mut Reader,
    filter: Document,
    sort: Document,
    limit: i64,
) -> Result<Vec<Summary>, DbError> {
    let summary = doc! {
        "number": 1,
        "count": 1,
        "before": 1,
        "at": 1,
        "expiresAt": 1,
        "bytes": { "$bsonSize": "$$ROOT" },
    };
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
    let head = head(reader).await?;

    // List the batches without their events first, to learn how many of them the page needs.
    let wanted = from.unwrap_or(FeedPosition::start_of(0));
    let up_to = |last: i64| doc! { "number": { "$gte": wanted.batch, "$lte": last } };
    let listed = summaries(reader, up_to(head), doc! { "number": 1 }, limit as i64 + 1).await?;

    let first_kept = listed.first().map_or(head + 1, |batch| batch.number);
    let start = wanted.max(FeedPosition::start_of(first_kept));
    let mut page = FeedPage {
        events: Vec::new(),
        next: start,
        mark: None,
        has_gap: from.is_some_and(|from| from != start),
    };
    if listed.is_empty() {
        return Ok(page);
    }

    let last = last_batch_needed(&listed, start, limit);
    let options = FindOptions::builder().sort(doc! { "number": 1 }).build();
    let batches = reader.find_all(EVENTS, up_to(last), options).await?;
    page.fill(batches, limit);
    Ok(page)
}

/// A page ends when it has enough events or bytes, or before a batch that has expired.
fn last_batch_needed(listed: &[Summary], start: FeedPosition, limit: usize) -> i64 {
    let mut last = start.batch - 1;
    let mut events = -start.index;
    let mut budget = PageBudget::of(limit + 1);

    for batch in listed {
        if batch.number == last + 1 && events < limit as i64 && budget.has_room() {
            budget.spend(batch.bytes);
            last = batch.number;
            events += batch.count;
        }
    }
    last
}

/// The batch with this number or, if that is gone, the nearest before it.
async fn at_or_before(reader: &mut Reader, number: i64) -> Result<Option<Summary>, DbError> {
    let filter = doc! { "number": { "$lte": number } };
    let mut found = summaries(reader, filter, doc! { "number": -1 }, 1).await?;
    Ok(found.pop())
}

/// Whether the cursor has read something that this feed never had. Expired events do not count.
async fn is_ahead(db: &Database, cursor: FeedCursor) -> Result<bool, DbError> {
    let reader = &mut Reader::start(db).await?;
    let batch = at_or_before(reader, cursor.last_batch()).await?;

    if let Some(mark) = cursor.mark
        && let Some(batch) = batch
    {
        return Ok(FeedCursor::mark_of(batch.id) != mark);
    }
    Ok(cursor.last_batch() > head(reader).await?)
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
        let read = |db| async move { page(&db, from, limit.into()).await };
        self.0.run(deadline, read).await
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

    /// The cursor for a position, with a mark unless the batch that it belongs to has expired.
    pub async fn cursor_at(
        &self,
        position: FeedPosition,
        deadline: Instant,
    ) -> Result<FeedCursor, StoreError> {
        let number = FeedCursor::from(position).last_batch();
        let read = |db| async move { at_or_before(&mut Reader::start(&db).await?, number).await };

        let mark = match self.0.run(deadline, read).await? {
            Some(batch) if batch.number == number => Some(FeedCursor::mark_of(batch.id)),
            _ => None,
        };
        Ok(FeedCursor { position, mark })
    }

    /// The number of the last batch that can be read.
    pub async fn head(&self, deadline: Instant) -> Result<i64, StoreError> {
        let read = |db| async move { head(&mut Reader::start(&db).await?).await };
        let head = self.0.run(deadline, read).await?;

        // The read shows that MongoDB is up, except on a sharded cluster, where it reached only
        // one shard.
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
        let earliest = self.0.run(deadline, read).await?;

        let first_number = earliest.iter().map(|batch| batch.number).min();
        Ok(first_number.map(FeedPosition::start_of))
    }

    /// The events from this position on, if there are any.
    pub async fn backlog(
        &self,
        from: FeedPosition,
        deadline: Instant,
    ) -> Result<Option<Backlog>, StoreError> {
        let unread = doc! { "number": { "$gte": from.batch } };
        let read_ends = |db| async move {
            let reader = &mut Reader::start(&db).await?;
            let first = summaries(reader, unread, doc! { "number": 1 }, 1)
                .await?
                .pop();
            let last = last_batch(reader).await?;
            Ok((first, last))
        };
        let (Some(first), Some(last)) = self.0.run(deadline, read_ends).await? else {
            return Ok(None);
        };

        let count = last.before + last.count - first.before - from.index;
        Ok(Some(Backlog {
            count: count.max(1),
            oldest: first.at,
        }))
    }
}
