//! Waiting for an escrow's lock.

use std::sync::Arc;

use tokio::time::{Instant, sleep};
use tracing::warn;

use crate::{
    domain::{Command, Decision, Escrow, LockEvent, LockWait, Stamp, decide},
    redis::{LockError, LockGuard, Locks},
    runtime::Metrics,
    service::error::Error,
    store::Store,
};

pub enum LockOutcome<'a> {
    Locked(LockGuard<'a>),
    /// Redis is away, and this is development.
    Skipped,
    /// Whoever held the lock applied this very command.
    Replay(Box<Escrow>),
    Failed(Error),
}

pub struct Locker {
    pub locks: Arc<Locks>,
    pub store: Store,
    pub metrics: Arc<Metrics>,
    /// In development, changes go on without a lock while Redis is away.
    pub needs_redis: bool,
}

impl Locker {
    pub async fn lock(&self, command: &Command, deadline: Instant) -> (LockOutcome<'_>, LockWait) {
        let began = Instant::now();
        let (outcome, event) = self.lock_with_retries(command, deadline).await;
        let waited = began.elapsed();
        self.metrics.lock_wait_seconds.observe(waited.as_secs_f64());
        (outcome, LockWait { millis: u32::try_from(waited.as_millis()).unwrap_or(u32::MAX), event })
    }

    /// After each failed attempt the waiter reads the escrow again. A replay or a refusal needs no
    /// lock, so a storm on one escrow ends in one success and conflicts, not in time-outs.
    async fn lock_with_retries(
        &self,
        command: &Command,
        deadline: Instant,
    ) -> (LockOutcome<'_>, Option<LockEvent>) {
        let (mut delays, mut event) = (self.locks.retry_delays(), None);
        loop {
            let cause = match self.locks.try_lock(command.escrow_id, deadline).await {
                Ok(guard) => return (LockOutcome::Locked(guard), event),
                Err(cause) if self.needs_redis || matches!(cause, LockError::Timeout) => cause,
                Err(cause) => {
                    self.locks.count_failure(cause.cause());
                    warn!(escrow_id = %command.escrow_id, %cause, "Going on without a lock, on the database's guard alone");
                    return (LockOutcome::Skipped, event);
                }
            };
            event = Some(LockEvent::Waited);
            let facts = self.store.writer.facts(command, deadline).await.map_err(Error::from);
            match facts.and_then(|facts| Ok(decide(command, &facts, Stamp::now())?)) {
                Ok(Decision::Replay(escrow)) => return (LockOutcome::Replay(escrow), event),
                Err(refusal @ Error::Refused(_)) => return (LockOutcome::Failed(refusal), event),
                // MongoDB used up the time, so neither the lock nor Redis is to blame.
                Err(stall) if Instant::now() >= deadline => return (LockOutcome::Failed(stall), event),
                // A failed read says nothing about the escrow, so the wait goes on.
                Ok(Decision::Apply(_)) | Err(_) => {}
            }
            let is_worth_waiting = !matches!(cause, LockError::BreakerOpen);
            match delays.next().filter(|delay| is_worth_waiting && Instant::now() + *delay < deadline) {
                Some(delay) => sleep(delay).await,
                None => {
                    self.locks.count_failure(cause.cause());
                    let error = Error::Lock { key: Locks::key(command.escrow_id), cause };
                    return (LockOutcome::Failed(error), Some(LockEvent::Failed));
                }
            }
        }
    }
}
