//! One pass over the escrows and the closed rows together, both in order of escrow.
//!
//! Most escrows are as they were when their last row was closed. That row has their document's
//! digest, so neither they nor their rows need to be parsed.

use std::{
    collections::{BTreeSet, HashSet},
    pin::Pin,
    sync::Arc,
};

use bson::{Document, RawDocument, RawDocumentBuf, doc};
use futures_util::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream, Peekable},
};
use mongodb::options::FindOptions;
use sha2::{Digest, Sha256};

use super::{
    Ledger, ROWS,
    people::escrows_of_people,
    people_filter,
    sorted_rows::{self, ROW_PEOPLE, written_in_order},
};
use crate::{
    domain::{Escrow, Id, Parties},
    features::books::rules::{ClosedPeriod, JOURNAL_VERSION, Row},
    store::{
        document::{escrow, id_of, shown_id},
        driver::{ESCROWS, PageBudget, StoreError, batches},
    },
};

const ESCROWS_PER_PAGE: usize = 2000;
const IDS_PER_QUERY: usize = 10_000;
/// Wherever an escrow keeps the people of its movements.
const RECORDED_PEOPLE: [&str; 3] = ["fundedFor", "settledFor", "corrections.stood.people"];

/// One escrow's record, and the rows that closed periods hold for it.
pub struct Booked {
    /// None if it was deleted, and its id as text if it cannot be read.
    pub record: Option<Result<Escrow, String>>,
    pub record_digest: Option<i64>,
    pub closed_rows: Vec<Row>,
}

/// A document, and the escrow that it is or belongs to.
type Stored = (Option<Id>, RawDocumentBuf);
type Source = Peekable<BoxStream<'static, Result<Stored, StoreError>>>;

/// A condition on an escrow's id that fits in one query. None stands for every escrow.
type Scope = Option<Document>;

impl Ledger {
    /// Every escrow that these periods may not hold in full. If `parties` names anyone, only those
    /// whose money may count for them.
    pub async fn pass(
        &self,
        periods: &[ClosedPeriod],
        parties: &Parties,
    ) -> Result<impl Stream<Item = Result<Vec<Booked>, StoreError>> + use<>, StoreError> {
        let scopes = self.scopes(parties).await?;
        let records = self.records(scopes.clone());
        let rows = self.closed_rows(scopes, periods);

        let pages = stream::try_unfold((records, rows), |(mut records, mut rows)| async move {
            let page = next_page(&mut records, &mut rows).await?;
            Ok(page.map(|page| (page, (records, rows))))
        });
        Ok(pages)
    }

    async fn scopes(&self, parties: &Parties) -> Result<Vec<Scope>, StoreError> {
        if parties.is_anyone() {
            return Ok(vec![None]);
        }

        let escrows = self.escrows_of(parties).await?;
        let ids: Vec<_> = escrows.into_iter().map(|id| id.0).collect();
        let scopes = ids
            .chunks(IDS_PER_QUERY)
            .map(|ids| Some(doc! { "$in": ids }))
            .collect();
        Ok(scopes)
    }

    /// The escrows' documents, in order of id.
    fn records(&self, scopes: Vec<Scope>) -> Source {
        let runner = self.0.clone();

        one_by_one(stream::iter(scopes).flat_map(move |scope| {
            let read = |record: &RawDocument| Ok(Some((id_of(record), record.to_owned())));
            let in_order = FindOptions::builder().sort(doc! { "_id": 1 }).build();
            batches(&runner, ESCROWS, within("_id", scope), in_order, read)
        }))
    }

    /// The rows of these periods, in order of escrow.
    fn closed_rows(&self, scopes: Vec<Scope>, periods: &[ClosedPeriod]) -> Source {
        let runner = self.0.clone();
        let prefixes: HashSet<String> = periods.iter().map(sorted_rows::prefix_of).collect();
        let prefixes = Arc::new(prefixes);

        one_by_one(stream::iter(scopes).flat_map(move |scope| {
            let prefixes = Arc::clone(&prefixes);
            let read = move |row: &RawDocument| {
                let row_id = row.get_str("_id")?;
                let prefix = row_id.split_inclusive(' ').next().unwrap_or_default();
                let escrow = Id(row.get_object_id("escrow")?);

                // The rows of a close that is under way, or has failed, do not count.
                if !prefixes.contains(prefix) {
                    return Ok(None);
                }
                Ok(Some((Some(escrow), row.to_owned())))
            };

            let in_order = written_in_order(doc! { "escrow": 1 });
            batches(&runner, ROWS, within("escrow", scope), in_order, read)
        }))
    }

