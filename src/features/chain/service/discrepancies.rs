//! Listing and acknowledging discrepancies.

use std::sync::Arc;

use super::ChainService;
use crate::{
    domain::{AuditEntry, Caller, ErrorCode, Id},
    features::chain::{
        rules::{DiscrepancyState, RaisedDiscrepancy},
        store::Acknowledged,
    },
    service::{Call, Error, Page},
};

const ACKNOWLEDGE: &str = "acknowledge_discrepancy";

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
        Ok(Page::of(found, limit, |discrepancy| discrepancy.order))
    }

    /// Closes a discrepancy, which then keeps who did so, when and why. Acknowledging one that is
    /// already closed changes nothing.
    pub async fn acknowledge(
        self: Arc<Self>,
        call: Call,
        admin: Caller,
        id: Id,
        note: String,
    ) -> Result<Acknowledged, Error> {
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
                    Some(acknowledged) if acknowledged.was_open => {
                        Some(entry_about(&acknowledged.discrepancy, entry))
                    }
                    _ => None,
                },
            )
            .await?;

        acknowledged
            .ok_or_else(|| Error::other(ErrorCode::DiscrepancyNotFound, "Discrepancy not found"))
    }
}

/// Adds to the audit entry what the discrepancy was about.
fn entry_about(discrepancy: &RaisedDiscrepancy, mut entry: AuditEntry) -> AuditEntry {
    let subject = &discrepancy.subject;

    entry.escrow_id = subject.escrow_id;
    entry.transaction_hash = subject.transaction_hash.clone();
    entry.detail = entry
        .detail
        .map(|detail| format!("{} {detail}", subject.kind));
    entry
}
