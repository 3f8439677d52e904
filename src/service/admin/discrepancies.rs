//! Listing and acknowledging discrepancies.

use super::Admin;
use crate::{
    domain::{AuditEntry, Caller, DiscrepancyState, ErrorCode, Id, RaisedDiscrepancy},
    service::{Page, call::Call, error::Error},
    store::StoreError,
};

const ACKNOWLEDGE: &str = "acknowledge_discrepancy";

pub struct Closed {
    pub discrepancy: RaisedDiscrepancy,
    pub was_open: bool,
}

impl Admin {
    pub async fn discrepancies(
        &self,
        call: &Call,
        state: DiscrepancyState,
        before: Option<Id>,
        limit: u16,
    ) -> Result<Page<RaisedDiscrepancy, Id>, Error> {
        let page = Page::of(
            self.store.discrepancies.page(state, before, limit + 1, call.deadline).await?,
            limit,
            |it| it.order,
        );
        Ok(Page { items: page.items.into_iter().map(Into::into).collect(), next_cursor: page.next_cursor })
    }

    /// Acknowledging one that is closed changes nothing. The discrepancy itself also keeps who, when and why.
    pub async fn acknowledge(&self, call: &Call, admin: Caller, id: Id, note: &str) -> Result<Closed, Error> {
        let entry = call.entry(ACKNOWLEDGE, admin.clone());
        let acknowledged = self.store.discrepancies.acknowledge(id, &admin, note, call.deadline).await;
        if let Err(StoreError::OutcomeUnknown(_)) = acknowledged {
            // If it was stored, a repeat finds it closed and leaves no entry.
            let unknown = entry.clone().failed(ErrorCode::OutcomeUnknown);
            self.audit.add(AuditEntry { detail: Some(format!("{id}: {note}")), ..unknown });
        }
        let (found, was_open) = acknowledged?.ok_or(Error::DiscrepancyNotFound)?;
        if was_open {
            let entry = AuditEntry {
                escrow_id: found.subject.escrow_id,
                transaction_hash: found.subject.transaction_hash.clone(),
                detail: Some(format!("{} {id}: {note}", found.subject.kind)),
                ..entry
            };
            self.record(call, entry).await;
        }
        Ok(Closed { discrepancy: found.into(), was_open })
    }
}