    /// The escrows of these people's deliveries, and those that named them before a delivery was
    /// given to someone else. An index for the latter would slow each release, so MongoDB reads
    /// every escrow for them.
    async fn escrows_of(&self, parties: &Parties) -> Result<BTreeSet<Id>, StoreError> {
        let mut ids = BTreeSet::new();

        let mut pass = escrows_of_people(&self.0, parties);
        while let Some(page) = pass.try_next().await? {
            ids.extend(page.readable.iter().map(|(_, id)| *id));
            ids.extend(
                page.unreadable
                    .iter()
                    .filter_map(|id| id.parse::<Id>().ok()),
            );
        }

        let in_records = people_filter(parties, &RECORDED_PEOPLE);
        ids.extend(self.find_ids(ESCROWS, in_records, "_id").await?);

        let in_rows = people_filter(parties, &[ROW_PEOPLE]);
        ids.extend(self.find_ids(ROWS, in_rows, "escrow").await?);

        Ok(ids)
    }

    /// The id in this field of each matching document that has one.
    async fn find_ids(
        &self,
        collection: &'static str,
        filter: Document,
        field: &'static str,
    ) -> Result<Vec<Id>, StoreError> {
        let options = FindOptions::builder().projection(doc! { field: 1 }).build();
        let read = move |document: &RawDocument| Ok(document.get_object_id(field).ok().map(Id));

        let found: Vec<Option<Id>> = batches(&self.0, collection, filter, options, read)
            .try_concat()
            .await?;
        Ok(found.into_iter().flatten().collect())
    }
}

/// A filter for the documents whose `field` names an escrow of this scope.
fn within(field: &str, scope: Scope) -> Document {
    match scope {
        Some(condition) => doc! { field: condition },
        None => doc! {},
    }
}

fn one_by_one(
    batches: impl Stream<Item = Result<Vec<Option<Stored>>, StoreError>> + Send + 'static,
) -> Source {
    batches
        .map_ok(|batch| stream::iter(batch.into_iter().flatten().map(Ok)))
        .try_flatten()
        .boxed()
        .peekable()
}

/// The next item if it is wanted. A failure is always taken.
async fn next_if(
    source: &mut Source,
    is_wanted: impl Fn(Option<Id>) -> bool,
) -> Result<Option<Stored>, StoreError> {
    Pin::new(source)
        .next_if(|next| match next {
            Ok((id, _)) => is_wanted(*id),
            Err(_) => true,
        })
        .await
        .transpose()
}

/// The escrow of the next row, which stays in the source. None at the end.
async fn peek_escrow(rows: &mut Source) -> Result<Option<Id>, StoreError> {
    // This takes no row, but returns the failure if one is next.
    next_if(rows, |_| false).await?;

    match Pin::new(rows).peek().await {
        Some(Ok((escrow, _))) => Ok(*escrow),
        _ => Ok(None),
    }
}

/// None at the end. A page may be empty before that.
async fn next_page(
    records: &mut Source,
    rows: &mut Source,
) -> Result<Option<Vec<Booked>>, StoreError> {
    let mut page = Vec::new();
    let mut budget = PageBudget::of(ESCROWS_PER_PAGE);

    while budget.has_room() {
        // Take the lowest id from either source. Rows with no record belong to a deleted escrow.
        let next_with_rows = peek_escrow(rows).await?;
        let comes_first = |id| next_with_rows.is_none() || id <= next_with_rows;
        let (id, record) = match next_if(records, comes_first).await? {
            Some((id, record)) => (id, Some(record)),
            None if next_with_rows.is_some() => (next_with_rows, None),
            None if page.is_empty() => return Ok(None),
            None => break,
        };

        let mut closed = Vec::new();
        while let Some((_, row)) = next_if(rows, |escrow| escrow == id).await? {
            closed.push(row);
        }

        let documents = record.iter().chain(&closed);
        budget.spend(documents.map(|document| document.as_bytes().len()).sum());

        if let Some(booked) = parse_unless_closed(record.as_deref(), &closed)? {
            page.push(booked);
        }
    }

    Ok(Some(page))
}

/// None if the closed rows hold all that the record says.
fn parse_unless_closed(
    record: Option<&RawDocument>,
    closed: &[RawDocumentBuf],
) -> Result<Option<Booked>, StoreError> {
    let record_digest = record.and_then(digest);
    let latest_row = closed.iter().max_by_key(|row| row.get_str("_id").ok());
    let closed_digest = latest_row.and_then(|row| row.get_i64("recordDigest").ok());
    if record_digest.is_some() && record_digest == closed_digest {
        return Ok(None);
    }

    let record = record.map(|document| escrow::parse(document).map_err(|_| shown_id(document)));
    let closed_rows = closed
        .iter()
        .map(|row| sorted_rows::parse(row))
        .collect::<Result<_, _>>()?;

    Ok(Some(Booked {
        record,
        record_digest,
        closed_rows,
    }))
}

/// The first eight bytes of the SHA-256 of the journal's version and the document.
fn digest(record: &RawDocument) -> Option<i64> {
    let hash = Sha256::new_with_prefix([JOURNAL_VERSION])
        .chain_update(record.as_bytes())
        .finalize();

    hash.first_chunk().copied().map(i64::from_be_bytes)
}
