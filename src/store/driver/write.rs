//! One write to a collection, before it is put into a command.

use bson::{RawBson, RawDocumentBuf, raw::cstr, rawdoc};

#[derive(Clone)]
pub enum Write {
    Insert(RawDocumentBuf),
    Update {
        filter: RawDocumentBuf,
        change: RawDocumentBuf,
        mode: UpdateMode,
    },
}

#[derive(Clone, Copy)]
pub enum UpdateMode {
    One,
    /// Inserts the document if the filter finds none.
    Upsert,
    /// The same, for a filter with more than `_id`, which the planner might look up in another
    /// index.
    UpsertById,
    /// Every match, found through `_id`: left to itself, the planner may scan an index on a state.
    ManyById,
}

impl Write {
    pub fn update(mode: UpdateMode, filter: RawDocumentBuf, change: RawDocumentBuf) -> Self {
        Self::Update {
            filter,
            change,
            mode,
        }
    }

    /// About how much of a command it takes up.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Insert(document) => document.as_bytes().len(),
            Self::Update { filter, change, .. } => {
                filter.as_bytes().len() + change.as_bytes().len()
            }
        }
    }

    /// Changes the document with this `_id`, if there is one.
    pub fn by_id(id: impl Into<RawBson>, change: RawDocumentBuf) -> Self {
        Self::update(UpdateMode::One, rawdoc! { "_id": id.into() }, change)
    }

    /// Changes the document with this `_id`, and creates it if there is none.
    pub fn upsert(id: &str, change: RawDocumentBuf) -> Self {
        Self::update(UpdateMode::Upsert, rawdoc! { "_id": id }, change)
    }

    /// An update of one document that fails if it matches nothing. The reply to several updates
    /// counts the matches but names only the failures. So this is an upsert whose insert MongoDB
    /// must refuse, because it would change the `_id` that the filter gives.
    pub fn or_fail(filter: RawDocumentBuf, mut change: RawDocumentBuf) -> Self {
        change.append(cstr!("$setOnInsert"), rawdoc! { "_id": "never" });
        Self::update(UpdateMode::UpsertById, filter, change)
    }
}
