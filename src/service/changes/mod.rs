//! Every change to an escrow: admit the caller, find the escrow, verify, lock, apply, unlock.

mod adopt;
mod correct;
mod locate;
mod locking;
mod outcome;
mod verify;

use std::{pin::pin, slice, sync::Arc};

use tokio::time::Instant;
use tracing::{Instrument, info_span};

use self::{locking::LockOutcome, verify::Verification};
pub use self::{locking::Locker, outcome::count_from_zero, verify::Verifier};
use super::{Access, Call, Error, audit_queue::AuditQueue, reads::Reads};
use crate::{
    domain::{
        Action, Actor, AuditEntry, Caller, Command, Decision, LockWait, Policy, Refusal, Request, Stamp,
        check_role, decide,
    },
    runtime::Metrics,
    store::{Applied, Store, StoreError},
};

pub struct Changes {
    pub access: Arc<Access>,
    pub reads: Arc<Reads>,
    pub store: Store,
    pub locker: Locker,
    /// None unless transactions are verified on chain.
    pub verifier: Option<Verifier>,
    pub audit: AuditQueue,
    pub metrics: Arc<Metrics>,
    pub policy: Policy,
}

/// How an attempt ended, and its audit entry with as much as was known by then.
pub struct Attempt {
    pub entry: AuditEntry,
    pub result: Result<Applied, Error>,
}

impl Changes {
    /// Applies a request, or records why it could not even be read.
    ///
    /// The work is a task of its own, because Axum drops a handler when its client hangs up.
    pub async fn submit(
        self: Arc<Self>,
        call: Call,
        action: Action,
        request: Result<Request, Error>,
    ) -> Result<Applied, Error> {
        // Boxed where it is made, since spawning would copy its several kilobytes again and again.
        let task = Box::pin(async move {
            let began = Instant::now();
            let contract_id = request.as_ref().ok().and_then(Request::contract_id).cloned();
            let mut attempt = self.attempt(&call, action, request).await;
            attempt.entry.contract_id = contract_id;
            let result = self.report(action, began, attempt);
            drop(call);
            result
        });
        tokio::spawn(task.in_current_span())
            .await
            .unwrap_or_else(|panic| Err(Error::OutcomeUnknown(panic.to_string())))
    }

    async fn attempt(&self, call: &Call, action: Action, request: Result<Request, Error>) -> Attempt {
        let sent = request.as_ref().ok();
        let escrow_id = sent.and_then(|request| request.target.id());
        let hash = sent.and_then(|request| request.evidence.as_ref()).map(|evidence| evidence.hash.clone());
        let (caller, command) = match self.access.admit(call).await {
            Ok(caller) => (caller.clone(), self.command(call, caller, action, request).await),
            Err(error) => (call.claimed.caller.clone(), Err(error)),
        };
        match command {
            Ok(command) => {
                let mut attempt = self.verify_and_apply(&command, call.deadline).await;
                if let Err(Error::Refused(Refusal::DeliveryHasEscrow(escrow_id))) = attempt.result {
                    attempt =
                        Box::pin(self.verify_and_apply(&Command { escrow_id, ..command }, call.deadline))
                            .await;
                }
                if let (Err(Error::Refused(refusal @ Refusal::HashReused)), Some(hash)) =
                    (&mut attempt.result, hash)
                    && caller.is_staff()
                    && let Some(owner) = Box::pin(self.hash_owner(hash, call.deadline)).await
                {
                    *refusal = Refusal::HashReusedBy(owner);
                }
                if let Ok(Applied { escrow, .. }) = &mut attempt.result {
                    // The change stands even if its reply must go without these.
                    self.reads
                        .explain_corrections(&caller, slice::from_mut(escrow), call.deadline)
                        .await
                        .ok();
                }
                attempt
            }
            Err(error) => {
                let transaction_hash = hash.map(|hash| hash.as_sent().to_owned());
                let entry = call.entry(action.name(), caller);
                Attempt { entry: AuditEntry { escrow_id, transaction_hash, ..entry }, result: Err(error) }
            }
        }
    }

