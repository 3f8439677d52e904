//! One pass over the escrows and the closed rows together, both in order of escrow.
//!
//! Most escrows are as they were when their last row was closed. That row has their document's
//! digest, so neither they nor their rows need to be parsed.

use std::{collections::HashSet, future::ready, pin::Pin, sync::Arc};

use bson::{RawDocument, RawDocumentBuf, doc};
use futures_util::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream, Peekable},
};
use mongodb::options::FindOptions;
use sha2::{Digest, Sha256};

use super::{
    Ledger, ROWS,
    note::Version,
    scope::Scope,
    sorted_rows::{self, written_in_order},
};
use crate::{
    domain::{Escrow, Id},
    features::books::rules::{ClosedPeriod, JOURNAL_VERSION, Row},
    store::{
        document::{escrow, id_of, shown_id},
        driver::{ESCROWS, PageBudget, StoreError, batches},
    },
};

const ESCROWS_PER_PAGE: usize = 2000;
/// The next query is started while the last one's escrows are added up.
const QUERIES_AT_ONCE: usize = 2;

/// One escrow's record, and the rows that closed periods hold for it.
pub struct Booked {
    /// None if it was deleted, and its id as text if it cannot be read.
    pub record: Option<Result<Escrow, String>>,
    /// None if its `_id` is no ObjectId.
    pub version: Option<Version>,
    /// Only a pass over everything, as a close makes, is sure to give it.
    pub record_digest: Option<i64>,
    pub closed_rows: Vec<Row>,
}

/// A document, and the escrow that it is or belongs to.
type Stored = (Option<Id>, RawDocumentBuf);
type Source = Peekable<BoxStream<'static, Result<Stored, StoreError>>>;

impl Ledger {
    /// Every escrow of the scope that these periods may not hold in full.
    pub fn pass(
        &self,
        periods: &[ClosedPeriod],
        scope: Scope,
    ) -> impl Stream<Item = Result<Vec<Booked>, StoreError>> + use<> {
        let wants_digests = matches!(scope, Scope::Everything);
        let records = self.records(scope.clone());
        let rows = self.closed_rows(scope, periods);

        stream::try_unfold((records, rows), move |(mut records, mut rows)| async move {
            let page = next_page(&mut records, &mut rows, wants_digests).await?;
            Ok(page.map(|page| (page, (records, rows))))
        })
    }

    /// The escrows' documents, in order of id.
    fn records(&self, scope: Scope) -> Source {
        let runner = self.runner.clone();

        one_by_one(stream::iter(scope.filters("_id")).map(move |filter| {
            let read = |record: &RawDocument| Ok(Some((id_of(record), record.to_owned())));
            let in_order = FindOptions::builder().sort(doc! { "_id": 1 }).build();
            batches(&runner, ESCROWS, filter, in_order, read)
        }))
    }

    /// The rows of these periods, in order of escrow.
    fn closed_rows(&self, scope: Scope, periods: &[ClosedPeriod]) -> Source {
        let runner = self.runner.clone();
        let prefixes: HashSet<String> = periods.iter().map(sorted_rows::prefix_of).collect();
        let prefixes = Arc::new(prefixes);

        one_by_one(stream::iter(scope.filters("escrow")).map(move |filter| {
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
            batches(&runner, ROWS, filter, in_order, read)
        }))
    }
}

fn one_by_one<Batches>(queries: impl Stream<Item = Batches> + Send + 'static) -> Source
where
    Batches: Stream<Item = Result<Vec<Option<Stored>>, StoreError>> + Send + 'static,
{
    queries
        .map(ready)
        .buffered(QUERIES_AT_ONCE)
        .flatten()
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
    wants_digests: bool,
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

        if let Some(booked) = parse_unless_closed(id, record.as_deref(), &closed, wants_digests)? {
            page.push(booked);
        }
    }

    Ok(Some(page))
}

/// None if the closed rows hold all that the record says.
fn parse_unless_closed(
    id: Option<Id>,
    record: Option<&RawDocument>,
    closed: &[RawDocumentBuf],
    wants_digest: bool,
) -> Result<Option<Booked>, StoreError> {
    let record_digest = if wants_digest || !closed.is_empty() {
        record.and_then(digest)
    } else {
        None
    };
    let latest_row = closed.iter().max_by_key(|row| row.get_str("_id").ok());
    let closed_digest = latest_row.and_then(|row| row.get_i64("recordDigest").ok());
    if record_digest.is_some() && record_digest == closed_digest {
        return Ok(None);
    }

    let version = match record {
        Some(document) => Version::of(document),
        None => id.map(Version::deleted),
    };
    let record = record.map(|document| escrow::parse(document).map_err(|_| shown_id(document)));
    let closed_rows = closed
        .iter()
        .map(|row| sorted_rows::parse(row))
        .collect::<Result<_, _>>()?;

    Ok(Some(Booked {
        record,
        version,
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
