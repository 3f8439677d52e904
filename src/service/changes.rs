//! Every change to an escrow: admit the caller, find the escrow, verify, lock, apply, unlock.

use std::sync::Arc;

use tokio::time::Instant;
use tracing::{Instrument, info_span};

use super::{Access, AuditQueue, Call, Error, Reads, locking::LockOutcome, verify::Verification};
use crate::{
    chain::Chain,
    domain::{
        Action, Actor, AuditEntry, Caller, Command, Decision, Escrow, EscrowRef, Evidence, Id, LockWait,
        Policy, Refusal, Request, Stamp, TxHash, check_role,
    },
    lock::Locks,
    metrics::Metrics,
    store::{Applied, Found, Store},
};

pub struct Changes {
    pub(super) access: Arc<Access>,
    pub(super) reads: Arc<Reads>,
    pub(super) store: Store,
    pub(super) locks: Arc<Locks>,
    pub(super) chain: Option<Arc<Chain>>,
    pub(super) audit: AuditQueue,
    pub(super) metrics: Arc<Metrics>,
    /// In development, changes go on without a lock while Redis is away.
    pub(super) needs_redis: bool,
    pub(super) policy: Policy,
}

/// How an attempt ended, and its audit entry with as much as was known by then.
pub(super) struct Attempt {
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
        let task = async move {
            let began = Instant::now();
            let result = self.report(action, began, self.attempt(&call, action, request).await);
            drop(call);
            result
        };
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
            Err(error) => (call.claimed.clone(), Err(error)),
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
                attempt
            }
            Err(error) => {
                let transaction_hash = hash.map(|hash| hash.as_sent().to_owned());
                let entry = AuditEntry::new(action.name(), caller, call.request_id.clone(), Stamp::now());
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

    /// Every name for an escrow must lead to the same lock.
    async fn locate(
        &self,
        target: EscrowRef,
        evidence: Option<&Evidence>,
        caller: &Caller,
        deadline: Instant,
    ) -> Result<Id, Error> {
        match target {
            EscrowRef::Id(id) => Ok(id),
            EscrowRef::Contract(ref contract) => {
                match (self.reads.find_one(target.clone(), caller, deadline).await, evidence) {
                    (Err(ambiguous @ Error::Refused(Refusal::AmbiguousContract)), Some(evidence)) => {
                        match self.settled_by(&evidence.hash, contract, deadline).await? {
                            Some(found)
                                if self
                                    .reads
                                    .check_may_read(caller, found.delivery, deadline)
                                    .await
                                    .is_ok() =>
                            {
                                Ok(found.id)
                            }
                            _ => Err(ambiguous),
                        }
                    }
                    (found, _) => Ok(found?.id),
                }
            }
            // A guess, which saves a round trip. The store says so if the delivery has another escrow.
            EscrowRef::Delivery(delivery) => Ok(Id::escrow_for_delivery(delivery)),
        }
    }

    /// A request that named a contract can be repeated after that contract has gained more escrows.
    async fn settled_by(
        &self,
        hash: &TxHash,
        contract: &str,
        deadline: Instant,
    ) -> Result<Option<Found>, Error> {
        let listing = self.store.find_by_hash(hash.clone(), deadline).await?;
        let is_settled_by =
            |escrow: &Escrow| escrow.contract_id.as_deref() == Some(contract) && escrow.is_settled_by(hash);
        let mut settled = listing.into_iter().filter(|found| found.escrow.as_ref().is_ok_and(is_settled_by));
        Ok(settled.next().filter(|_| settled.next().is_none()))
    }

    /// Best effort: without it the refusal is still true.
    async fn hash_owner(&self, hash: TxHash, deadline: Instant) -> Option<Id> {
        match self.store.find_by_hash(hash.clone(), deadline).await.ok()?.first() {
            Some(found) => Some(found.id),
            None => self.store.key_owner(hash.key().to_owned(), deadline).await.ok()?,
        }
    }

    /// The chain is asked before the lock is taken, because it may be slow.
    async fn verify_and_apply(&self, command: &Command, deadline: Instant) -> Attempt {
        let Some(chain) = &self.chain else { return self.apply(command.clone(), deadline).await };
        let result = match Box::pin(self.verify(chain, command, deadline)).await {
            Ok(Verification::Verified(command)) => return self.apply(*command, deadline).await,
            Ok(Verification::Replay(escrow)) => Ok(Applied::replay(*escrow)),
            Err(error) => Err(error),
        };
        Attempt { entry: AuditEntry::of(command, Stamp::now()), result }
    }

    pub(super) async fn apply(&self, command: Command, deadline: Instant) -> Attempt {
        let (lock, lock_wait) = self
            .lock(&command, deadline)
            .instrument(info_span!("lock wait", escrow_id = %command.escrow_id))
            .await;
        let command = Command { lock_wait, ..command };
        let write = || async {
            Ok(self.store.apply(command.clone(), deadline).instrument(info_span!("commit")).await?)
        };
        let result = match lock {
            LockOutcome::Locked(lease) => lease.hold_during(write(), deadline).await,
            LockOutcome::Skipped => write().await,
            LockOutcome::Replay(escrow) => Ok(Applied::replay(*escrow)),
            LockOutcome::Failed(error) => Err(error),
        };
        if let Ok(Applied { escrow, is_replay: false }) = &result
            && self.policy.has_full_proof
            && escrow.is_settled()
        {
            Box::pin(self.reads.cache.forget(escrow)).await;
        }
        Attempt { entry: AuditEntry::of(&command, Stamp::now()), result }
    }

    /// Enough to answer a replay or a refusal. The deadline ends the loop.
    pub(super) async fn decide_without_lock(
        &self,
        command: &Command,
        deadline: Instant,
    ) -> Result<Decision, Error> {
        loop {
            match self.store.preview(command.clone(), deadline).await? {
                Some(decision) => return Ok(decision),
                None => self.store.finish_pending_writes(command.clone(), deadline).await?,
            }
        }
    }
}