    async fn command(
        &self,
        call: &Call,
        caller: Caller,
        action: Action,
        request: Result<Request, Error>,
    ) -> Result<Command, Error> {
        check_role(&caller, action, self.policy)?;
        let Request { target, operation, evidence } = request?;
        Ok(Command {
            escrow_id: self.locate(target, evidence.as_ref(), &caller, call.deadline).await?,
            actor: Actor::Caller(caller),
            operation,
            evidence,
            policy: self.policy,
            request_id: call.request_id.clone(),
            lock_wait: LockWait::default(),
        })
    }

    /// What a request would store. It takes no lock and leaves no audit entry.
    pub async fn preview(
        &self,
        call: &Call,
        action: Action,
        request: Result<Request, Error>,
    ) -> Result<Applied, Error> {
        let caller = self.access.admit(call).await?;
        let mut command = self.command(call, caller.clone(), action, request).await?;
        let facts = match self.store.writer.facts(&command, call.deadline).await {
            Err(StoreError::Refused(Refusal::DeliveryHasEscrow(other))) => {
                command.escrow_id = other;
                self.store.writer.facts(&command, call.deadline).await?
            }
            facts => facts?,
        };
        if let Some(verifier) = &self.verifier
            && let Verification::Verified(verified) = verifier.verify(&command, &facts, call.deadline).await?
        {
            command = *verified;
        }
        let mut applied = match decide(&command, &facts, Stamp::now())? {
            Decision::Apply(plan) => Applied::change(*plan),
            Decision::Replay(escrow) => Applied::replay(*escrow),
        };
        self.reads.explain_corrections(&caller, slice::from_mut(&mut applied.escrow), call.deadline).await?;
        Ok(applied)
    }

    /// The chain is asked before the lock is taken, because it may be slow.
    async fn verify_and_apply(&self, command: &Command, deadline: Instant) -> Attempt {
        let Some(verifier) = &self.verifier else { return self.apply(command.clone(), deadline).await };
        let verification = async {
            let facts = self.store.writer.facts(command, deadline).await?;
            Ok((verifier.verify(command, &facts, deadline).await?, facts.escrow))
        };
        let result = match Box::pin(verification).await {
            Ok((Verification::Verified(verified), before)) => {
                let attempt = self.apply(*verified, deadline).await;
                if let (Ok(Some(before)), Ok(Applied { escrow, is_replay: false, .. })) =
                    (before, &attempt.result)
                    && command.action() == Action::Correct
                {
                    Box::pin(verifier.follow_up_correction(&before, escrow, deadline)).await;
                }
                return attempt;
            }
            Ok((Verification::Replay(escrow), _)) => Ok(Applied::replay(*escrow)),
            Err(error) => Err(error),
        };
        Attempt { entry: AuditEntry::of(command, Stamp::now()), result }
    }

    pub async fn apply(&self, command: Command, deadline: Instant) -> Attempt {
        let (lock, lock_wait) = self
            .locker
            .lock(&command, deadline)
            .instrument(info_span!("lock wait", escrow_id = %command.escrow_id))
            .await;
        let command = Command { lock_wait, ..command };
        let write = || self.write(&command, deadline).instrument(info_span!("commit"));
        let result = match lock {
            LockOutcome::Locked(guard) => guard.hold_during(pin!(write()), deadline).await,
            LockOutcome::Skipped => write().await,
            LockOutcome::Replay(escrow) => Ok(Applied::replay(*escrow)),
            LockOutcome::Failed(error) => Err(error),
        };
        if let Ok(Applied { escrow, is_revision: true, .. }) = &result {
            Box::pin(self.reads.cache.clear(escrow)).await;
        }
        Attempt { entry: AuditEntry::of(&command, Stamp::now()), result }
    }

    async fn write(&self, command: &Command, deadline: Instant) -> Result<Applied, Error> {
        let result = self.store.writer.apply(command.clone(), deadline).await;
        // The key may be held by a change that a correction has undone.
        if let (Err(StoreError::Refused(Refusal::HashReused)), Some(evidence)) = (&result, &command.evidence)
            && let Some(undone_at) =
                Box::pin(self.store.audit.free_if_undone(evidence.idempotency_key(), deadline)).await?
        {
            let command =
                Command { evidence: Some(evidence.clone().counting_from(undone_at)), ..command.clone() };
            return Ok(Box::pin(self.store.writer.apply(command, deadline)).await?);
        }
        Ok(result?)
    }
}
