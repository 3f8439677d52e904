//! Whether long work still gets done while the books grow and faults keep coming.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use crate::{support::*, workload::Workload};

/// This many faults in a row must not keep the work from finishing once.
const MAX_FAULTS_BETWEEN: usize = 100;

/// How often some work has finished, and how many faults came between two such times.
#[derive(Default)]
pub struct Progress {
    finished: AtomicUsize,
    faults_since: AtomicUsize,
    most_faults_between: AtomicUsize,
}

impl Progress {
    /// Counts the rounds of reconciliation, each of which stores the time at which it began.
    pub fn of_reconciliation(world: &World, workload: Arc<Workload>) -> Arc<Self> {
        let progress = Arc::new(Self::default());
        let state = world.collection("escrow_state");

        let rounds = progress.clone();
        tokio::spawn(async move {
            let mut latest = None;
            while !workload.is_over.load(Ordering::Relaxed) {
                if let Ok(Some(round)) = state.find_one(doc! { "_id": "reconciliation" }).await {
                    let began = round.get_datetime("beganAt").ok().copied();
                    // The first only starts the clock.
                    if latest.is_some() && began > latest {
                        rounds.note_finish();
                    }
                    latest = latest.max(began);
                }
                pause(250).await;
            }
        });
        progress
    }

    pub fn note_finish(&self) {
        self.finished.fetch_add(1, Ordering::Relaxed);
        self.faults_since.store(0, Ordering::Relaxed);
    }

    pub fn note_faults(&self, count: usize) {
        let since = self.faults_since.fetch_add(count, Ordering::Relaxed) + count;
        self.most_faults_between.fetch_max(since, Ordering::Relaxed);
    }

    pub fn finished(&self) -> usize {
        self.finished.load(Ordering::Relaxed)
    }

    pub fn has_stalled(&self) -> bool {
        self.most_faults_between.load(Ordering::Relaxed) > MAX_FAULTS_BETWEEN
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let most = self.most_faults_between.load(Ordering::Relaxed);
        write!(
            formatter,
            "{} (at most {most} faults apart)",
            self.finished()
        )
    }
}
