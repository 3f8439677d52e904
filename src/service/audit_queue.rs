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

#[derive(Debug, PartialEq)]
enum Added {
    Queued,
    Summarised,
    /// There was no room even for a summary.
    Dropped,
}

impl Backlog {
    fn add(&mut self, entry: AuditEntry) -> Added {
        let is_urgent = entry.has_code(ErrorCode::OutcomeUnknown) || entry.action == FORCE_UNLOCK;
        if is_urgent && self.urgent.len() < MAX_QUEUED {
            self.urgent.push_back(entry);
            return Added::Queued;
        }

        let user = entry.caller.user_id.clone();
        let queued = self.ordinary_by_caller.get(&user).copied().unwrap_or(0);
        if queued < self.caller_share(&entry) {
            self.ordinary_by_caller.insert(user, queued + 1);
            self.ordinary.push_back(entry);
            return Added::Queued;
        }

        self.summarise(user, entry)
    }

    /// How many entries its caller may have in the ordinary queue, this one included.
    fn caller_share(&self, entry: &AuditEntry) -> usize {
        let queued = self.ordinary.len();
        if entry.has_code(ErrorCode::RateLimited) || queued >= MAX_QUEUED {
            0
        } else if queued >= MAX_QUEUED / 2 {
            CROWDED_CALLER_SHARE
        } else {
            CALLER_SHARE
        }
    }

    fn summarise(&mut self, user: String, entry: AuditEntry) -> Added {
        let key = (user, entry.action.clone(), entry.code.clone());
        if self.summaries.len() >= MAX_QUEUED && !self.summaries.contains_key(&key) {
            return Added::Dropped;
        }

        let summary = self.summaries.entry(key).or_insert(entry);
        summary.count = Some(summary.count.unwrap_or(0).saturating_add(1));
        Added::Summarised
    }

    /// The entries for one write: the urgent ones, then summaries, then the ordinary ones.
    fn take(&mut self, with_summaries: bool) -> Vec<AuditEntry> {
        let urgent_count = self.urgent.len().min(MAX_PER_WRITE);
        let mut batch: Vec<AuditEntry> = self.urgent.drain(..urgent_count).collect();

        if with_summaries {
            // Unlike `drain`, `extract_if` leaves in the map whatever is not taken.
            let room = MAX_PER_WRITE - batch.len();
            let summaries = self.summaries.extract_if(|_, _| true).take(room);
            batch.extend(summaries.map(|(_, summary)| summary));
        }

        while batch.len() < MAX_PER_WRITE
            && let Some(entry) = self.pop_ordinary()
        {
            batch.push(entry);
        }
        batch
    }

    fn pop_ordinary(&mut self) -> Option<AuditEntry> {
        let entry = self.ordinary.pop_front()?;

        let user = &entry.caller.user_id;
        match self.ordinary_by_caller.get_mut(user) {
            Some(queued) if *queued > 1 => *queued -= 1,
            _ => {
                self.ordinary_by_caller.remove(user);
            }
        }
        Some(entry)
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
        if backlog.add(entry) == Added::Dropped {
            self.metrics.audit_dropped.inc();
        }

        if backlog.token.is_none() {
            backlog.token = Some(self.tasks.token());
        }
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

        let deadline = Instant::now() + WRITE_TIMEOUT;
        let written = self.store.audit.record(self.batch.clone(), deadline).await;
        match &written {
            Ok(()) => self.batch.clear(),
            // MongoDB would reject the same batch again.
            Err(StoreError::Rejected(_)) => {
                let dropped = self.batch.len() as u64;
                self.queue.metrics.audit_dropped.inc_by(dropped);
                self.batch.clear();
            }
            // The next round tries the batch again.
            Err(_) => {}
        }

        written?;
        Ok(Duration::ZERO)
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
            let added = backlog.add(entry(&flooder, ErrorCode::Forbidden));
            assert_ne!(added, Added::Dropped);
        }
        let kept = [
            entry("0", ErrorCode::OutcomeUnknown),
            entry("quiet", ErrorCode::Forbidden),
        ];
        for entry in &kept {
            assert_eq!(backlog.add(entry.clone()), Added::Queued);
        }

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
