//! What operators may do: read the audit trail, and see to locks and discrepancies.

mod discrepancies;
mod locks;

use std::sync::Arc;

use super::{Call, Error, Page, changes::AuditQueue, reads::Reads};
use crate::{
    domain::{AuditEntry, AuditFilter, Caller, EscrowRef, Id},
    redis::Locks,
    store::Store,
};

pub struct Admin {
    pub reads: Arc<Reads>,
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
        admin: &Caller,
        query: AuditQuery,
    ) -> Result<Page<AuditEntry, Id>, Error> {
        let AuditQuery { escrow, mut filter } = query;
        filter.escrow_id = match escrow {
            None => None,
            // Attempts on an id that names no escrow are on record too.
            Some(EscrowRef::Id(id)) => Some(id),
            Some(name) => Some(self.reads.find_one(name, admin, call.deadline).await?.id),
        };
        let limit = filter.limit;
        filter.limit += 1;
        let (entries, searched_to) = self.store.audit.page(filter, call.deadline).await?;
        let page = Page::of(entries, limit, |entry| entry.id);
        Ok(Page { next_cursor: page.next_cursor.or(searched_to), ..page })
    }

    /// Stores the entry of something that has been done: before the reply if it can, and otherwise later.
    pub async fn record(&self, call: &Call, entry: AuditEntry) {
        if self.store.audit.record(vec![entry.clone()], call.deadline).await.is_err() {
            self.audit.add(entry);
        }
    }
}
