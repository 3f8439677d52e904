//! Which escrows a pass must read: those that may have open rows, for the people who are asked for.

use std::{collections::BTreeSet, pin::pin};

use bson::{Document, RawDocument, doc, oid::ObjectId};
use futures_util::TryStreamExt;
use mongodb::options::{FindOptions, Hint};

use super::{
    Ledger, ROWS, ROWS_BY_ESCROW,
    note::{LOWEST_ID, OpenNote, Version},
    people_filter,
    sorted_rows::ROW_PEOPLE,
};
use crate::{
    domain::{Id, Parties, Timestamp},
    store::{
        deliveries_of,
        document::{escrow, id_of},
        driver::{DELIVERIES, Database, ESCROWS, StoreError, batch_deadline, batches},
        references_to,
    },
};

const IDS_PER_QUERY: usize = 10_000;
/// With more changed escrows than this, every escrow is read.
const MAX_CHANGED: usize = 1_000_000;
/// Up to this many changed escrows, a person's are picked from among them. With more, the search
/// starts from the person.
const FEW_CHANGED: usize = 1000;
/// Wherever an escrow keeps the people of its movements.
pub const RECORDED_PEOPLE: [&str; 3] = ["fundedFor", "settledFor", "corrections.stood.people"];

#[derive(Clone)]
pub enum Scope {
    Everything,
    /// These, which are in order, and every document whose `_id` is no ObjectId.
    Changed(Vec<Id>),
    /// These, which are in order.
    Only(Vec<Id>),
}

impl Scope {
    /// Filters on the `field` that names an escrow. Each fits in one query, and they are in order.
    pub(super) fn filters(self, field: &'static str) -> impl Iterator<Item = Document> + Send {
        let (first, ids) = match self {
            Self::Everything => (Some(doc! {}), Vec::new()),
            Self::Changed(ids) => (Some(doc! { field: { "$not": { "$gte": LOWEST_ID } } }), ids),
            Self::Only(ids) => (None, ids),
        };

        let starts = (0..ids.len()).step_by(IDS_PER_QUERY);
        let chunks = starts.map(move |start| {
            doc! { field: any_of(ids.iter().skip(start).take(IDS_PER_QUERY)) }
        });
        first.into_iter().chain(chunks)
    }
}

impl Ledger {
    pub async fn scope(
        &self,
        note: Option<OpenNote>,
        parties: &Parties,
    ) -> Result<Scope, StoreError> {
        let note = note.filter(OpenNote::is_usable);
        let most = if parties.is_anyone() {
            MAX_CHANGED
        } else {
            FEW_CHANGED
        };
        let changed = match &note {
            Some(note) => self.changed(note, most).await?,
            None => None,
        };

        if parties.is_anyone() {
            return Ok(changed.map_or(Scope::Everything, Scope::Changed));
        }

        let ids = match changed {
            Some(changed) => self.theirs_among(&changed, parties).await?,
            None => self.theirs(parties, note.as_ref()).await?,
        };
        Ok(Scope::Only(Vec::from_iter(ids)))
    }

    /// The escrows that may have open rows, in order. None if they are more than `most`.
    async fn changed(&self, note: &OpenNote, most: usize) -> Result<Option<Vec<Id>>, StoreError> {
        let mut ids: Vec<Id> = note.ids.iter().flatten().copied().collect();

        for filter in note.change_filters(Timestamp::now()) {
            let mut options = only("_id");
            options.limit = Some(most as i64 + 1);

            let found = self.find(ESCROWS, filter, options, |record| Some(id_of(record)));
            let found = found.await?;
            if found.len() > most {
                return Ok(None);
            }
            ids.extend(found.into_iter().flatten());
        }

        ids.sort_unstable();
        ids.dedup();
        Ok(if ids.len() > most { None } else { Some(ids) })
    }

