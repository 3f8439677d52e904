//! Seeing the locks, and removing one by force.

use std::sync::Arc;

use tracing::warn;

use super::Admin;
use crate::{
    domain::{AuditEntry, Caller, ErrorCode, FORCE_UNLOCK, Id, LockEvent},
    redis::{ActiveLock, ActiveLocks, LockError},
    service::{
        call::{Call, detached},
        error::Error,
    },
};

impl Admin {
    pub async fn active_locks(&self, call: &Call) -> Result<ActiveLocks, Error> {
        Ok(self.locks.list(call.deadline).await?)
    }

    /// Runs in a task of its own, so that the removal is audited even if the client hangs up.
    pub async fn force_unlock(
        self: Arc<Self>,
        call: Call,
        admin: Caller,
        name: String,
        holder: Option<String>,
    ) -> Result<ActiveLock, Error> {
        detached(async move {
            let lock = self.find_lock(&name, &call).await?;
            if holder.is_some_and(|holder| holder != lock.holder) {
                return Err(Error::HolderChanged);
            }

            let success = AuditEntry {
                escrow_id: name.parse().ok(),
                lock_event: Some(LockEvent::Forced),
                lock_key: Some(lock.key.clone()),
                holder: Some(lock.holder.clone()),
                ..call.entry(FORCE_UNLOCK, admin)
            };
            self.remove_audited(&lock, success, &call).await?;
            Ok(lock)
        })
        .await
    }

    async fn find_lock(&self, name: &str, call: &Call) -> Result<ActiveLock, Error> {
        if let Some(lock) = self.locks.find(name, call.deadline).await? {
            return Ok(lock);
        }

        // Our own keys spell an id in lower case.
        let Ok(id) = name.parse::<Id>() else {
            return Err(Error::LockNotFound);
        };
        let lock = self.locks.find(&id.to_string(), call.deadline).await?;
        lock.ok_or(Error::LockNotFound)
    }

    /// No lock is removed without an audit entry, and no entry claims more than is known. So the
    /// entry is stored first as `outcome_unknown`, and replaced once the outcome is known.
    async fn remove_audited(
        &self,
        lock: &ActiveLock,
        success: AuditEntry,
        call: &Call,
    ) -> Result<(), Error> {
        let intent = success.clone().failed(ErrorCode::OutcomeUnknown);
        let result = match self.store.audit.record_intent(intent, call.deadline).await {
            Ok(()) => self.remove(lock, call).await,
            Err(error) => Err(error.into()),
        };

        match &result {
            Ok(()) => {
                warn!(
                    request_id = success.request_id,
                    user_id = success.caller.user_id,
                    key = lock.key,
                    holder = lock.holder,
                    "Lock removed by force"
                );
                self.record(call, success).await;
            }
            // The intent already says so.
            Err(Error::OutcomeUnknown(_)) => {}
            Err(error) => self.audit.add(success.failed(error.code())),
        }
        result
    }

    async fn remove(&self, lock: &ActiveLock, call: &Call) -> Result<(), Error> {
        // Redis may have removed the lock without saying so.
        let unknown = |cause: LockError| Error::OutcomeUnknown(cause.to_string());
        let unlocked = self.locks.force_unlock(lock, call.deadline).await;
        if unlocked.map_err(unknown)? {
            return Ok(());
        }

        match self.locks.find(&lock.escrow_id, call.deadline).await? {
            Some(_) => Err(Error::HolderChanged),
            None => Err(Error::LockNotFound),
        }
    }
}
