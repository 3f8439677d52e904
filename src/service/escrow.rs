//! The one flow of every change to an escrow: lock, validate, update, unlock.

mod locate;
mod outcome;
mod preview;

use std::sync::Arc;

use tokio::time::{Instant, sleep};
use tracing::{Instrument, info_span, warn};

pub use self::outcome::count_from_zero;
use self::outcome::{Attempt, Named};
use super::{
    admission::{Admission, aside_if_stuck, step_aside},
    audit_queue::AuditQueue,
    auth::Access,
    call::{Call, detached},
    error::Error,
    reads::Reads,
    verifier::{Verified, Verifier, Written},
};
use crate::{
    domain::{
        Action, Actor, Caller, Command, Decision, Escrow, EscrowRef, LockEvent, LockWait, Policy,
        Refusal, Request, Stamp, TxHash, decide,
    },
    redis::{Lock, LockError, Locks},
    runtime::Metrics,
    store::{Applied, Store, driver::StoreError},
};

impl EscrowService {
    /// Applies one command to one escrow, exactly once.
    async fn apply(&self, command: &mut Command, deadline: Instant) -> Result<Applied, Error> {
        // Lock the escrow in Redis, with `SET NX PX`.
        let lock = match self.lock(command, deadline).await? {
            Locking::Proceed(lock) => lock,
            Locking::AppliedByHolder(escrow) => return Ok(Applied::replay(*escrow)),
        };

        // Read the escrow, validate the command with `domain::decide`, and write it, all in one transaction.
        // MongoDB refuses the write if the escrow has changed since the read, so even a lost lock pays nobody twice.
        let result = self.update(command, deadline).await;

        // Unlock. The Lua script deletes the key only if it still holds our token.
        if let Some(lock) = lock {
            lock.unlock(deadline).await;
        }

        result
    }
}

#[derive(Clone)]
pub struct EscrowService {
    pub access: Arc<Access>,
    pub admission: Arc<Admission>,
    pub reads: Arc<Reads>,
    pub store: Store,
    pub locks: Arc<Locks>,
    /// In development, changes go on without a lock while Redis is away.
    pub needs_redis: bool,
    /// None unless payments are proved on chain.
    pub verifier: Option<Arc<dyn Verifier>>,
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

/// How the wait for a lock ended, if not in an error.
enum Locking {
    /// The lock is ours. There is none if Redis is away in development.
    Proceed(Option<Lock>),
    /// Whoever held the lock applied this very command.
    AppliedByHolder(Box<Escrow>),
}

/// From a caller's request to [`EscrowService::apply`].
impl EscrowService {
    /// Applies a request, and reports how it went. One that could not even be read is reported too.
    pub async fn submit(
        self: Arc<Self>,
        call: Call,
        action: Action,
        request: Result<Request, BadRequest>,
    ) -> Result<Applied, Error> {
        let admission = Arc::clone(&self.admission);
        let change = async move {
            let began = Instant::now();
            let attempt = self.attempt_request(&call, action, request).await;
            self.report(action, began, attempt)
        };

        // A task of its own, so that a client that hangs up cannot stop the change halfway.
        detached(admission.in_slot(change)).await
    }

    async fn attempt_request(
        &self,
        call: &Call,
        action: Action,
        request: Result<Request, BadRequest>,
    ) -> Attempt {
        let named = Named::in_request(&request);

        let caller = match self.access.admit(call).await {
            Ok(caller) => caller,
            Err(error) => {
                let entry = call.entry(action.name(), call.claimed.caller.clone());
                return named.refused(entry, error);
            }
        };

        let request = request.map_err(|bad| *bad.error);
        let mut command = match self.command(call, caller.clone(), action, request).await {
            Ok(command) => command,
            Err(error) => return named.refused(call.entry(action.name(), caller), error),
        };

        let mut attempt = self.verify_and_apply(&command, call.deadline).await;
        // A funding names only its delivery, for which the backend may have made an escrow already.
        if let Err(Error::Refused(Refusal::DeliveryHasEscrow(other))) = attempt.result {
            command.escrow_id = other;
            attempt = self.verify_and_apply(&command, call.deadline).await;
        }

        attempt.entry.contract_id = named.contract_id;
        self.add_details(&mut attempt.result, &caller, named.hash, call.deadline)
            .await;
        attempt
    }

