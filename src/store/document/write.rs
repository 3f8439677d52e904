//! One write to a collection, before it is put into a command.

use bson::RawDocumentBuf;

pub enum Write {
    Insert(RawDocumentBuf),
    Update { filter: RawDocumentBuf, change: RawDocumentBuf, mode: UpdateMode },
}

#[derive(Clone, Copy)]
pub enum UpdateMode {
    One,
    /// Inserts the document if the filter finds none.
    Upsert,
    /// Every match, found through `_id`: left to itself, the planner may scan an index on a state.
    ManyById,
}

impl Write {
    pub fn update(mode: UpdateMode, filter: RawDocumentBuf, change: RawDocumentBuf) -> Self {
        Self::Update { filter, change, mode }
    }
}