    /// Those of these escrows whose delivery, record or closed rows name the people. The hints keep
    /// MongoDB from starting with the people's whole history.
    async fn theirs_among(
        &self,
        escrows: &[Id],
        parties: &Parties,
    ) -> Result<BTreeSet<Id>, StoreError> {
        let mut ids = BTreeSet::new();
        if escrows.is_empty() {
            return Ok(ids);
        }

        let all = doc! { "_id": any_of(escrows) };
        let read_link = |record: &RawDocument| id_of(record).zip(escrow::read(record).delivery);
        let links = self.find(ESCROWS, all, only("delivery"), read_link).await?;

        let mut named = deliveries_of(parties);
        named.insert("_id", any_of(links.iter().map(|(_, delivery)| delivery)));
        let deliveries = self.find(DELIVERIES, named, by_index("_id_", "_id"), id_of);
        let deliveries = BTreeSet::from_iter(deliveries.await?);
        for (escrow, delivery) in links {
            if deliveries.contains(&delivery) {
                ids.insert(escrow);
            }
        }

        let mut in_records = people_filter(parties, &RECORDED_PEOPLE);
        in_records.insert("_id", any_of(escrows));
        let options = by_index("_id_", "_id");
        ids.extend(self.find(ESCROWS, in_records, options, id_of).await?);

        let mut in_rows = people_filter(parties, &[ROW_PEOPLE]);
        in_rows.insert("escrow", any_of(escrows));
        let options = by_index(ROWS_BY_ESCROW, "escrow");
        ids.extend(self.find(ROWS, in_rows, options, escrow_of_row).await?);

        Ok(ids)
    }

    /// The escrows of these people's deliveries, and those that named them before a delivery was
    /// given to someone else. Given a note, only those that may have open rows.
    async fn theirs(
        &self,
        parties: &Parties,
        note: Option<&OpenNote>,
    ) -> Result<BTreeSet<Id>, StoreError> {
        let mut versions = self
            .versions(people_filter(parties, &RECORDED_PEOPLE))
            .await?;

        let read = |delivery: &RawDocument| Ok(id_of(delivery));
        let named = deliveries_of(parties);
        let mut deliveries = pin!(batches(&self.runner, DELIVERIES, named, only("_id"), read));
        while let Some(batch) = deliveries.try_next().await? {
            let chunk: Vec<Id> = batch.into_iter().flatten().collect();
            let spell = |db: Database| async move { references_to(&db, &chunk).await };
            let references = self.runner.run(batch_deadline(), spell).await?;
            versions.extend(self.versions(doc! { "delivery": references }).await?);
        }

        let in_rows = people_filter(parties, &[ROW_PEOPLE]);
        let closed = self.find(ROWS, in_rows, only("escrow"), escrow_of_row);
        let mut ids = BTreeSet::from_iter(closed.await?);

        let Some(note) = note else {
            ids.extend(versions.iter().map(|version| version.id));
            return Ok(ids);
        };

        // What is left after this is named by closed rows alone.
        for version in &versions {
            ids.remove(&version.id);
        }
        for filter in Scope::Only(ids.iter().copied().collect()).filters("_id") {
            versions.extend(self.versions(filter).await?);
        }

        // A deleted escrow has no version, so only the note can name it.
        ids.retain(|id| note.names(*id));
        let now = Timestamp::now();
        for version in versions {
            if note.names(version.id) || note.has_changed(&version, now) {
                ids.insert(version.id);
            }
        }
        Ok(ids)
    }

    async fn versions(&self, filter: Document) -> Result<Vec<Version>, StoreError> {
        self.find(ESCROWS, filter, only("updatedAt"), Version::of)
            .await
    }

    /// What `read` makes of each match, without those for which it returns None.
    async fn find<T: Send + 'static>(
        &self,
        collection: &'static str,
        filter: Document,
        options: FindOptions,
        read: fn(&RawDocument) -> Option<T>,
    ) -> Result<Vec<T>, StoreError> {
        let read = move |document: &RawDocument| Ok(read(document));
        let found: Vec<Option<T>> = batches(&self.runner, collection, filter, options, read)
            .try_concat()
            .await?;

        Ok(found.into_iter().flatten().collect())
    }
}

fn any_of<'a>(ids: impl IntoIterator<Item = &'a Id>) -> Document {
    let ids: Vec<ObjectId> = ids.into_iter().map(|id| id.0).collect();
    doc! { "$in": ids }
}

/// Options that return only this field and `_id`.
fn only(field: &str) -> FindOptions {
    FindOptions::builder().projection(doc! { field: 1 }).build()
}

fn by_index(name: &str, field: &str) -> FindOptions {
    let mut options = only(field);
    options.hint = Some(Hint::Name(name.to_owned()));
    options
}

fn escrow_of_row(row: &RawDocument) -> Option<Id> {
    row.get_object_id("escrow").ok().map(Id)
}