    /// Checks the caller's role, and finds the escrow that the request names.
    async fn command(
        &self,
        call: &Call,
        caller: Caller,
        action: Action,
        request: Result<Request, Error>,
    ) -> Result<Command, Error> {
        caller.may_ask_for(action, self.policy)?;

        let Request {
            target,
            operation,
            evidence,
        } = request?;
        let escrow_id = self
            .locate(target, evidence.as_ref(), &caller, call.deadline)
            .await?;

        Ok(Command {
            escrow_id,
            actor: Actor::Caller(caller),
            operation,
            evidence,
            policy: self.policy,
            request_id: call.request_id.clone(),
            lock_wait: LockWait::default(),
        })
    }

    /// The verifier is asked before the lock is taken, because it may be slow.
    async fn verify_and_apply(&self, command: &Command, deadline: Instant) -> Attempt {
        let Some(verifier) = &self.verifier else {
            return self.attempt(command.clone(), deadline).await;
        };

        let (verified, before) = match self.verify(verifier, command, deadline).await {
            Ok(Verified::Proceed { command, before }) => (command, before),
            Ok(Verified::Replay(escrow)) => {
                return Attempt::of(command, Ok(Applied::replay(*escrow)));
            }
            Err(error) => return Attempt::of(command, Err(error)),
        };

        let mut attempt = self.attempt(Command::clone(&verified), deadline).await;

        let written = Written {
            command: &verified,
            before: before.as_deref(),
            result: &attempt.result,
        };
        if let Err(error) = verifier.follow_up(written, deadline).await {
            attempt.result = Err(error);
        }
        attempt
    }

    async fn verify(
        &self,
        verifier: &Arc<dyn Verifier>,
        command: &Command,
        deadline: Instant,
    ) -> Result<Verified, Error> {
        let verify = || verifier.verify(command, deadline);
        self.surely(command, deadline, verify).await
    }

    /// Makes a check that reads outside a transaction. Just after a failover such a read can miss the
    /// last writes, so a refusal for something that is missing is made sure of.
    async fn surely<T, Check: Future<Output = Result<T, Error>>>(
        &self,
        command: &Command,
        deadline: Instant,
        check: impl Fn() -> Check,
    ) -> Result<T, Error> {
        match check().await {
            Err(Error::Refused(refusal)) if refusal.may_come_of_a_late_read() => {
                let escrows = &self.store.escrows;
                escrows.catch_up(command.escrow_id, deadline).await?;
                check().await
            }
            result => result,
        }
    }

    /// Applies a command that needs no verifying, and notes how it went.
    pub async fn attempt(&self, mut command: Command, deadline: Instant) -> Attempt {
        let result = self.apply(&mut command, deadline).await;
        Attempt::of(&command, result)
    }

    /// The same service with another verifier.
    pub fn verified_by(&self, verifier: Arc<dyn Verifier>) -> Self {
        Self {
            verifier: Some(verifier),
            ..self.clone()
        }
    }
}

/// The steps of [`EscrowService::apply`].
impl EscrowService {
    /// Notes in the command how long the lock took, for its audit entry.
    async fn lock(&self, command: &mut Command, deadline: Instant) -> Result<Locking, Error> {
        let began = Instant::now();
        let span = info_span!("lock wait", escrow_id = %command.escrow_id);
        let locking = self
            .lock_with_retries(command, deadline)
            .instrument(span)
            .await;

        let waited = began.elapsed();
        self.metrics.lock_wait_seconds.observe(waited.as_secs_f64());
        command.lock_wait.millis = u32::try_from(waited.as_millis()).unwrap_or(u32::MAX);
        locking
    }

