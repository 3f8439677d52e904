//! Stores the audit entries that belong to no change, behind the replies.
//!
//! A caller can cause any number of refusals, so the queue is shared out. What exceeds a caller's
//! share, and every rate-limited request, is counted in one summary entry and not stored singly.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

use crate::{
    domain::{AuditEntry, ErrorCode, FORCE_UNLOCK},
    runtime::{Metrics, Round, Worker, Workers},
    store::{Store, driver::StoreError},
};

/// For each of the three kinds in [`Backlog`].
const MAX_QUEUED: usize = 20_000;
const CALLER_SHARE: usize = 2000;
/// Once the queue is half full, so that the rest is kept for callers who have little in it.
const CROWDED_CALLER_SHARE: usize = 10;
const SUMMARY_INTERVAL: Duration = Duration::from_secs(5);
const MAX_PER_WRITE: usize = 500;
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
const IDLE_WAIT: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Backlog {
    /// Entries that operators act on. They have a queue of their own, and go first.
    urgent: VecDeque<AuditEntry>,
    ordinary: VecDeque<AuditEntry>,
    ordinary_by_caller: HashMap<String, usize>,
    /// By user, action and code.
    summaries: HashMap<(String, String, Option<String>), AuditEntry>,
    /// Makes shutdown wait while anything is unwritten.
    token: Option<TaskTrackerToken>,
}

impl Backlog {
    /// False if there is no room even for a summary.
    fn add(&mut self, entry: AuditEntry) -> bool {
        let is_urgent = entry.has_code(ErrorCode::OutcomeUnknown) || entry.action == FORCE_UNLOCK;
        let share = match self.ordinary.len() {
            _ if entry.has_code(ErrorCode::RateLimited) => 0,
            MAX_QUEUED.. => 0,
            queued if queued >= MAX_QUEUED / 2 => CROWDED_CALLER_SHARE,
            _ => CALLER_SHARE,
        };
        let user = entry.caller.user_id.clone();
        if is_urgent && self.urgent.len() < MAX_QUEUED {
            self.urgent.push_back(entry);
        } else if self.ordinary_by_caller.get(&user).copied().unwrap_or(0) < share {
            *self.ordinary_by_caller.entry(user).or_default() += 1;
            self.ordinary.push_back(entry);
        } else {
            let key = (user, entry.action.clone(), entry.code.clone());
            if self.summaries.len() >= MAX_QUEUED && !self.summaries.contains_key(&key) {
                return false;
            }
            let summary = self.summaries.entry(key).or_insert(entry);
            summary.count = Some(summary.count.unwrap_or(0).saturating_add(1));
        }
        true
    }

    fn take(&mut self, with_summaries: bool) -> Vec<AuditEntry> {
        let mut batch: Vec<AuditEntry> = self
            .urgent
            .drain(..self.urgent.len().min(MAX_PER_WRITE))
            .collect();
        if with_summaries {
            let room = MAX_PER_WRITE - batch.len();
            batch.extend(
                self.summaries
                    .extract_if(|_, _| true)
                    .take(room)
                    .map(|(_, summary)| summary),
            );
        }
        while batch.len() < MAX_PER_WRITE
            && let Some(entry) = self.ordinary.pop_front()
        {
            if let Some(queued) = self
                .ordinary_by_caller
                .remove(&entry.caller.user_id)
                .filter(|queued| *queued > 1)
            {
                self.ordinary_by_caller
                    .insert(entry.caller.user_id.clone(), queued - 1);
            }
            batch.push(entry);
        }
        batch
    }
}

#[derive(Clone)]
pub struct AuditQueue {
    backlog: Arc<Mutex<Backlog>>,
    added: Arc<Notify>,
    metrics: Arc<Metrics>,
    tasks: TaskTracker,
}

impl AuditQueue {
    pub fn start(
        store: Store,
        metrics: Arc<Metrics>,
        tasks: TaskTracker,
        workers: &Workers,
    ) -> Self {
        let queue = Self {
            backlog: Arc::default(),
            added: Arc::default(),
            metrics,
            tasks,
        };
        let writer = AuditWriter {
            store,
            queue: queue.clone(),
            batch: Vec::new(),
            next_summary: Instant::now(),
        };
        workers.spawn("audit writer", writer);
        queue
    }

    /// Never waits and never fails.
    pub fn add(&self, entry: AuditEntry) {
        let mut backlog = self.backlog();
        if !backlog.add(entry) {
            self.metrics.audit_dropped.inc();
        }
        backlog.token.get_or_insert_with(|| self.tasks.token());
        self.added.notify_one();
    }

    fn backlog(&self) -> MutexGuard<'_, Backlog> {
        self.backlog.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct AuditWriter {
    store: Store,
    queue: AuditQueue,
    /// Kept through an outage, however long it lasts.
    batch: Vec<AuditEntry>,
    next_summary: Instant,
}

impl AuditWriter {
    fn refill(&mut self) {
        let is_summary_due = Instant::now() >= self.next_summary || self.queue.tasks.is_closed();
        let mut backlog = self.queue.backlog();
        self.batch = backlog.take(is_summary_due);
        if backlog.summaries.is_empty() && is_summary_due {
            self.next_summary = Instant::now() + SUMMARY_INTERVAL;
        }
        if backlog.summaries.is_empty() && self.batch.is_empty() {
            backlog.token = None;
        }
    }
}

impl Worker for AuditWriter {
    async fn round(&mut self) -> Round {
        if self.batch.is_empty() {
            self.refill();
        }
        if self.batch.is_empty() {
            timeout(IDLE_WAIT, self.queue.added.notified()).await.ok();
            return Ok(Duration::ZERO);
        }
        let written = self
            .store
            .audit
            .record(self.batch.clone(), Instant::now() + WRITE_TIMEOUT)
            .await;
        if let Err(StoreError::Rejected(_)) = written {
            self.queue
                .metrics
                .audit_dropped
                .inc_by(self.batch.len() as u64);
        }
        if let Ok(()) | Err(StoreError::Rejected(_)) = written {
            self.batch.clear();
        }
        Ok(written.map(|()| Duration::ZERO)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{Caller, Role, Stamp};

    #[test]
    fn floods_are_summarised_and_push_out_neither_another_caller_nor_an_unknown_outcome() {
        let entry = |user: &str, code| {
            let caller = Caller {
                user_id: user.to_owned(),
                role: Role::User,
            };
            AuditEntry::new("release", caller, String::new(), Stamp::now()).failed(code)
        };
        let mut backlog = Backlog::default();
        for flooder in (0..20).flat_map(|number| vec![number.to_string(); 3000]) {
            assert!(backlog.add(entry(&flooder, ErrorCode::Forbidden)));
        }
        let kept = [
            entry("0", ErrorCode::OutcomeUnknown),
            entry("quiet", ErrorCode::Forbidden),
        ];
        assert!(kept.iter().all(|entry| backlog.add(entry.clone())));

        let written: Vec<AuditEntry> = (0..100).flat_map(|_| backlog.take(true)).collect();

        assert!(kept.iter().all(|entry| written.contains(entry)) && written.len() < 11_000);
        assert_eq!(
            written
                .iter()
                .map(|entry| entry.count.unwrap_or(1))
                .sum::<u32>(),
            60_002
        );
        assert!(backlog.ordinary_by_caller.is_empty());
    }
}
