//! The one path of every change to an escrow: admit, prove, lock, write, report.

mod audit_queue;
mod follow_up;
mod locate;
mod locking;
mod outcome;
mod prove;
mod prove_correction;
mod prove_funding;
mod wait;

use std::{slice, sync::Arc};

use tokio::time::Instant;
use tracing::{Instrument, info_span};

pub use self::{
    audit_queue::AuditQueue, locking::Locker, outcome::count_from_zero, prove::Prover, wait::Submitted,
};
use self::{locking::LockOutcome, prove::Proved};
use super::{Access, Call, Error, call::detached, in_flight::InFlight, reads::Reads};
use crate::{
    domain::{
        Action, Actor, AuditEntry, Caller, Command, Decision, EscrowRef, Evidence, Fund, LockWait, Operation,
        Policy, Refusal, Request, Stamp, TxHash, decide,
    },
    runtime::Metrics,
    store::{Applied, Store, StoreError},
};

pub struct Changes {
    pub access: Arc<Access>,
    pub in_flight: Arc<InFlight>,
    pub reads: Arc<Reads>,
    pub store: Store,
    pub locker: Locker,
    /// None unless payments are proved on chain.
    pub prover: Option<Prover>,
    pub audit: AuditQueue,
    pub metrics: Arc<Metrics>,
    pub policy: Policy,
}

/// A request that could not be read, with what it named.
pub struct BadRequest {
    pub error: Box<Error>,
    pub target: Option<EscrowRef>,
    pub hash: Option<TxHash>,
}

/// How an attempt ended, and its audit entry with as much as was known by then.
pub struct Attempt {
    pub entry: AuditEntry,
    pub result: Result<Applied, Error>,
    /// What was asked for, if it was a funding.
    pub funding: Option<Box<Fund>>,
}

impl Attempt {
    fn of(command: &Command, result: Result<Applied, Error>) -> Self {
        let funding = command.operation.funding().cloned().map(Box::new);
        Self { entry: AuditEntry::of(command, Stamp::now()), result, funding }
    }
}

impl Changes {
    /// Applies a request, or records why it could not even be read.
    pub async fn submit(
        self: Arc<Self>,
        call: Call,
        action: Action,
        request: Result<Request, BadRequest>,
    ) -> Result<Applied, Error> {
        detached(async move {
            let began = Instant::now();
            let attempt = self.attempt(&call, action, request).await;
            self.report(action, began, attempt)
        })
        .await
    }

    /// What a request would store. It takes no lock and leaves no audit entry.
    pub async fn preview(
        &self,
        call: &Call,
        action: Action,
        request: Result<Request, Error>,
    ) -> Result<Applied, Error> {
        let caller = self.access.admit(call).await?;
        let mut command =
            Command { is_preview: true, ..self.command(call, caller.clone(), action, request).await? };
        let facts = match self.store.writer.facts(&command, call.deadline).await {
            Err(StoreError::Refused(Refusal::DeliveryHasEscrow(other))) => {
                command.escrow_id = other;
                self.store.writer.facts(&command, call.deadline).await?
            }
            facts => facts?,
        };
        if let Some(prover) = &self.prover
            && let Proved::Command(proved) = prover.prove(&command, &facts, call.deadline).await?
        {
            command = *proved;
        }
        let mut applied = match decide(&command, &facts, Stamp::now())? {
            Decision::Apply(plan) => Applied::change(*plan),
            Decision::Replay(escrow) => Applied::replay(*escrow),
        };
        self.reads.explain_corrections(&caller, slice::from_mut(&mut applied.escrow), call.deadline).await?;
        Ok(applied)
    }

    async fn attempt(&self, call: &Call, action: Action, request: Result<Request, BadRequest>) -> Attempt {
        let (target, hash) = match &request {
            Ok(sent) => (Some(&sent.target), sent.evidence.as_ref().map(|it| it.hash.clone())),
            Err(bad) => (bad.target.as_ref(), bad.hash.clone()),
        };
        let (sent, escrow_id) = (request.as_ref().ok(), target.and_then(EscrowRef::likely_id));
        let funding = sent.and_then(|request| request.operation.funding()).cloned().map(Box::new);
        let contract_id =
            target.and_then(EscrowRef::contract).or(funding.as_ref().map(|it| &it.contract_id)).cloned();
        let request = request.map_err(|bad| *bad.error);
        let (caller, command) = match self.access.admit(call).await {
            Ok(caller) => (caller.clone(), self.command(call, caller, action, request).await),
            Err(error) => (call.claimed.caller.clone(), Err(error)),
        };
        let mut command = match command {
            Ok(command) => command,
            Err(error) => {
                let transaction_hash = hash.map(|hash| hash.as_sent().to_owned());
                let entry = AuditEntry {
                    escrow_id,
                    contract_id,
                    transaction_hash,
                    ..call.entry(action.name(), caller)
                };
                return Attempt { entry, result: Err(error), funding };
            }
        };
        let mut attempt = self.prove_and_apply(&command, call.deadline).await;
        if let Err(Error::Refused(Refusal::DeliveryHasEscrow(other))) = attempt.result {
            command.escrow_id = other;
            attempt = self.prove_and_apply(&command, call.deadline).await;
        }
        attempt.entry.contract_id = contract_id;
        self.add_details(&mut attempt.result, &caller, hash, call.deadline).await;
        attempt
    }

