//! A command on its way through either write path.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::{
    sync::OwnedSemaphorePermit,
    time::{Instant, sleep},
};
use tracing::Span;

use crate::{
    domain::{Command, Escrow, Plan},
    runtime::{Metrics, telemetry::TraceContext},
    store::{
        driver::{DbError, Job, Reconnecting},
        outbox::RenderEvent,
    },
};

pub const RETRY_DELAYS: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(2))
    .with_max_delay(Duration::from_millis(100))
    .with_jitter()
    .without_max_times();
/// Retries stop this long before the deadline, so that the caller hears "nothing changed" rather
/// than "unknown".
pub const LAST_ATTEMPT_TIME: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub struct Applied {
    pub escrow: Escrow,
    pub is_replay: bool,
    /// Whether this changed an escrow that was settled already.
    pub was_settled: bool,
}

impl Applied {
    pub fn change(plan: Plan) -> Self {
        Self {
            escrow: plan.escrow,
            is_replay: false,
            was_settled: plan.was_settled,
        }
    }

    pub fn replay(escrow: Escrow) -> Self {
        Self {
            escrow,
            is_replay: true,
            was_settled: false,
        }
    }
}

/// Set once, by whichever comes first: the commit's start or the caller's deadline. So a caller
/// who is told that nothing changed is never proved wrong by a late commit.
#[derive(PartialEq)]
pub enum CommitState {
    Committing,
    Abandoned,
}

pub struct Submission {
    pub command: Command,
    pub trace: TraceContext,
    pub commit_state: Arc<OnceLock<CommitState>>,
    delays: ExponentialBackoff,
    _permit: OwnedSemaphorePermit,
}

impl Submission {
    pub fn new(command: Command, permit: OwnedSemaphorePermit) -> Self {
        let trace = TraceContext::of(&Span::current());
        Self {
            command,
            trace,
            commit_state: Arc::default(),
            delays: RETRY_DELAYS.build(),
            _permit: permit,
        }
    }
}

pub type WriteJob = Job<Submission, Applied>;

/// What follows a failed attempt.
#[derive(PartialEq)]
pub enum Retry {
    Again,
    GiveUp,
}

impl WriteJob {
    /// Marks the job as committing, unless its caller has abandoned it.
    pub fn may_commit(&self) -> bool {
        let state = &self.request.commit_state;
        *state.get_or_init(|| CommitState::Committing) == CommitState::Committing
    }

    /// Pauses before another attempt, if the error is transient and there is time for one.
    pub async fn wait_to_retry(&mut self, error: &DbError) -> Retry {
        let Some(delay) = self.request.delays.next() else {
            return Retry::GiveUp;
        };
        let has_time = Instant::now() + delay + LAST_ATTEMPT_TIME < self.deadline;
        if !has_time || !error.is_transient() {
            return Retry::GiveUp;
        }

        sleep(delay).await;
        Retry::Again
    }
}

/// What both write paths need.
pub struct Context {
    pub render_event: RenderEvent,
    pub client: Reconnecting,
    pub metrics: Arc<Metrics>,
}

impl Context {
    pub fn count_commit(&self, began: Instant, commands: usize) {
        self.metrics
            .commit_seconds
            .observe(began.elapsed().as_secs_f64());
        self.metrics.batch_size.observe(commands as f64);
    }
}
