//! The note of which escrows may have open rows, in `escrow_state`.
//!
//! Only two kinds can: those that have changed since a full pass read them, and those that it found
//! open. A note only saves work. Without one, every escrow is read.

use std::{collections::BTreeSet, time::Duration};

use bson::{Document, RawDocument, doc, oid::ObjectId, rawdoc};
use mongodb::options::FindOptions;
use serde::{Deserialize, Serialize};

use super::{Ledger, sorted_rows};
use crate::{
    domain::{Id, Timestamp},
    features::books::rules::{ClosedPeriod, JOURNAL_VERSION},
    store::{
        document::id_of,
        driver::{Database, DbError, ESCROWS, STATE, StoreError, Write, batch_deadline, commands},
    },
};

const NOTE_ID: &str = "open escrows";
/// With more than this to name, every escrow is read.
const MAX_NOTED: usize = 100_000;
/// For clocks that differ, and for a write that commits some time after its `updatedAt`.
const CLOCK_MARGIN: Duration = Duration::from_secs(60);
/// An older note is not used, so that a silent edit shows in time even if no pass succeeds.
const MAX_AGE: Duration = Duration::from_secs(60 * 60);

pub(super) const LOWEST_ID: ObjectId = ObjectId::from_bytes([0; 12]);

/// What tells whether an escrow has changed.
#[derive(Clone, Copy)]
pub struct Version {
    pub id: Id,
    /// None if the escrow was deleted, or has no date there.
    pub updated_at: Option<Timestamp>,
    pub is_deleted: bool,
}

impl Version {
    pub(super) fn of(record: &RawDocument) -> Option<Self> {
        Some(Self {
            id: id_of(record)?,
            updated_at: record.get_datetime("updatedAt").ok().map(Timestamp),
            is_deleted: false,
        })
    }

    pub(super) fn deleted(id: Id) -> Self {
        Self {
            id,
            updated_at: None,
            is_deleted: true,
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OpenNote {
    /// The last closed period. The note says nothing once another is closed.
    period: Id,
    journal_version: i32,
    /// When its pass began.
    pub read_at: Timestamp,
    since: Timestamp,
    /// An imported escrow may have an old `updatedAt`, and is then known by its higher id.
    highest_id: Id,
    /// The open escrows that neither of those would find. None if they are too many.
    pub(super) ids: Option<BTreeSet<Id>>,
}

impl OpenNote {
    /// Takes in escrows that have open rows, are unplaced or cannot be read.
    pub fn add(&mut self, open: &[Version]) {
        for version in open {
            if self.has_changed(version, self.read_at) {
                continue;
            }
            if let Some(ids) = &mut self.ids {
                ids.insert(version.id);
            }
        }

        self.ids.take_if(|ids| ids.len() > MAX_NOTED);
    }

    pub(super) fn is_usable(&self) -> bool {
        self.ids.is_some() && self.read_at.elapsed() < MAX_AGE
    }

    pub(super) fn names(&self, id: Id) -> bool {
        self.ids.as_ref().is_none_or(|ids| ids.contains(&id))
    }

    /// Whether one of the [`Self::change_filters`] finds the escrow.
    pub(super) fn has_changed(&self, version: &Version, now: Timestamp) -> bool {
        let is_edited = version.updated_at.is_none_or(|at| at >= self.since);
        let is_new = self.highest_id < version.id && version.id.0 < first_future_id(now);

        !version.is_deleted && (is_edited || is_new)
    }

    /// Each is answered from one index. `$not` also finds what is missing or is no date.
    pub(super) fn change_filters(&self, now: Timestamp) -> [Document; 2] {
        [
            doc! { "updatedAt": { "$not": { "$lt": self.since.0 } } },
            doc! { "_id": { "$gt": self.highest_id.0, "$lt": first_future_id(now) } },
        ]
    }
}

/// An id begins with the second of its making. One that was made up may lie far in the future, and
/// says nothing about which escrows are new.
fn first_future_id(now: Timestamp) -> ObjectId {
    let seconds = now.0.timestamp_millis() / 1000 + 1;
    ObjectId::from_parts(seconds.try_into().unwrap_or(u32::MAX), [0; 5], [0; 3])
}

impl Ledger {
    /// An empty note, for a full pass that begins after this.
    pub async fn begin_note(&self, last: &ClosedPeriod) -> Result<OpenNote, StoreError> {
        let read_at = Timestamp::now();
        let made = doc! { "_id": { "$lt": first_future_id(read_at) } };
        let highest = FindOptions::builder()
            .sort(doc! { "_id": -1 })
            .projection(doc! { "_id": 1 })
            .limit(1)
            .build();

        let find = |db: Database| async move { db.find_map(ESCROWS, made, highest, id_of).await };
        let found: Vec<Id> = self.runner.run(batch_deadline(), find).await?;

        Ok(OpenNote {
            period: last.id,
            journal_version: JOURNAL_VERSION.into(),
            read_at,
            since: last.to.min(read_at).minus(CLOCK_MARGIN),
            highest_id: found.first().copied().unwrap_or(Id(LOWEST_ID)),
            ids: Some(BTreeSet::new()),
        })
    }

    /// The note for the time after this period, if there is one.
    pub async fn note(&self, last: &ClosedPeriod) -> Result<Option<OpenNote>, StoreError> {
        let filter = doc! {
            "_id": NOTE_ID,
            "period": last.id.0,
            "journalVersion": i32::from(JOURNAL_VERSION),
        };

        self.runner
            .run(batch_deadline(), |db| async move {
                let stored = db.find_one(STATE, filter).await?;
                Ok(stored.and_then(|note| sorted_rows::parse(&note).ok()))
            })
            .await
    }

    pub async fn store_note(&self, note: &OpenNote) -> Result<(), StoreError> {
        let fields = bson::serialize_to_raw_document_buf(note).map_err(DbError::from)?;
        let write = Write::upsert(NOTE_ID, rawdoc! { "$set": fields });

        self.runner
            .run(batch_deadline(), |db| async move {
                commands::send_one(&db, STATE, write).await?;
                Ok(())
            })
            .await
    }
}
