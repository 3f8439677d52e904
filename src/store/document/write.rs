//! One write to a collection, before it is put into a command.

use bson::RawDocumentBuf;

pub enum Write {
    Insert(RawDocumentBuf),
    Update { filter: RawDocumentBuf, change: RawDocumentBuf, reach: Reach },
}

#[derive(Clone, Copy)]
pub enum Reach {
    One,
    /// Inserts the document if the filter finds none.
    OneOrNew,
    /// Every match, found through `_id`: left to itself, the planner may scan an index on a state.
    AmongIds,
}

impl Write {
    pub fn update(reach: Reach, filter: RawDocumentBuf, change: RawDocumentBuf) -> Self {
        Self::Update { filter, change, reach }
    }
}