    async fn lock_with_retries(
        &self,
        command: &mut Command,
        deadline: Instant,
    ) -> Result<Locking, Error> {
        let mut delays = self.locks.retry_delays();
        loop {
            let cause = match self.locks.try_lock(command.escrow_id, deadline).await {
                Ok(lock) => return Ok(Locking::Proceed(Some(lock))),
                Err(cause) => cause,
            };
            if !self.needs_redis && !matches!(cause, LockError::HeldByOther) {
                self.locks.count_failure(cause.cause());
                warn!(
                    escrow_id = %command.escrow_id,
                    %cause,
                    "Going on without a lock, on the database's guard alone"
                );
                return Ok(Locking::Proceed(None));
            }

            // A replay or a refusal needs no lock. So a storm on one escrow ends in one success and
            // many conflicts, and not in time-outs.
            command.lock_wait.event = Some(LockEvent::Waited);
            match self.decide_without_lock(command, deadline).await {
                Ok(Decision::Replay(escrow)) => return Ok(Locking::AppliedByHolder(escrow)),
                Err(refusal @ Error::Refused(_)) => return Err(refusal),
                // MongoDB used up the time, so neither the lock nor Redis is to blame.
                Err(stall) if Instant::now() >= deadline => return Err(stall),
                // A failed read says nothing about the escrow, so the wait goes on.
                Ok(Decision::Apply(_)) | Err(_) => {}
            }

            let is_worth_waiting = !matches!(cause, LockError::BreakerOpen);
            match delays.next() {
                Some(delay) if is_worth_waiting && Instant::now() + delay < deadline => {
                    let _aside = step_aside();
                    sleep(delay).await;
                }
                _ => {
                    self.locks.count_failure(cause.cause());
                    command.lock_wait.event = Some(LockEvent::Failed);
                    return Err(Error::Lock {
                        key: Locks::key(command.escrow_id),
                        cause,
                    });
                }
            }
        }
    }

    async fn decide_without_lock(
        &self,
        command: &Command,
        deadline: Instant,
    ) -> Result<Decision, Error> {
        let read_and_decide = || async {
            let facts = self.store.writer.facts(command, deadline).await?;
            Ok(decide(command, &facts, Stamp::now())?)
        };
        Box::pin(self.surely(command, deadline, read_and_decide)).await
    }

    async fn update(&self, command: &Command, deadline: Instant) -> Result<Applied, Error> {
        // Boxed, so that every request does not carry this future's several kilobytes from its
        // start.
        let applied = Box::pin(self.write(command, deadline))
            .instrument(info_span!("commit"))
            .await?;

        // Only settled escrows are cached.
        if applied.was_settled {
            self.reads.cache.clear(&applied.escrow).await;
        }
        Ok(applied)
    }

    async fn write(&self, command: &Command, deadline: Instant) -> Result<Applied, Error> {
        let began = Instant::now();
        let writer = &self.store.writer;
        let is_held_elsewhere = writer.is_contended(command.escrow_id);
        let update = writer.update(command.clone(), deadline);
        let result = aside_if_stuck(update, is_held_elsewhere).await;

        // A refusal, or an escrow that someone else holds, says nothing about how much MongoDB can
        // take.
        if result.is_ok() || Instant::now() >= deadline {
            self.admission.slots.note_write(began.elapsed());
        }

        // The hash may have been used by a change that a correction has undone since.
        if let Err(StoreError::Refused(Refusal::HashReused)) = &result
            && let Some(evidence) = &command.evidence
            && self
                .store
                .audit
                .free_if_undone(evidence.idempotency_key(), deadline)
                .await?
        {
            return Ok(self.store.writer.update(command.clone(), deadline).await?);
        }
        Ok(result?)
    }
}
