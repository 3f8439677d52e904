//! Lists and totals over all escrows, in both layouts.
//!
//! A list is newest first: by `createdAt` and then `_id`, with the escrows that have no `createdAt` last.
//! Every index that it uses ends in those two fields.

use std::collections::BTreeMap;

use bson::{Bson, Document, RawDocument, RawDocumentBuf, doc};
use mongodb::options::FindOptions;
use tokio::time::Instant;

use super::lookup::{Escrows, of_deliveries_naming};
use crate::{
    domain::{EscrowFilter, ListCursor, ListPage, Period, Timestamp, Totals, is_same_code},
    store::{
        document::{
            delivery::{CUSTOMER_FIELDS, DRIVER_FIELDS, PARTY_FIELDS},
            escrow, id_of, layout, shown_id,
        },
        driver::{Database, DbError, ESCROWS, StoreError},
    },
};

/// A page may come back short, with a cursor, if this many queries have not filled it.
const MAX_QUERIES_PER_PAGE: usize = 10;
const MAX_MISDATED: i64 = 10_000;

/// A condition that holds if any of these does.
type AnyOf = Vec<Document>;

async fn conditions(db: &Database, filter: &EscrowFilter, now: Timestamp) -> Result<Vec<AnyOf>, DbError> {
    let mut all: Vec<AnyOf> = Vec::new();
    if let Some(state) = &filter.state {
        all.push(layout::may_be_in(state));
    }
    if let Some(code) = &filter.asset {
        let (first, second) = tokio::join!(stored_values(db, "asset"), stored_values(db, "assetCode"));
        let spellings = |values: Vec<Bson>| {
            Vec::from_iter(
                values.into_iter().filter(|it| it.as_str().is_some_and(|it| is_same_code(it, code))),
            )
        };
        all.push(vec![
            doc! { "asset": { "$in": spellings(first?) } },
            doc! { "assetCode": { "$in": spellings(second?) } },
        ]);
    }
    if filter.is_overdue == Some(true) {
        all.push(vec![layout::may_be_overdue(now)]);
    }
    all.extend(filter.contract_id.iter().map(|contract| vec![doc! { "contractId": contract }]));
    all.extend(filter.hash.iter().map(|hash| vec![layout::listing_any(&hash.spellings())]));
    for (user, fields) in [
        (&filter.customer, &CUSTOMER_FIELDS[..]),
        (&filter.driver, &DRIVER_FIELDS),
        (&filter.party, &PARTY_FIELDS),
    ] {
        if let Some(user) = user {
            all.push(vec![doc! { "delivery": of_deliveries_naming(db, user, fields).await? }]);
        }
    }
    Ok(all)
}

/// An index starts with each of these fields, so MongoDB skips from one value to the next.
async fn stored_values(db: &Database, field: &str) -> Result<Vec<Bson>, DbError> {
    db.bounded(db.collection(ESCROWS).distinct(field, doc! {})).await
}

/// One query for each alternative of the first condition. Each carries the other conditions.
fn queries(conditions: &[AnyOf], range: Document) -> Vec<Document> {
    let Some((first, rest)) = conditions.split_first() else { return vec![range] };
    let rest: Vec<Document> = rest.iter().map(|any| doc! { "$or": any }).chain([range]).collect();
    first.iter().map(|one| doc! { "$and": ([std::slice::from_ref(one), &rest].concat()) }).collect()
}

fn created_at(document: &RawDocument) -> Option<Timestamp> {
    document.get_datetime("createdAt").ok().map(Timestamp)
}

/// The newest escrows that match any of the queries. They are merged here, because MongoDB plans
/// each branch of an `$or` without regard to the order, and may then read and sort every escrow.
async fn newest(db: &Database, queries: Vec<Document>, count: usize) -> Result<Vec<RawDocumentBuf>, DbError> {
    let mut found = BTreeMap::new();
    for query in queries {
        let options =
            FindOptions::builder().sort(doc! { "createdAt": -1, "_id": -1 }).limit(count as i64).build();
        db.for_each(None, ESCROWS, query, options, |document| {
            // The last part tells apart escrows whose `_id` is not an ObjectId.
            found.insert((created_at(document), id_of(document), shown_id(document)), document.to_owned());
        })
        .await?;
    }
    Ok(found.into_values().rev().take(count).collect())
}

