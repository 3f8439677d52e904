//! Taking a lock, keeping it while work runs, and freeing it.

use std::{future::pending, sync::Arc, time::Duration};

use futures_util::{Stream, StreamExt, stream};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until, timeout_at},
};
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};
use uuid::Uuid;

use super::{
    LockError, Locks,
    vote::{Ballot, Vote},
};
use crate::{
    domain::Id,
    redis::pool::{RESPONSE_TIMEOUT, RedisFailure},
};

/// A held lock. Dropping it frees the lock in the background.
pub struct LockGuard<'a> {
    locks: &'a Locks,
    ballot: Arc<Ballot>,
    asked_at: Instant,
    freed: mpsc::Receiver<Vote>,
}

impl Locks {
    /// One attempt, which ends by `deadline`.
    pub async fn try_lock(&self, escrow: Id, deadline: Instant) -> Result<LockGuard<'_>, LockError> {
        let ballot = Arc::new(Ballot {
            key: Self::key(escrow),
            token: format!("escrow-release-{}", Uuid::new_v4().simple()),
            ttl: self.config.ttl,
            ended: CancellationToken::new(),
        });
        let nodes = self.redis.nodes();
        let (taken_sender, mut taken) = mpsc::channel(nodes.len());
        let (freed_sender, freed) = mpsc::channel(nodes.len());
        let mut guard = LockGuard { locks: self, ballot, asked_at: Instant::now(), freed };
        for node in nodes {
            let ballot = Arc::clone(&guard.ballot);
            self.tasks.spawn(ballot.lock_then_unlock(
                Arc::clone(node),
                taken_sender.clone(),
                freed_sender.clone(),
            ));
        }
        drop((taken_sender, freed_sender));

        // A majority that arrives after the validity has run out is no lock.
        let too_late = deadline.min(guard.asked_at + self.validity());
        match self.majority(stream::poll_fn(|context| taken.poll_recv(context)), too_late).await {
            Ok(()) => {
                debug!(key = guard.ballot.key, "Lock taken");
                Ok(guard)
            }
            Err(error) => {
                guard.ballot.ended.cancel();
                let all_freed = async { while guard.freed.recv().await.is_some() {} };
                timeout_at(soon(deadline), all_freed).await.ok();
                Err(error)
            }
        }
    }

    /// The TTL less the clock drift that Redlock allows for: 1% and 2 ms.
    fn validity(&self) -> Duration {
        self.config.ttl.saturating_sub(self.config.ttl / 100 + Duration::from_millis(2))
    }

    /// Returns as soon as the votes decide, so one slow node of three costs nothing.
    async fn majority(
        &self,
        mut votes: impl Stream<Item = Vote> + Unpin,
        by: Instant,
    ) -> Result<(), LockError> {
        let quorum = self.redis.quorum();
        let spare = self.redis.nodes().len() - quorum;
        let (mut granted, mut denied, mut failures) = (0, 0, Vec::new());
        while granted < quorum && denied + failures.len() <= spare {
            match timeout_at(by, votes.next()).await {
                Ok(Some(Ok(true))) => granted += 1,
                Ok(Some(Ok(false)) | None) => denied += 1,
                Ok(Some(Err(failure))) => failures.push(failure),
                Err(_) => return Err(RedisFailure::Timeout.into()),
            }
        }
        match failures.pop() {
            _ if granted == quorum && Instant::now() < by => Ok(()),
            Some(failure) if denied == 0 => Err(failure.into()),
            _ => Err(LockError::Timeout),
        }
    }
}

impl LockGuard<'_> {
    /// Runs `work` under the lock, then frees it. The work's result stands whatever becomes of the lock.
    pub async fn hold_during<T>(mut self, work: impl Future<Output = T>, deadline: Instant) -> T {
        let result = tokio::select! {
            biased;
            result = work => result,
            never = Box::pin(self.keep_extending()) => match never {},
        };
        self.locks.metrics.lock_hold_seconds.observe(self.asked_at.elapsed().as_secs_f64());
        self.ballot.ended.cancel();
        let votes = stream::poll_fn(|context| self.freed.poll_recv(context));
        let is_cut_short = deadline < Instant::now() + RESPONSE_TIMEOUT;
        match self.locks.majority(votes, soon(deadline)).await {
            Ok(()) => debug!(key = self.ballot.key, "Lock freed"),
            // The work left Redis no time to answer. The unlock goes on in the background.
            Err(LockError::Redis(RedisFailure::Timeout)) if is_cut_short => {}
            Err(error) => self.report("unlock", &error),
        }
        result
    }

    /// Extends the lease whenever a third of it is left.
    async fn keep_extending(&self) -> std::convert::Infallible {
        let validity = self.locks.validity();
        let mut asked_at = self.asked_at;
        loop {
            sleep_until(asked_at + validity * 2 / 3).await;
            let expiry = asked_at + validity;
            asked_at = Instant::now();
            let nodes = self.locks.redis.nodes().iter();
            let votes: stream::FuturesUnordered<_> = nodes.map(|node| self.ballot.extend(node)).collect();
            if let Err(error) = self.locks.majority(votes, expiry).await {
                self.report("extend", &error);
                return pending().await;
            }
            debug!(key = self.ballot.key, "Lock extended");
        }
    }

    fn report(&self, step: &'static str, error: &LockError) {
        self.locks.count_failure(step);
        match error {
            LockError::Timeout => warn!(key = self.ballot.key, step, "The lock had expired or been removed"),
            _ => warn!(key = self.ballot.key, step, cause = %error, "The lock is left to expire"),
        }
    }
}

impl Drop for LockGuard<'_> {
    fn drop(&mut self) {
        self.ballot.ended.cancel();
    }
}

fn soon(deadline: Instant) -> Instant {
    deadline.min(Instant::now() + RESPONSE_TIMEOUT)
}
