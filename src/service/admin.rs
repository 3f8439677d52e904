//! What operators may do: read the audit trail, see the locks, and remove one.

use std::sync::Arc;

use tracing::warn;

use super::{AuditQueue, Call, Error, Reads};
use crate::{
    domain::{AuditEntry, AuditFilter, Caller, EscrowRef, FORCE_UNLOCK, Id, LockEvent, Stamp},
    lock::{HeldLock, HeldLocks, Locks},
    store::Store,
};

pub struct Admin {
    pub(super) reads: Arc<Reads>,
    pub(super) store: Store,
    pub(super) locks: Arc<Locks>,
    pub(super) audit: AuditQueue,
}

pub struct AuditQuery {
    pub escrow: Option<EscrowRef>,
    pub filter: AuditFilter,
}

pub struct AuditPage {
    pub entries: Vec<AuditEntry>,
    pub next_cursor: Option<Id>,
}

impl Admin {
    pub async fn audit(&self, call: &Call, admin: &Caller, query: AuditQuery) -> Result<AuditPage, Error> {
        let AuditQuery { escrow, mut filter } = query;
        filter.escrow_id = match escrow {
            None => None,
            // Attempts on an id that names no escrow are on record too.
            Some(EscrowRef::Id(id)) => Some(id),
            Some(name) => Some(self.reads.find_one(name, admin, call.deadline).await?.id),
        };
        let limit = usize::from(filter.limit);
        // One more than asked for tells whether there is another page.
        filter.limit += 1;
        let mut entries = self.store.audit_page(filter, call.deadline).await?;
        let has_more = entries.len() > limit;
        entries.truncate(limit);
        Ok(AuditPage { next_cursor: entries.last().filter(|_| has_more).map(|entry| entry.id), entries })
    }

    pub async fn held_locks(&self, call: &Call) -> Result<HeldLocks, Error> {
        Ok(self.locks.list(call.deadline).await?)
    }

    /// The audit entry is stored first, so that no lock is ever removed without one.
    pub async fn force_unlock(
        &self,
        call: &Call,
        admin: Caller,
        name: &str,
        holder: Option<&str>,
    ) -> Result<HeldLock, Error> {
        let escrow_id = name.parse::<Id>().ok();
        let lock = match (self.locks.find(name, call.deadline).await?, escrow_id) {
            (None, Some(id)) => self.locks.find(&id.to_string(), call.deadline).await?,
            (exact, _) => exact,
        };
        let lock = lock.ok_or(Error::LockNotFound)?;
        if holder.is_some_and(|holder| holder != lock.holder) {
            return Err(Error::HolderChanged);
        }

        let mut entry = AuditEntry::new(FORCE_UNLOCK, admin, call.request_id.clone(), Stamp::now());
        (entry.escrow_id, entry.lock_event) = (escrow_id, Some(LockEvent::Forced));
        (entry.lock_key, entry.holder) = (Some(lock.key.clone()), Some(lock.holder.clone()));
        self.store.record(vec![entry.clone()], call.deadline).await?;
        if let Err(error) = self.remove(&lock, call).await {
            self.audit.add(entry.failed(error.code()));
            return Err(error);
        }
        let (request_id, user_id) = (entry.request_id, entry.caller.user_id);
        warn!(request_id, user_id, key = lock.key, holder = lock.holder, "Lock removed by force");
        Ok(lock)
    }

    async fn remove(&self, lock: &HeldLock, call: &Call) -> Result<(), Error> {
        if self.locks.force_unlock(lock, call.deadline).await? {
            return Ok(());
        }
        let successor = self.locks.find(&lock.escrow_id, call.deadline).await?;
        Err(successor.map_or(Error::LockNotFound, |_| Error::HolderChanged))
    }
}
