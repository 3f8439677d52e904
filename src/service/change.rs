//! Fund, release and refund: admit, verify, lock, decide and write, unlock.

use std::sync::Arc;

use tokio::time::{Instant, sleep};

use super::{Call, Error, Service};
use crate::{
    domain::{Action, AuditEntry, Caller, Command, Decision, Escrow, EscrowRef, Id, LockEvent, Request},
    lock::{Lease, LockError, Locks},
    store::Applied,
};

/// How the wait for the lock ended, short of an error.
enum Turn<'a> {
    Locked(Lease<'a>),
    /// Redis is away, and this is development.
    Unlocked,
    /// Whoever held the lock carried out this very command.
    AlreadyDone(Box<Escrow>),
}

impl Service {
    /// Carries out a request, or records why it could not even be read.
    ///
    /// The work is a task of its own, because Axum drops a handler when its client hangs up.
    pub async fn change(
        self: Arc<Self>,
        call: Call,
        action: Action,
        request: Result<Request, Error>,
    ) -> Result<Applied, Error> {
        let task = tokio::spawn(async move {
            let mut entry = AuditEntry::begin(action.into(), call.claimed.clone(), call.request_id.clone());
            let result = self.attempt(&call, action, request, &mut entry).await;
            self.report(action, entry, &result);
            drop(call);
            result
        });
        task.await.unwrap_or_else(|panic| Err(Error::OutcomeUnknown(panic.to_string())))
    }

    async fn attempt(
        &self,
        call: &Call,
        action: Action,
        request: Result<Request, Error>,
        entry: &mut AuditEntry,
    ) -> Result<Applied, Error> {
        let deadline = call.deadline;
        let mut command = self.command(call, action, request, entry).await?;
        if let Some(chain) = &self.chain {
            // Before the lock, and only for a command that would otherwise go through.
            match self.store.preview(command.clone(), deadline).await?? {
                Decision::Replay(escrow) => return Ok(Applied { escrow: *escrow, is_replay: true }),
                Decision::Change(change) => {
                    command.verified =
                        Some(Box::pin(self.verify(chain, &command, &change.escrow, deadline)).await?);
                    entry.verified = true;
                }
            }
        }

        let began = Instant::now();
        let turn = self.wait_for_turn(&command, deadline, entry).await;
        let waited = began.elapsed();
        self.metrics.lock_wait_seconds.observe(waited.as_secs_f64());
        entry.lock_wait_ms = u32::try_from(waited.as_millis()).unwrap_or(u32::MAX);

        let write = || self.store.apply(command, entry.clone(), deadline);
        match turn? {
            Turn::Locked(lease) => Ok(lease.hold_during(write(), deadline).await??),
            Turn::Unlocked => Ok(write().await??),
            Turn::AlreadyDone(escrow) => Ok(Applied { escrow: *escrow, is_replay: true }),
        }
    }

    /// Finds out who is asking and which escrow they mean, noting both in the audit entry.
    async fn command(
        &self,
        call: &Call,
        action: Action,
        request: Result<Request, Error>,
        entry: &mut AuditEntry,
    ) -> Result<Command, Error> {
        if let Ok(request) = &request {
            entry.transaction_hash = Some(request.hash.as_sent().to_owned());
            if let EscrowRef::Id(id) = request.target {
                entry.escrow_id = Some(id);
            }
        }
        let caller = self.access.admit(call).await?;
        entry.caller.role = caller.role;
        // Who may release depends on the delivery, and is decided with it.
        if action != Action::Release {
            caller.may_change(action, None)?;
        }
        let Request { target, operation, hash, ledger } = request?;
        let escrow_id = self.locate(target, &caller, call.deadline).await?;
        entry.escrow_id = Some(escrow_id);
        Ok(Command { escrow_id, operation, hash, ledger, caller, policy: self.policy, verified: None })
    }

    /// Every name for an escrow must lead to the same lock.
    async fn locate(&self, target: EscrowRef, caller: &Caller, deadline: Instant) -> Result<Id, Error> {
        match target {
            EscrowRef::Id(id) => Ok(id),
            EscrowRef::Contract(_) => Ok(self.find_one(target, caller, deadline).await?.id),
            EscrowRef::Delivery(delivery) => {
                let existing = self.store.find(target, deadline).await?.pop();
                Ok(existing.map_or_else(|| Id::escrow_for_delivery(delivery), |found| found.id))
            }
        }
    }

    /// After each lost attempt the waiter looks at the escrow again: a replay or a refusal needs
    /// no lock, so a storm on one escrow ends in one success and conflicts, not in time-outs.
    async fn wait_for_turn(
        &self,
        command: &Command,
        deadline: Instant,
        entry: &mut AuditEntry,
    ) -> Result<Turn<'_>, Error> {
        let mut delays = self.locks.retry_delays();
        loop {
            let cause = match self.locks.try_lock(command.escrow_id, deadline).await {
                Ok(lease) => return Ok(Turn::Locked(lease)),
                Err(cause) if self.needs_redis || matches!(cause, LockError::Timeout) => cause,
                Err(cause) => {
                    self.report_unlocked(command, &cause);
                    return Ok(Turn::Unlocked);
                }
            };
            entry.lock_event = Some(LockEvent::Waited);
            // A look that fails says nothing; the lock's own failure is the one to report.
            if let Ok(decision) = self.store.preview(command.clone(), deadline).await
                && let Decision::Replay(escrow) = decision?
            {
                return Ok(Turn::AlreadyDone(escrow));
            }
            let is_worth_waiting = !matches!(cause, LockError::BreakerOpen);
            match delays.next().filter(|delay| is_worth_waiting && Instant::now() + *delay < deadline) {
                Some(delay) => sleep(delay).await,
                None => {
                    entry.lock_event = Some(LockEvent::Failed);
                    self.locks.count_failure(cause.cause());
                    return Err(Error::Lock { key: Locks::key(command.escrow_id), cause });
                }
            }
        }
    }
}
