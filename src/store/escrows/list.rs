//! Lists of escrows, in both layouts.
//!
//! A list is newest first: by `createdAt` and then `_id`, with the escrows that have no `createdAt` last.
//! Every index that it uses ends in those two fields.
//!
//! No index leads from a person to their escrows in that order. For someone with few deliveries, all their
//! escrows are read and sorted. For someone with many, the list is walked and the others' escrows are left out.

use std::{collections::BTreeMap, ops::RangeInclusive};

use bson::{Bson, Document, RawDocument, RawDocumentBuf, doc};
use mongodb::options::{FindOptions, Hint};
use tokio::time::Instant;

use super::{lookup::Escrows, parties::if_few, records};
use crate::{
    domain::{
        Asset, EscrowFilter, Id, ListCursor, ListPage, Parties, Period, Timestamp, is_same_code,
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
/// The most that a correction's reason adds to a reply. It is kept in the audit trail, so no document's size shows it.
const REASON_BYTES: usize = 8000;

/// A condition that holds if any of these does.
type AnyOf = Vec<Document>;

async fn conditions(
    db: &Database,
    filter: &EscrowFilter,
    now: Timestamp,
) -> Result<Vec<AnyOf>, DbError> {
    let mut all: Vec<AnyOf> = Vec::new();
    if let Some(state) = &filter.state {
        all.push(layout::may_be_in(state));
    }
    if let Some(Asset { code, .. }) = &filter.asset {
        let (first, second) =
            tokio::join!(stored_values(db, "asset"), stored_values(db, "assetCode"));
        let is_spelling = |value: &Bson| value.as_str().is_some_and(|it| is_same_code(it, code));
        let spellings = |values: Vec<Bson>| Vec::from_iter(values.into_iter().filter(is_spelling));
        all.push(vec![
            doc! { "asset": { "$in": spellings(first?) } },
            doc! { "assetCode": { "$in": spellings(second?) } },
        ]);
    }
    if filter.is_overdue == Some(true) {
        all.push(vec![layout::may_be_overdue(now)]);
    }
    all.extend(
        filter
            .contract_id
            .iter()
            .map(|contract| vec![doc! { "contractId": contract }]),
    );
    all.extend(
        filter
            .ids
            .iter()
            .map(|ids| vec![records::by_id(ids.clone())]),
    );
    all.extend(
        filter
            .hash
            .iter()
            .map(|hash| vec![layout::listing_any(&hash.spellings())]),
    );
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

/// The newest escrows that match any of the queries, and whether there may be more. They are merged here, because
/// MongoDB plans each branch of an `$or` without regard to the order, and may then read and sort every escrow.
async fn newest(
    db: &Database,
    queries: Vec<Document>,
    count: usize,
    is_by_id: bool,
) -> Result<(Vec<RawDocumentBuf>, bool), DbError> {
    // The last part tells apart escrows whose `_id` is not an ObjectId.
    let place = |it: &RawDocumentBuf| (created_at(it), id_of(it), shown_id(it));
    let (mut found, mut known_down_to) = (BTreeMap::new(), None);
    for query in queries {
        let options = FindOptions::builder()
            .sort(doc! { "createdAt": -1, "_id": -1 })
            .hint(is_by_id.then(|| Hint::Name("_id_".to_owned())))
            .build();
        let (documents, is_full) = db.find_page(ESCROWS, query, options, count).await?;
        known_down_to = known_down_to.max(documents.last().filter(|_| is_full).map(place));
        found.extend(documents.into_iter().map(|it| (place(&it), it)));
    }
    let has_more = known_down_to.is_some() || found.len() > count;
    found.retain(|place, _| Some(place) >= known_down_to.as_ref());
    Ok((found.into_values().rev().take(count).collect(), has_more))
}

/// The stretches of the order that come after `cursor`.
fn ranges(period: Period, cursor: Option<ListCursor>) -> Vec<Document> {
    let within = |before: Option<Timestamp>| {
        let from = period.from.map_or(bson::DateTime::MIN, |from| from.0);
        doc! { "$gte": from, "$lt": before.into_iter().chain(period.to).min().map_or(bson::DateTime::MAX, |to| to.0) }
    };
    let mut ranges = match cursor {
        None => vec![doc! { "createdAt": within(None) }],
        Some(ListCursor {
            time: Some(time),
            id,
        }) => {
            let same_time = period
                .contains(time)
                .then(|| doc! { "createdAt": time.0, "_id": { "$lt": id.0 } });
            same_time
                .into_iter()
                .chain([doc! { "createdAt": within(Some(time)) }])
                .collect()
        }
        Some(ListCursor { time: None, id }) => {
            let undated = doc! { "createdAt": null, "_id": { "$lt": id.0 } };
            return Vec::from_iter(period.is_all_time().then_some(undated));
        }
    };
    ranges.extend(period.is_all_time().then(|| doc! { "createdAt": null }));
    ranges
}

/// Whether each of the escrows belongs to the people. Without `parties`, all of them do.
async fn belong(
    db: &Database,
    documents: &[RawDocumentBuf],
    parties: Option<&Parties>,
) -> Result<Vec<bool>, DbError> {
    let Some(parties) = parties else {
        return Ok(vec![true; documents.len()]);
    };
    let ids: Vec<Option<Id>> = documents
        .iter()
        .map(|it| Fields::of("escrow", it).id("delivery").unwrap_or_default())
        .collect();
    let deliveries = records::deliveries(db, ids.iter().flatten().copied().collect()).await?;
    let is_theirs = |id: Id| {
        deliveries
            .get(&id)
            .is_some_and(|it| parties.are_among(&it.people))
    };
    Ok(ids.iter().map(|id| id.is_some_and(is_theirs)).collect())
}

async fn page(
    db: &Database,
    filter: &EscrowFilter,
    mut cursor: Option<ListCursor>,
    limit: usize,
) -> Result<ListPage, DbError> {
    let (now, mut page) = (Timestamp::now(), ListPage::default());
    let mut conditions = conditions(db, filter, now).await?;
    let mut to_check = Some(&filter.parties).filter(|it| !it.is_anyone());
    if let Some(parties) = to_check {
        // Sorting reads n escrows and walking about limit × stored / n, which are equal at this n.
        let stored = db
            .bounded(db.collection(ESCROWS).estimated_document_count())
            .await?;
        let most = (stored * limit as u64)
            .isqrt()
            .clamp(*FEW_DELIVERIES.start(), *FEW_DELIVERIES.end());
        if let Some(deliveries) = if_few(db, parties, most).await? {
            conditions.push(vec![doc! { "delivery": deliveries }]);
            to_check = None;
        }
    }
    if cursor.is_none() {
        // An escrow whose `createdAt` is not a date has no place in the order, so the first page reports it.
        let misdated =
            doc! { "createdAt": { "$type": ["string", "number", "bool", "object", "timestamp"] } };
        let query = doc! { "$or": queries(&conditions, misdated) };
        let options = FindOptions::builder()
            .limit(MAX_MISDATED)
            .projection(doc! { "delivery": 1 })
            .build();
        let found: Vec<_> = db
            .find_map(ESCROWS, query, options, |it| Some(it.to_owned()))
            .await?;
        for (document, belongs) in found.iter().zip(belong(db, &found, to_check).await?) {
            page.unreadable.extend(belongs.then(|| shown_id(document)));
        }
    }
    // One more than fits tells whether there is another page.
    let (mut count, mut budget) = (limit + 1, PageBudget::of(limit));
    for _ in 0..MAX_QUERIES_PER_PAGE {
        let (mut documents, mut has_more) = (Vec::new(), false);
        for range in ranges(filter.created, cursor) {
            has_more |= documents.len() == count;
            if !has_more {
                let wanted = count - documents.len();
                let (found, is_cut) = newest(
                    db,
                    queries(&conditions, range),
                    wanted,
                    filter.ids.is_some(),
                )
                .await?;
                documents.extend(found);
                has_more = is_cut;
            }
        }
        for (document, belongs) in documents
            .iter()
            .zip(belong(db, &documents, to_check).await?)
        {
            if !budget.has_room() {
                return Ok(ListPage {
                    next: cursor,
                    ..page
                });
            }
            // An `_id` that is no ObjectId comes last among those of its time.
            cursor = Some(ListCursor {
                time: created_at(document),
                id: id_of(document).unwrap_or(Id([0; 12].into())),
            });
            match belongs.then(|| escrow::parse(document)) {
                Some(Ok(escrow)) if filter.keeps(&escrow, now) => {
                    budget
                        .spend(document.as_bytes().len() + escrow.corrections.len() * REASON_BYTES);
                    page.escrows.push(escrow);
                }
                Some(Err(_)) => page.unreadable.push(shown_id(document)),
                _ => {}
            }
        }
        if !has_more {
            return Ok(page);
        }
        count = MAX_PER_QUERY.min(count * 2);
    }
    Ok(ListPage {
        next: cursor,
        ..page
    })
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
