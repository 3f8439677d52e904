//! Lists of escrows, in both layouts.
//!
//! A list is newest first: by `createdAt` and then `_id`, with the escrows that have no `createdAt`
//! last. Every index that it uses ends in those two fields.
//!
//! No index leads from a person to their escrows in that order. For someone with few deliveries,
//! all their escrows are read and sorted. For someone with many, the list is walked and the others'
//! escrows are left out.

use std::{collections::BTreeMap, ops::RangeInclusive};

use bson::{Bson, Document, RawDocument, RawDocumentBuf, doc};
use mongodb::options::{FindOptions, Hint};
use tokio::time::Instant;

use super::{
    lookup::Escrows,
    parties::{if_few, tracked_as},
    records,
};
use crate::{
    domain::{
        Asset, Deliveries, Delivery, EscrowFilter, Id, ListCursor, ListPage, Parties, Period,
        State, Timestamp, chain_address, is_same_code,
    },
    store::{
        document::{Fields, escrow, id_of, layout, shown_id},
        driver::{Database, DbError, ESCROWS, PageBudget, StoreError},
    },
};

/// A page may come back short, with a cursor, if this many queries have not filled it.
const MAX_QUERIES_PER_PAGE: usize = 10;
/// Each query of a page reads twice as many as the last, up to this.
const MAX_PER_QUERY: usize = 2000;
const FEW_DELIVERIES: RangeInclusive<u64> = 200..=20_000;
const MAX_MISDATED: i64 = 10_000;
/// The most that a correction's reason adds to a reply. It is kept in the audit trail, so no
/// document's size shows it.
const REASON_BYTES: usize = 8000;

/// A condition that holds if any of these does.
type AnyOf = Vec<Document>;

async fn conditions(
    db: &Database,
    filter: &EscrowFilter,
    now: Timestamp,
) -> Result<Vec<AnyOf>, DbError> {
    // The first condition chooses the indexes, so those with the fewest matches come first.
    let mut all: Vec<AnyOf> = Vec::new();
    if let Some(number) = &filter.tracking_number {
        all.push(vec![doc! { "delivery": tracked_as(db, number).await? }]);
    }
    if let Some(payer) = &filter.payer {
        let mut spellings = vec![payer.clone()];
        spellings.extend(chain_address(payer));
        all.push(vec![
            doc! { "fundedBy": { "$in": &spellings } },
            doc! { "payerAddress": { "$in": &spellings } },
        ]);
    }
    if filter.is_awaiting_release == Some(true) {
        all.push(State::HELD.iter().flat_map(layout::may_be_in).collect());
    }
    if let Some(state) = &filter.state {
        all.push(layout::may_be_in(state));
    }
    if let Some(Asset { code, .. }) = &filter.asset {
        let (first, second) =
            tokio::join!(stored_values(db, "asset"), stored_values(db, "assetCode"));
        let is_spelling = |value: &Bson| {
            value
                .as_str()
                .is_some_and(|stored| is_same_code(stored, code))
        };
        let spellings = |values: Vec<Bson>| Vec::from_iter(values.into_iter().filter(is_spelling));
        all.push(vec![
            doc! { "asset": { "$in": spellings(first?) } },
            doc! { "assetCode": { "$in": spellings(second?) } },
        ]);
    }
    if filter.is_overdue == Some(true) {
        all.push(vec![layout::may_be_overdue(now)]);
    }
    if let Some(contract) = &filter.contract_id {
        // One alternative is far easier to plan than two, so the second must be able to match.
        let present = doc! { "contractId": contract };
        let former = doc! { "formerContractId": contract };
        if db.find_one(ESCROWS, former.clone()).await?.is_some() {
            all.insert(0, vec![present, former]);
        } else {
            all.push(vec![present]);
        }
    }
    if let Some(ids) = &filter.ids {
        all.push(vec![records::by_id(ids.clone())]);
    }
    if let Some(hash) = &filter.hash {
        all.push(vec![layout::listing_any(&hash.spellings())]);
    }
    Ok(all)
}

/// An index starts with each of these fields, so MongoDB skips from one value to the next.
async fn stored_values(db: &Database, field: &str) -> Result<Vec<Bson>, DbError> {
    db.bounded(db.collection(ESCROWS).distinct(field, doc! {}))
        .await
}

