//! How many requests a receiver is sent at once, going by its latest answers.

use std::time::Duration;

use tokio::time::Instant;

use super::receiver::{FailureKind, SendFailure};

const MAX_WINDOW: usize = 64;
/// This many failures in a row, of the kind that any event would meet, make an outage.
const OUTAGE_FAILURES: u32 = 32;
/// Between two probes in an outage, and the least that an overloaded receiver is left alone.
const PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(5);
/// After an overload, up to this many requests may still hang without holding up the others.
const MAX_STRAGGLERS: usize = 3;
/// Long enough for the lease to go to another instance.
const UNREACHABLE_FOR: Duration = Duration::from_secs(5);

pub struct Pace {
    /// It shrinks after an overload, and grows by one with each success.
    window: usize,
    failures_in_a_row: u32,
    paused_until: Instant,
    unreachable_at: Option<Instant>,
}

impl Pace {
    pub fn new() -> Self {
        Self {
            window: MAX_WINDOW,
            failures_in_a_row: 0,
            paused_until: Instant::now(),
            unreachable_at: None,
        }
    }

    pub fn is_in_outage(&self) -> bool {
        self.failures_in_a_row >= OUTAGE_FAILURES
    }

    pub fn is_unreachable(&self) -> bool {
        self.unreachable_at
            .is_some_and(|at| at.elapsed() < UNREACHABLE_FOR)
    }

    /// How many requests may be under way. None during a pause.
    pub fn take_turn(&mut self) -> Option<usize> {
        if Instant::now() < self.paused_until {
            return None;
        }
        if self.is_in_outage() {
            self.paused_until = Instant::now() + PAUSE;
            return Some(1);
        }
        Some(self.window)
    }

    /// Notes how an attempt ended, while `under_way` others have not.
    pub fn note(&mut self, failure: Option<&SendFailure>, under_way: usize) {
        let now = Instant::now();

        self.unreachable_at = match failure {
            Some(failure) if failure.kind == FailureKind::Unreachable => Some(now),
            _ => None,
        };

        match failure {
            Some(failure) if failure.kind.affects_every_event() => {
                self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
                if failure.kind == FailureKind::Overloaded {
                    self.back_off(failure.retry_after, under_way, now);
                }
            }
            _ => {
                self.failures_in_a_row = 0;
                if now >= self.paused_until {
                    self.window = MAX_WINDOW.min(self.window + 1);
                }
            }
        }
    }

    fn back_off(&mut self, retry_after: Option<Duration>, under_way: usize, now: Instant) {
        let pause = retry_after.unwrap_or(PAUSE).clamp(PAUSE, MAX_PAUSE);
        self.paused_until = self.paused_until.max(now + pause);
        self.window = 1 + under_way.min(MAX_STRAGGLERS);
    }
}