    async fn command(
        &self,
        call: &Call,
        caller: Caller,
        action: Action,
        request: Result<Request, Error>,
    ) -> Result<Command, Error> {
        caller.may_ask_for(action, self.policy)?;
        let Request { target, mut operation, mut evidence } = request?;
        let escrow_id = self.locate(target, evidence.as_ref(), &caller, call.deadline).await?;
        if let Operation::Correct(correct) = &mut operation
            && let Some(escrow) = self.store.escrows.readable(escrow_id, call.deadline).await?
        {
            // A hash that comes back is used up again, as it was when it was first reported.
            correct.restored_hashes = correct.hashes_to_restore(&escrow);
            evidence = evidence
                .or(correct.restored_hashes.first().map(|hash| Evidence::claimed(hash.clone(), None)));
        }
        Ok(Command {
            escrow_id,
            actor: Actor::Caller(caller),
            operation,
            evidence,
            policy: self.policy,
            request_id: call.request_id.clone(),
            lock_wait: LockWait::default(),
            is_preview: false,
        })
    }

    async fn prove_and_apply(&self, command: &Command, deadline: Instant) -> Attempt {
        match &self.prover {
            // Boxed, so that a request without proof does not carry its several kilobytes.
            Some(prover) => Box::pin(self.apply_if_proved(prover, command, deadline)).await,
            None => self.apply(command.clone(), deadline).await,
        }
    }

    /// The chain is asked before the lock is taken, because it may be slow.
    async fn apply_if_proved(&self, prover: &Prover, command: &Command, deadline: Instant) -> Attempt {
        let proving = async {
            let facts = self.store.writer.facts(command, deadline).await?;
            Ok((prover.prove(command, &facts, deadline).await?, facts.escrow.ok().flatten()))
        };
        let result = match proving.await {
            Ok((Proved::Command(proved), before)) => {
                let mut attempt = self.apply((*proved).clone(), deadline).await;
                match &attempt.result {
                    Ok(Applied { escrow, is_replay: false, .. }) => {
                        prover.follow_up(command.action(), before, escrow, deadline).await
                    }
                    Err(Error::Refused(refusal @ Refusal::InvalidState { .. })) => {
                        if let Err(failure) = prover.raise_second_payment(&proved, refusal, deadline).await {
                            attempt.result = Err(failure);
                        }
                    }
                    _ => {}
                }
                return attempt;
            }
            Ok((Proved::Replay(escrow), _)) => Ok(Applied::replay(*escrow)),
            Err(error) => Err(error),
        };
        Attempt::of(command, result)
    }

    /// Locks, writes and unlocks. The follower's commands begin here, since they are proved already.
    pub async fn apply(&self, command: Command, deadline: Instant) -> Attempt {
        let waiting = info_span!("lock wait", escrow_id = %command.escrow_id);
        let (lock, lock_wait) = self.locker.lock(&command, deadline).instrument(waiting).await;
        let command = Command { lock_wait, ..command };
        let write = || Box::pin(self.write(&command, deadline)).instrument(info_span!("commit"));
        let result = match lock {
            LockOutcome::Locked(guard) => guard.hold_during(write(), deadline).await,
            LockOutcome::Skipped => write().await,
            LockOutcome::Replay(escrow) => Ok(Applied::replay(*escrow)),
            LockOutcome::Failed(error) => Err(error),
        };
        if let Ok(Applied { escrow, is_revision: true, .. }) = &result {
            self.reads.cache.clear(escrow).await;
        }
        Attempt::of(&command, result)
    }

    async fn write(&self, command: &Command, deadline: Instant) -> Result<Applied, Error> {
        let (began, taken_before) = (Instant::now(), self.in_flight.escrow.taken());
        let result = self.store.writer.apply(command.clone(), deadline).await;
        // A refusal, or an escrow that someone else holds, says nothing about how much MongoDB can take.
        if result.is_ok() || Instant::now() >= deadline {
            self.in_flight.escrow.note_write(began.elapsed(), taken_before);
        }
        // The key may be held by a change that a correction has undone.
        if let (Err(StoreError::Refused(Refusal::HashReused)), Some(evidence)) = (&result, &command.evidence)
            && self.store.audit.free_if_undone(evidence.idempotency_key(), deadline).await?
        {
            return Ok(self.store.writer.apply(command.clone(), deadline).await?);
        }
        Ok(result?)
    }
}
