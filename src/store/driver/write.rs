//! One write to a collection, before it is put into a command.

use bson::{RawDocumentBuf, raw::cstr, rawdoc};

#[derive(Clone)]
pub enum Write {
    Insert(RawDocumentBuf),
    Update { filter: RawDocumentBuf, change: RawDocumentBuf, mode: UpdateMode },
}

#[derive(Clone, Copy)]
pub enum UpdateMode {
    One,
    /// Inserts the document if the filter finds none.
    Upsert,
    /// The same, for a filter with more than `_id`, which the planner might look up in another index.
    UpsertById,
    /// Every match, found through `_id`: left to itself, the planner may scan an index on a state.
    ManyById,
}

impl Write {
    pub fn update(mode: UpdateMode, filter: RawDocumentBuf, change: RawDocumentBuf) -> Self {
        Self::Update { filter, change, mode }
    }

    /// An update of one document that fails if it matches nothing. The reply to several updates counts the
    /// matches but names only the failures. So this is an upsert whose insert MongoDB must refuse, because it
    /// would change the `_id` that the filter gives.
    pub fn or_fail(filter: RawDocumentBuf, mut change: RawDocumentBuf) -> Self {
        change.append(cstr!("$setOnInsert"), rawdoc! { "_id": "never" });
        Self::update(UpdateMode::UpsertById, filter, change)
    }
}