/// The stretches of the order that come after `cursor`.
fn ranges(period: Period, cursor: Option<ListCursor>) -> Vec<Document> {
    let within = |before: Option<Timestamp>| {
        let from = period.from.map_or(bson::DateTime::MIN, |from| from.0);
        doc! { "$gte": from, "$lt": before.into_iter().chain(period.to).min().map_or(bson::DateTime::MAX, |to| to.0) }
    };
    let mut ranges = match cursor {
        None => vec![doc! { "createdAt": within(None) }],
        Some(ListCursor { time: Some(time), id }) => {
            let same_time =
                period.contains(time).then(|| doc! { "createdAt": time.0, "_id": { "$lt": id.0 } });
            same_time.into_iter().chain([doc! { "createdAt": within(Some(time)) }]).collect()
        }
        Some(ListCursor { time: None, id }) => {
            return Vec::from_iter(
                period.is_all_time().then(|| doc! { "createdAt": null, "_id": { "$lt": id.0 } }),
            );
        }
    };
    ranges.extend(period.is_all_time().then(|| doc! { "createdAt": null }));
    ranges
}

async fn page(
    db: &Database,
    filter: &EscrowFilter,
    mut cursor: Option<ListCursor>,
    limit: usize,
) -> Result<ListPage, DbError> {
    let (now, mut page) = (Timestamp::now(), ListPage::default());
    let conditions = conditions(db, filter, now).await?;
    if cursor.is_none() {
        // An escrow whose `createdAt` is not a date has no place in the order, so the first page reports it.
        let misdated = doc! { "createdAt": { "$type": ["string", "number", "bool", "object", "timestamp"] } };
        let options = FindOptions::builder().limit(MAX_MISDATED).build();
        db.for_each(None, ESCROWS, doc! { "$or": queries(&conditions, misdated) }, options, |document| {
            page.unreadable.push(shown_id(document))
        })
        .await?;
    }
    for _ in 0..MAX_QUERIES_PER_PAGE {
        let (mut seen, mut is_full) = (0, false);
        for range in ranges(filter.created, cursor) {
            // One more than fits tells whether there is another page.
            for document in newest(db, queries(&conditions, range), limit + 1 - seen).await? {
                seen += 1;
                is_full = page.escrows.len() == limit;
                if is_full {
                    break;
                }
                let created_at = created_at(&document);
                cursor = id_of(&document).map(|id| ListCursor { time: created_at, id }).or(cursor);
                match escrow::parse(&document) {
                    Ok(escrow) => page.escrows.extend(filter.keeps(&escrow, now).then_some(escrow)),
                    Err(_) => page.unreadable.push(shown_id(&document)),
                }
            }
            if is_full || seen > limit {
                break;
            }
        }
        page.next = cursor.filter(|_| is_full || seen > limit);
        if is_full || page.next.is_none() {
            break;
        }
    }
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
        self.0.run(deadline, |db| async move { page(&db, &filter, cursor, limit.into()).await }).await
    }

    /// Reads every escrow once, in constant memory. The adding is done here, because MongoDB would
    /// round doubles and cannot tell which state field decides.
    pub async fn totals(&self, period: Period, deadline: Instant) -> Result<Totals, StoreError> {
        self.0
            .run(deadline, |db| async move {
                let mut totals = Totals::default();
                db.for_each(None, ESCROWS, doc! {}, FindOptions::default(), |document| {
                    match escrow::parse(document) {
                        Ok(escrow) => totals.add(escrow, period),
                        Err(_) => totals.unreadable += 1,
                    }
                })
                .await?;
                Ok(totals)
            })
            .await
    }
}
