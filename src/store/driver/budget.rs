//! The bound on a page of documents. One escrow may be a hundred times the usual size, so a count is not enough.

const PAGE_BYTES: usize = 2 * 1024 * 1024;

#[derive(Clone, Copy)]
pub struct PageBudget {
    documents: usize,
    bytes: usize,
}

impl PageBudget {
    pub fn of(documents: usize) -> Self {
        Self { documents, bytes: PAGE_BYTES }
    }

    pub fn has_room(self) -> bool {
        self.documents > 0 && self.bytes > 0
    }

    /// Counts one document.
    pub fn spend(&mut self, bytes: usize) {
        (self.documents, self.bytes) = (self.documents.saturating_sub(1), self.bytes.saturating_sub(bytes));
    }
}
