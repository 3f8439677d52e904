//! What operators may do: read the audit trail, look at a delivery, and list or remove locks.

mod locks;
mod names;

use std::sync::Arc;

use super::{
    audit_queue::AuditQueue,
    call::{Call, detached},
    error::Error,
    reads::Page,
};
use crate::{
    domain::{AuditEntry, AuditFilter, Delivery, ErrorCode, EscrowRef, Id, Refusal},
    redis::Locks,
    store::{Store, driver::StoreError},
};

pub struct Admin {
    pub store: Store,
    pub locks: Arc<Locks>,
    pub audit: AuditQueue,
}

pub struct AuditQuery {
    pub escrow: Option<EscrowRef>,
    pub filter: AuditFilter,
}

impl Admin {
    pub async fn audit(
        &self,
        call: &Call,
        query: AuditQuery,
    ) -> Result<Page<AuditEntry, Id>, Error> {
        let AuditQuery { escrow, mut filter } = query;
        if let Some(name) = escrow {
            filter.escrow = Some(self.all_names(name, call.deadline).await?);
        }

        // One more entry tells whether there is another page.
        let limit = filter.limit;
        filter.limit += 1;
        let (entries, searched_to) = self.store.audit.page(filter, call.deadline).await?;

        let page = Page::of(entries, limit, |entry| entry.id);
        Ok(Page {
            next_cursor: page.next_cursor.or(searched_to),
            ..page
        })
    }

    pub async fn delivery(&self, call: &Call, id: Id) -> Result<Delivery, Error> {
        let mut found = self
            .store
            .escrows
            .deliveries(vec![id], call.deadline)
            .await?;
        Ok(found.remove(&id).ok_or(Refusal::DeliveryNotFound)?)
    }

    /// Makes a write and audits it, in a task of its own, so that both happen even if the client
    /// hangs up.
    ///
    /// `audited` completes the entry, or returns None if the write changed nothing.
    pub async fn write_audited<T: Send + 'static>(
        self: Arc<Self>,
        call: Call,
        entry: AuditEntry,
        write: impl Future<Output = Result<T, StoreError>> + Send + 'static,
        audited: impl FnOnce(&T, AuditEntry) -> Option<AuditEntry> + Send + 'static,
    ) -> Result<T, Error> {
        detached(async move {
            let written = write.await;
            if let Err(StoreError::OutcomeUnknown(_)) = written {
                // If it was stored, a repeat may find nothing to do, and then leaves no entry.
                let unknown = entry.clone().failed(ErrorCode::OutcomeUnknown);
                self.audit.add(unknown);
            }

            let written = written?;
            if let Some(entry) = audited(&written, entry) {
                self.record(&call, entry).await;
            }
            Ok(written)
        })
        .await
    }

    /// Stores the entry of something that has been done: before the reply if it can, and otherwise
    /// later.
    async fn record(&self, call: &Call, entry: AuditEntry) {
        let entries = vec![entry.clone()];
        let stored = self.store.audit.record(entries, call.deadline).await;
        if stored.is_err() {
            self.audit.add(entry);
        }
    }
}