/// One query for each alternative of the first condition. Each carries the other conditions.
fn queries(conditions: &[AnyOf], range: Document) -> Vec<Document> {
    let Some((first, rest)) = conditions.split_first() else {
        return vec![range];
    };
    let rest: Vec<Document> = rest
        .iter()
        .map(|any| doc! { "$or": any })
        .chain([range])
        .collect();
    first
        .iter()
        .map(|one| doc! { "$and": ([std::slice::from_ref(one), &rest].concat()) })
        .collect()
}

fn created_at(document: &RawDocument) -> Option<Timestamp> {
    document.get_datetime("createdAt").ok().map(Timestamp)
}

/// The newest escrows that match any of the queries, and whether there may be more. They are merged
/// here, because MongoDB plans each branch of an `$or` without regard to the order, and may then
/// read and sort every escrow.
async fn newest(
    db: &Database,
    queries: Vec<Document>,
    count: usize,
    is_by_id: bool,
) -> Result<(Vec<RawDocumentBuf>, bool), DbError> {
    // The last part tells apart escrows whose `_id` is not an ObjectId.
    let place =
        |document: &RawDocumentBuf| (created_at(document), id_of(document), shown_id(document));

    let mut found = BTreeMap::new();
    // Below the last match of a query that filled its page, the merged list may have gaps.
    let mut known_down_to = None;
    for query in queries {
        let mut options = FindOptions::builder()
            .sort(doc! { "createdAt": -1, "_id": -1 })
            .build();
        if is_by_id {
            options.hint = Some(Hint::Name("_id_".to_owned()));
        }

        let (documents, is_full) = db.find_page(ESCROWS, query, options, count).await?;
        if is_full {
            known_down_to = known_down_to.max(documents.last().map(place));
        }
        for document in documents {
            found.insert(place(&document), document);
        }
    }

    let has_more = known_down_to.is_some() || found.len() > count;
    found.retain(|place, _| Some(place) >= known_down_to.as_ref());
    Ok((found.into_values().rev().take(count).collect(), has_more))
}

/// The stretches of the order that come after `cursor`.
fn ranges(period: Period, cursor: Option<ListCursor>) -> Vec<Document> {
    let within = |before: Option<Timestamp>| {
        let from = period.from.map_or(bson::DateTime::MIN, |from| from.0);
        let to = before.into_iter().chain(period.to).min();
        doc! { "$gte": from, "$lt": to.map_or(bson::DateTime::MAX, |to| to.0) }
    };

    let mut ranges = Vec::new();
    let mut undated = doc! { "createdAt": null };
    match cursor {
        None => ranges.push(doc! { "createdAt": within(None) }),
        Some(ListCursor {
            time: Some(time),
            id,
        }) => {
            if period.contains(time) {
                ranges.push(doc! { "createdAt": time.0, "_id": { "$lt": id.0 } });
            }
            ranges.push(doc! { "createdAt": within(Some(time)) });
        }
        Some(ListCursor { time: None, id }) => {
            undated.insert("_id", doc! { "$lt": id.0 });
        }
    }

    if period.is_all_time() {
        ranges.push(undated);
    }
    ranges
}

fn delivery_id(document: &RawDocument) -> Option<Id> {
    Fields::of("escrow", document)
        .id("delivery")
        .unwrap_or_default()
}

async fn deliveries_of(db: &Database, documents: &[RawDocumentBuf]) -> Result<Deliveries, DbError> {
    let ids = documents
        .iter()
        .filter_map(|document| delivery_id(document));
    records::deliveries(db, ids.collect()).await
}

/// Whether the delivery names the people. Without `parties`, every escrow belongs.
fn belongs(delivery: Option<&Delivery>, parties: Option<&Parties>) -> bool {
    let Some(parties) = parties else {
        return true;
    };
    delivery.is_some_and(|delivery| parties.are_among(&delivery.people))
}

/// Up to this many deliveries, it is cheaper to read all of a person's escrows than to walk the
/// list.
async fn few_deliveries(db: &Database, limit: usize) -> Result<u64, DbError> {
    let escrows = db.collection(ESCROWS);
    let stored = db.bounded(escrows.estimated_document_count()).await?;

    // Sorting reads n escrows and walking about limit × stored / n, which are equal at this n.
    let break_even = (stored * limit as u64).isqrt();
    Ok(break_even.clamp(*FEW_DELIVERIES.start(), *FEW_DELIVERIES.end()))
}

