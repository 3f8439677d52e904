//! Listing and acknowledging discrepancies.

use std::sync::Arc;

use super::ChainService;
use crate::{
    domain::{AuditEntry, Caller, ErrorCode, Id},
    features::chain::{
        rules::{DiscrepancyState, RaisedDiscrepancy},
        store::StoredDiscrepancy,
    },
    service::{Call, Error, Page},
};

const ACKNOWLEDGE: &str = "acknowledge_discrepancy";

pub struct Closed {
    pub discrepancy: RaisedDiscrepancy,
    pub was_open: bool,
}

impl ChainService {
    pub async fn discrepancies(
        &self,
        call: &Call,
        state: DiscrepancyState,
        before: Option<Id>,
        limit: u16,
    ) -> Result<Page<RaisedDiscrepancy, Id>, Error> {
        // One more than the limit, to tell whether there is another page.
        let found = self
            .store
            .discrepancies
            .page(state, before, limit + 1, call.deadline)
            .await?;
        let page = Page::of(found, limit, |discrepancy| discrepancy.order);

        Ok(Page {
            items: page.items.into_iter().map(Into::into).collect(),
            next_cursor: page.next_cursor,
        })
    }

    /// Closes a discrepancy, which then keeps who did so, when and why. Acknowledging one that is
    /// already closed changes nothing.
    pub async fn acknowledge(
        self: Arc<Self>,
        call: Call,
        admin: Caller,
        id: Id,
        note: String,
    ) -> Result<Closed, Error> {
        let entry = AuditEntry {
            detail: Some(format!("{id}: {note}")),
            ..call.entry(ACKNOWLEDGE, admin.clone())
        };

        let discrepancies = self.store.discrepancies.clone();
        let deadline = call.deadline;
        let write = async move { discrepancies.acknowledge(id, &admin, &note, deadline).await };
        let acknowledged = Arc::clone(&self.admin)
            .write_audited(
                call,
                entry,
                write,
                |acknowledged, entry| match acknowledged {
                    Some((discrepancy, was_open)) if *was_open => {
                        Some(entry_about(discrepancy, entry))
                    }
                    _ => None,
                },
            )
            .await?;

        let Some((discrepancy, was_open)) = acknowledged else {
            let code = ErrorCode::DiscrepancyNotFound;
            return Err(Error::other(code, "Discrepancy not found"));
        };
        Ok(Closed {
            discrepancy: discrepancy.into(),
            was_open,
        })
    }
}

/// Adds to the audit entry what the discrepancy was about.
fn entry_about(discrepancy: &StoredDiscrepancy, mut entry: AuditEntry) -> AuditEntry {
    let subject = &discrepancy.subject;

    entry.escrow_id = subject.escrow_id;
    entry.transaction_hash = subject.transaction_hash.clone();
    entry.detail = entry
        .detail
        .map(|detail| format!("{} {detail}", subject.kind));
    entry
}
