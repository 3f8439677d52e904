//! One pass over the escrows and the closed rows together, both in order of escrow.

use std::{
    collections::{BTreeSet, HashSet},
    pin::Pin,
    sync::Arc,
};

use bson::{Document, RawDocument, doc};
use futures_util::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream, Peekable},
};
use mongodb::options::FindOptions;

use super::{
    Ledger,
    batches::batches,
    naming,
    shelf::{self, ROW_PEOPLE, written_in_order},
};
use crate::{
    domain::{ClosedPeriod, Escrow, Id, Parties, Row},
    store::{
        StoreError,
        document::{escrow, id_of, shown_id},
        driver::{ESCROWS, ROWS},
        escrows::lookup::Escrows,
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
    pub closed_rows: Vec<Row>,
}

type Record = (Option<Id>, Result<Escrow, String>);
type Source<T> = Peekable<BoxStream<'static, Result<T, StoreError>>>;

impl Ledger {
    /// Every escrow, or every one whose money may count for these people, with its rows in these periods.
    pub async fn pass(
        &self,
        periods: &[ClosedPeriod],
        parties: &Parties,
    ) -> Result<impl Stream<Item = Result<Vec<Booked>, StoreError>> + use<>, StoreError> {
        let scopes: Vec<Option<Document>> = if parties.is_anyone() {
            vec![None]
        } else {
            let ids = Vec::from_iter(self.escrows_of(parties).await?.into_iter().map(|id| id.0));
            ids.chunks(IDS_PER_QUERY).map(|ids| Some(doc! { "$in": ids })).collect()
        };
        let within = |field: &str, scope: Option<Document>| {
            Document::from_iter(scope.map(|ids| (field.to_owned(), ids.into())))
        };

        let runner = self.0.clone();
        let records = stream::iter(scopes.clone()).flat_map(move |scope| {
            let read = |it: &RawDocument| Ok(Some((id_of(it), escrow::parse(it).map_err(|_| shown_id(it)))));
            batches(
                &runner,
                ESCROWS,
                within("_id", scope),
                FindOptions::builder().sort(doc! { "_id": 1 }).build(),
                read,
            )
        });
        let (runner, counted) =
            (self.0.clone(), Arc::new(HashSet::<String>::from_iter(periods.iter().map(shelf::prefix_of))));
        let rows = stream::iter(scopes).flat_map(move |scope| {
            let counted = Arc::clone(&counted);
            // The rows of a close that is under way, or has failed, do not count.
            let read = move |it: &RawDocument| {
                let prefix = it.get_str("_id")?.split_inclusive(' ').next().unwrap_or_default();
                counted.contains(prefix).then(|| shelf::parse(it)).transpose()
            };
            batches(&runner, ROWS, within("escrow", scope), written_in_order(doc! { "escrow": 1 }), read)
        });
        Ok(stream::try_unfold(
            (one_by_one(records), one_by_one(rows)),
            |(mut records, mut rows)| async move {
                let mut page = Vec::new();
                while page.len() < ESCROWS_PER_PAGE
                    && let Some(booked) = next_escrow(&mut records, &mut rows).await?
                {
                    page.push(booked);
                }
                Ok((!page.is_empty()).then_some((page, (records, rows))))
            },
        ))
    }

    /// The escrows of their deliveries, and those that named them before a delivery was given to someone else.
    /// An index for the latter would slow each release, so MongoDB reads every escrow for them.
    async fn escrows_of(&self, parties: &Parties) -> Result<BTreeSet<Id>, StoreError> {
        let (mut ids, mut pass) = (BTreeSet::new(), Some(Escrows(self.0.clone()).pass(parties.clone())));
        while let Some(rest) = pass {
            let (page, rest) = rest.next().await?;
            ids.extend(
                page.escrows
                    .iter()
                    .map(|it| it.id)
                    .chain(page.unreadable.iter().filter_map(|id| id.parse().ok())),
            );
            pass = rest;
        }
        for (collection, fields, id_field) in
            [(ESCROWS, &RECORDED_PEOPLE[..], "_id"), (ROWS, &[ROW_PEOPLE], "escrow")]
        {
            let options = FindOptions::builder().projection(doc! { id_field: 1 }).build();
            let read = move |it: &RawDocument| Ok(it.get_object_id(id_field).ok().map(Id));
            let found: Vec<_> =
                batches(&self.0, collection, naming(parties, fields), options, read).try_concat().await?;
            ids.extend(found.into_iter().flatten());
        }
        Ok(ids)
    }
}

fn one_by_one<T: Send + 'static>(
    batches: impl Stream<Item = Result<Vec<Option<T>>, StoreError>> + Send + 'static,
) -> Source<T> {
    batches.map_ok(|batch| stream::iter(batch.into_iter().flatten().map(Ok))).try_flatten().boxed().peekable()
}

/// The next item if it is wanted. A failure is always taken.
async fn next_if<T>(source: &mut Source<T>, is_wanted: impl Fn(&T) -> bool) -> Result<Option<T>, StoreError> {
    Pin::new(source).next_if(|next| next.as_ref().map_or(true, is_wanted)).await.transpose()
}

async fn next_escrow(
    records: &mut Source<Record>,
    rows: &mut Source<Row>,
) -> Result<Option<Booked>, StoreError> {
    next_if(rows, |_| false).await?;
    let next_with_rows = Pin::new(&mut *rows).peek().await.and_then(|row| Some(row.as_ref().ok()?.escrow));
    let record = next_if(records, |(id, _)| next_with_rows.is_none() || *id <= next_with_rows).await?;
    let id = record.as_ref().map_or(next_with_rows, |(id, _)| *id);
    let mut closed_rows = Vec::new();
    while let Some(row) = next_if(rows, |row| Some(row.escrow) == id).await? {
        closed_rows.push(row);
    }
    Ok((record.is_some() || id.is_some())
        .then(|| Booked { record: record.map(|(_, record)| record), closed_rows }))
}