/// The ids of the matching escrows whose `createdAt` is not a date.
async fn misdated(
    db: &Database,
    conditions: &[AnyOf],
    parties: Option<&Parties>,
) -> Result<Vec<String>, DbError> {
    let not_a_date = doc! { "$type": ["string", "number", "bool", "object", "timestamp"] };
    let query = doc! { "$or": queries(conditions, doc! { "createdAt": not_a_date }) };
    let options = FindOptions::builder()
        .limit(MAX_MISDATED)
        .projection(doc! { "delivery": 1 })
        .build();
    let found: Vec<_> = db
        .find_map(ESCROWS, query, options, |document| {
            Some(document.to_owned())
        })
        .await?;

    let mut deliveries = Deliveries::new();
    if parties.is_some() {
        deliveries = deliveries_of(db, &found).await?;
    }

    let mut ids = Vec::new();
    for document in &found {
        let delivery = delivery_id(document).and_then(|id| deliveries.get(&id));
        if belongs(delivery, parties) {
            ids.push(shown_id(document));
        }
    }
    Ok(ids)
}

/// Up to `count` matches that come after `cursor`, and whether there may be more.
async fn next_documents(
    db: &Database,
    filter: &EscrowFilter,
    conditions: &[AnyOf],
    cursor: Option<ListCursor>,
    count: usize,
) -> Result<(Vec<RawDocumentBuf>, bool), DbError> {
    let is_by_id = filter.ids.is_some();
    let mut documents = Vec::new();

    for range in ranges(filter.created, cursor) {
        let wanted = count - documents.len();
        if wanted == 0 {
            return Ok((documents, true));
        }

        let (found, has_more) = newest(db, queries(conditions, range), wanted, is_by_id).await?;
        documents.extend(found);
        if has_more {
            return Ok((documents, true));
        }
    }
    Ok((documents, false))
}

async fn page(
    db: &Database,
    filter: &EscrowFilter,
    mut cursor: Option<ListCursor>,
    limit: usize,
) -> Result<ListPage, DbError> {
    let now = Timestamp::now();
    let mut conditions = conditions(db, filter, now).await?;

    // People with few deliveries become a condition. Otherwise each escrow is checked for them.
    let mut to_check = None;
    if !filter.parties.is_anyone() {
        let most = few_deliveries(db, limit).await?;
        match if_few(db, &filter.parties, most).await? {
            Some(deliveries) => conditions.push(vec![doc! { "delivery": deliveries }]),
            None => to_check = Some(&filter.parties),
        }
    }

    // An escrow whose `createdAt` is not a date has no place in the order, so the first page
    // reports it.
    let mut page = ListPage::default();
    if cursor.is_none() {
        page.unreadable = misdated(db, &conditions, to_check).await?;
    }

    // One more than fits tells whether there is another page.
    let mut count = limit + 1;
    let mut budget = PageBudget::of(limit);
    for _ in 0..MAX_QUERIES_PER_PAGE {
        let (documents, has_more) = next_documents(db, filter, &conditions, cursor, count).await?;
        let mut deliveries = Deliveries::new();
        if to_check.is_some() || filter.is_awaiting_release.is_some() {
            deliveries = deliveries_of(db, &documents).await?;
        }

        for document in &documents {
            if !budget.has_room() {
                page.next = cursor;
                return Ok(page);
            }

            // An `_id` that is no ObjectId comes last among those of its time.
            cursor = Some(ListCursor {
                time: created_at(document),
                id: id_of(document).unwrap_or(Id([0; 12].into())),
            });
            let delivery = delivery_id(document).and_then(|id| deliveries.get(&id));
            if !belongs(delivery, to_check) {
                continue;
            }

            match escrow::parse(document) {
                Ok(escrow) if filter.keeps(&escrow, delivery, now) => {
                    let reasons = escrow.corrections.len() * REASON_BYTES;
                    budget.spend(document.as_bytes().len() + reasons);
                    page.escrows.push(escrow);
                }
                Ok(_) => {}
                Err(_) => page.unreadable.push(shown_id(document)),
            }
        }

        if !has_more {
            return Ok(page);
        }
        count = MAX_PER_QUERY.min(count * 2);
    }

    page.next = cursor;
    Ok(page)
}

impl Escrows {
    pub async fn list(
        &self,
        filter: EscrowFilter,
        cursor: Option<ListCursor>,
        limit: u16,
        deadline: Instant,
    ) -> Result<ListPage, StoreError> {
        self.0
            .run(deadline, |db| async move {
                page(&db, &filter, cursor, limit.into()).await
            })
            .await
    }
}
