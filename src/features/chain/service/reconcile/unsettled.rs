//! The escrows that hold money, page by page.

use crate::{
    domain::{EscrowFilter, ListCursor, ListPage, State},
    features::chain::{service::error::WorkError, store::ChainStore},
    service::patient_step,
};

pub const PAGE_SIZE: u16 = 1000;

pub struct Unsettled {
    /// Taken from the end, so that an escrow which moves on meanwhile is not counted twice.
    states: Vec<State>,
    cursor: Option<ListCursor>,
}

impl Default for Unsettled {
    fn default() -> Self {
        Self {
            states: vec![State::Locked, State::Expired, State::Disputed],
            cursor: None,
        }
    }
}

impl Unsettled {
    pub async fn next(&mut self, store: &ChainStore) -> Result<Option<ListPage>, WorkError> {
        let Some(state) = self.states.last().cloned() else {
            return Ok(None);
        };
        let filter = EscrowFilter {
            state: Some(state.clone()),
            ..EscrowFilter::default()
        };
        let mut page = patient_step(|deadline| {
            store
                .escrows
                .list(filter.clone(), self.cursor, PAGE_SIZE, deadline)
        })
        .await?;

        // A list leaves out an escrow whose `createdAt` is text, though it can be read by its id.
        for id in page.unreadable.iter().filter_map(|id| id.parse().ok()) {
            if let Some(escrow) =
                patient_step(|deadline| store.escrows.readable(id, deadline)).await?
                && escrow.state == state
            {
                page.escrows.push(escrow);
            }
        }

        self.cursor = page.next;
        if self.cursor.is_none() {
            self.states.pop();
        }
        Ok(Some(page))
    }
}
