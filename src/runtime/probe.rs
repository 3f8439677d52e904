//! Probes of a dependency. Real work stands in for them, since some providers charge for every
//! command.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::time::Instant;

use super::worker::{Round, Worker, Workers};

#[derive(Default)]
struct Latest {
    success: Option<Instant>,
    read: Option<Instant>,
    failure: Option<Instant>,
}

/// How the latest calls to one dependency went.
#[derive(Clone, Default)]
pub struct Traffic(Arc<Mutex<Latest>>);

impl Traffic {
    /// Call this only after a write, because a server that refuses writes still answers reads.
    pub fn note_success(&self) {
        self.latest().success = Some(Instant::now());
    }

    pub fn note_read(&self) {
        self.latest().read = Some(Instant::now());
    }

    pub fn note_failure(&self) {
        self.latest().failure = Some(Instant::now());
    }

    fn latest(&self) -> MutexGuard<'_, Latest> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// When one probe is due: after the idle interval, or soon after any failure.
pub struct ProbeSchedule {
    traffic: Traffic,
    /// The interval while the dependency is failing.
    usual: Duration,
    idle: Duration,
    counts_reads: bool,
    last_success: Option<Instant>,
}

impl ProbeSchedule {
    pub fn new(traffic: &Traffic, usual: Duration, idle: Option<Duration>) -> Self {
        let idle = idle.unwrap_or(usual);
        Self {
            traffic: traffic.clone(),
            usual: usual.min(idle),
            idle,
            counts_reads: false,
            last_success: None,
        }
    }

    pub fn satisfied_by_reads(self) -> Self {
        Self {
            counts_reads: true,
            ..self
        }
    }

    /// How long to wait before asking again, or None if the probe is due.
    fn wait(&self) -> Option<Duration> {
        let probed = self.last_success?;
        let latest = self.traffic.latest();
        if latest.failure.is_some_and(|failed| failed >= probed) {
            return None;
        }

        let mut last_worked = probed.max(latest.success.unwrap_or(probed));
        if self.counts_reads
            && let Some(read) = latest.read
        {
            last_worked = last_worked.max(read);
        }

        let left = self.idle.checked_sub(last_worked.elapsed())?;
        Some(left.min(self.usual))
    }

    /// `check` says whether the dependency is up.
    pub fn start<Check: Future<Output = bool> + Send>(
        self,
        name: &'static str,
        workers: &Workers,
        check: impl Fn() -> Check + Send + 'static,
    ) {
        let probe = Probe {
            schedule: self,
            check,
        };
        workers.spawn(name, probe);
    }
}

struct Probe<F> {
    schedule: ProbeSchedule,
    check: F,
}

impl<F: Fn() -> Check + Send + 'static, Check: Future<Output = bool> + Send> Worker for Probe<F> {
    async fn round(&mut self) -> Round {
        if let Some(wait) = self.schedule.wait() {
            return Ok(wait);
        }

        let is_up = (self.check)().await;
        self.schedule.last_success = if is_up { Some(Instant::now()) } else { None };
        Ok(self.schedule.usual)
    }
}
