//! One pass over the escrows and the closed rows together, both in order of escrow.
//!
//! Most escrows are as they were when their last row was closed. That row has their document's digest, so neither
//! they nor their rows need to be parsed.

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
    Ledger, ROWS, naming,
    people::escrows_of_people,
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

/// What the books have of one escrow.
pub struct Booked {
    /// None if it was deleted, and its id as text if it cannot be read.
    pub record: Option<Result<Escrow, String>>,
    pub record_digest: Option<i64>,
    pub closed_rows: Vec<Row>,
}

/// A document, and the escrow that it is or belongs to.
type Stored = (Option<Id>, RawDocumentBuf);
type Source = Peekable<BoxStream<'static, Result<Stored, StoreError>>>;

impl Ledger {
    /// Every escrow that these periods may not hold in full, or every such one whose money may count for these people.
    pub async fn pass(
        &self,
        periods: &[ClosedPeriod],
        parties: &Parties,
    ) -> Result<impl Stream<Item = Result<Vec<Booked>, StoreError>> + use<>, StoreError> {
        let scopes: Vec<Option<Document>> = if parties.is_anyone() {
            vec![None]
        } else {
            let ids = Vec::from_iter(self.escrows_of(parties).await?.into_iter().map(|id| id.0));
            ids.chunks(IDS_PER_QUERY)
                .map(|ids| Some(doc! { "$in": ids }))
                .collect()
        };
        let within = |field: &str, scope: Option<Document>| {
            Document::from_iter(scope.map(|ids| (field.to_owned(), ids.into())))
        };
        let runner = self.0.clone();
        let records = stream::iter(scopes.clone()).flat_map(move |scope| {
            let read = |it: &RawDocument| Ok(Some((id_of(it), it.to_owned())));
            let in_order = FindOptions::builder().sort(doc! { "_id": 1 }).build();
            batches(&runner, ESCROWS, within("_id", scope), in_order, read)
        });
        let (runner, counted) = (
            self.0.clone(),
            Arc::new(HashSet::<String>::from_iter(
                periods.iter().map(sorted_rows::prefix_of),
            )),
        );
        let rows = stream::iter(scopes).flat_map(move |scope| {
            let counted = Arc::clone(&counted);
            // The rows of a close that is under way, or has failed, do not count.
            let read = move |it: &RawDocument| {
                let prefix = it
                    .get_str("_id")?
                    .split_inclusive(' ')
                    .next()
                    .unwrap_or_default();
                let escrow = Id(it.get_object_id("escrow")?);
                Ok(counted
                    .contains(prefix)
                    .then(|| (Some(escrow), it.to_owned())))
            };
            batches(
                &runner,
                ROWS,
                within("escrow", scope),
                written_in_order(doc! { "escrow": 1 }),
                read,
            )
        });
        Ok(stream::try_unfold(
            (one_by_one(records), one_by_one(rows)),
            |(mut records, mut rows)| async move {
                let page = next_page(&mut records, &mut rows).await?;
                Ok(page.map(|page| (page, (records, rows))))
            },
        ))
    }

    /// The escrows of their deliveries, and those that named them before a delivery was given to someone else.
    /// An index for the latter would slow each release, so MongoDB reads every escrow for them.
    async fn escrows_of(&self, parties: &Parties) -> Result<BTreeSet<Id>, StoreError> {
        let (mut ids, mut pass) = (BTreeSet::new(), escrows_of_people(&self.0, parties));
        while let Some(page) = pass.try_next().await? {
            ids.extend(
                page.readable
                    .iter()
                    .map(|(_, id)| *id)
                    .chain(page.unreadable.iter().filter_map(|id| id.parse().ok())),
            );
        }
        for (collection, fields, id_field) in [
            (ESCROWS, &RECORDED_PEOPLE[..], "_id"),
            (ROWS, &[ROW_PEOPLE], "escrow"),
        ] {
            let options = FindOptions::builder()
                .projection(doc! { id_field: 1 })
                .build();
            let read = move |it: &RawDocument| Ok(it.get_object_id(id_field).ok().map(Id));
            let found: Vec<_> =
                batches(&self.0, collection, naming(parties, fields), options, read)
                    .try_concat()
                    .await?;
            ids.extend(found.into_iter().flatten());
        }
        Ok(ids)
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
        .next_if(|next| next.as_ref().map_or(true, |(id, _)| is_wanted(*id)))
        .await
        .transpose()
}

/// None at the end. A page may be empty before that.
async fn next_page(
    records: &mut Source,
    rows: &mut Source,
) -> Result<Option<Vec<Booked>>, StoreError> {
    let (mut page, mut budget) = (Vec::new(), PageBudget::of(ESCROWS_PER_PAGE));
    while budget.has_room() {
        next_if(rows, |_| false).await?;
        let next_with_rows = Pin::new(&mut *rows)
            .peek()
            .await
            .and_then(|row| row.as_ref().ok()?.0);
        let record = next_if(records, |id| {
            next_with_rows.is_none() || id <= next_with_rows
        })
        .await?;
        let Some(id) = record
            .as_ref()
            .map(|(id, _)| *id)
            .or(next_with_rows.map(Some))
        else {
            return Ok(Some(page).filter(|it| !it.is_empty()));
        };
        let (record, mut closed) = (record.map(|(_, document)| document), Vec::new());
        while let Some((_, row)) = next_if(rows, |escrow| escrow == id).await? {
            closed.push(row);
        }
        budget.spend(
            record
                .iter()
                .chain(&closed)
                .map(|it| it.as_bytes().len())
                .sum(),
        );
        page.extend(unless_closed(record.as_deref(), &closed)?);
    }
    Ok(Some(page))
}

/// None if the closed rows hold all that the record says.
fn unless_closed(
    record: Option<&RawDocument>,
    closed: &[RawDocumentBuf],
) -> Result<Option<Booked>, StoreError> {
    let digest = |it: &RawDocument| {
        Sha256::new_with_prefix([JOURNAL_VERSION])
            .chain_update(it.as_bytes())
            .finalize()
            .first_chunk()
            .copied()
            .map(i64::from_be_bytes)
    };
    let (record_digest, latest) = (
        record.and_then(digest),
        closed.iter().max_by_key(|it| it.get_str("_id").ok()),
    );
    if record_digest.is_some()
        && latest.and_then(|it| it.get_i64("recordDigest").ok()) == record_digest
    {
        return Ok(None);
    }
    Ok(Some(Booked {
        record: record.map(|it| escrow::parse(it).map_err(|_| shown_id(it))),
        record_digest,
        closed_rows: closed
            .iter()
            .map(|it| sorted_rows::parse(it))
            .collect::<Result<_, _>>()?,
    }))
}
