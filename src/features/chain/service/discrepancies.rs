//! Listing and acknowledging discrepancies.

use std::sync::Arc;

use super::ChainService;
use crate::{
    domain::{AuditEntry, Caller, ErrorCode, Id},
    features::chain::rules::{DiscrepancyState, RaisedDiscrepancy},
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
        let page = Page::of(
            self.store
                .discrepancies
                .page(state, before, limit + 1, call.deadline)
                .await?,
            limit,
            |it| it.order,
        );
        Ok(Page {
            items: page.items.into_iter().map(Into::into).collect(),
            next_cursor: page.next_cursor,
        })
    }

    /// Acknowledging one that is closed changes nothing. The discrepancy itself also keeps who, when and why.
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
        let (discrepancies, deadline) = (self.store.discrepancies.clone(), call.deadline);
        let write = async move { discrepancies.acknowledge(id, &admin, &note, deadline).await };
        let acknowledged =
            Arc::clone(&self.admin).write_audited(call, entry, write, |found, entry| {
                let about = &found.as_ref().filter(|(_, was_open)| *was_open)?.0.subject;
                Some(AuditEntry {
                    escrow_id: about.escrow_id,
                    transaction_hash: about.transaction_hash.clone(),
                    detail: entry
                        .detail
                        .as_ref()
                        .map(|detail| format!("{} {detail}", about.kind)),
                    ..entry
                })
            });
        let (found, was_open) = acknowledged
            .await?
            .ok_or_else(|| Error::other(ErrorCode::DiscrepancyNotFound, "Discrepancy not found"))?;
        Ok(Closed {
            discrepancy: found.into(),
            was_open,
        })
    }
}
