//! How fast the node may be called. The limit is learnt from 429s, since a provider says no more.
//!
//! Calls go out freely until one is refused. From then on they are spaced evenly, a little below
//! the rate that the node was serving, and the most urgent goes first. The rate creeps up again
//! while nothing is refused. So instances that share one quota each settle on a share of it.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use super::error::Outage;

const SECOND: Duration = Duration::from_secs(1);
/// What a refusal leaves of the rate.
const CUT: f64 = 0.97;
/// Calls a second. A refusal of an almost idle instance says little about the limit.
const LOWEST_GUESS: f64 = 4.0;
const MIN_RATE: f64 = 0.5;
/// The rate grows by this share in each second, which finds a limit without overshooting it.
const SLOW_GROWTH: f64 = 0.005;
/// After this many seconds without a refusal the rate has doubled, in case the limit has gone.
const DOUBLING_SECONDS: f64 = 30.0;
const FORGET_AFTER: Duration = Duration::from_secs(120);
/// The node's limit is taken to be the most that it served in one second of this time.
const REMEMBER_CALLS_FOR: Duration = Duration::from_secs(10);
/// After this many refusals in a row, all calls stop for as long as the node asks.
const REFUSALS_BEFORE_PAUSE: u32 = 2;
const MAX_PAUSE: Duration = Duration::from_secs(60);

/// The most urgent comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// The follower's question for new events.
    Poll,
    Staff,
    Other,
}

type Ticket = (Priority, u64);

pub struct Budget {
    state: Mutex<State>,
    changed: Notify,
}

struct State {
    waiting: BTreeSet<Ticket>,
    tickets_given: u64,
    last_cut: Option<Cut>,
    next_call_at: Instant,
    paused_until: Instant,
    was_last_turn_a_poll: bool,
    /// When the latest calls were sent, without those that were refused.
    served: VecDeque<Instant>,
    refusals_in_a_row: u32,
}

#[derive(Clone, Copy)]
struct Cut {
    at: Instant,
    rate: f64,
}

/// The right to make one call. It passes to the next in line if it is dropped unused.
pub struct Turn<'a> {
    budget: &'a Budget,
    /// How much of the budget it took.
    spacing: Duration,
}

/// A place in the queue, which is given up when this is dropped.
struct Place<'a> {
    budget: &'a Budget,
    ticket: Ticket,
}

impl Budget {
    pub fn new() -> Self {
        let now = Instant::now();
        let state = State {
            waiting: BTreeSet::new(),
            tickets_given: 0,
            last_cut: None,
            next_call_at: now,
            paused_until: now,
            was_last_turn_a_poll: false,
            served: VecDeque::new(),
            refusals_in_a_row: 0,
        };
        Self {
            state: Mutex::new(state),
            changed: Notify::new(),
        }
    }

    /// Whether a call may have to wait for its turn.
    pub fn is_rationed(&self) -> bool {
        self.state().rate(Instant::now()).is_some()
    }

    /// Fails at once if the turn cannot come before `until`, which also bounds the queue.
    pub async fn turn(&self, priority: Priority, until: Instant) -> Result<Turn<'_>, Outage> {
        let place = self.join(priority, until)?;

        loop {
            let changed = self.changed.notified();
            let now = Instant::now();
            let wake_at = {
                let mut state = self.state();
                if state.next_in_line() != Some(&place.ticket) {
                    until
                } else if state.free_at() > now {
                    state.free_at().min(until)
                } else {
                    let spacing = state.take_turn(priority, now);
                    return Ok(Turn {
                        budget: self,
                        spacing,
                    });
                }
            };

            if now >= until {
                return Err(Outage::BudgetSpent);
            }
            timeout_at(wake_at, changed).await.ok();
        }
    }

    fn join(&self, priority: Priority, until: Instant) -> Result<Place<'_>, Outage> {
        let mut state = self.state();
        state.tickets_given += 1;
        let ticket = (priority, state.tickets_given);

        let now = Instant::now();
        let ahead = state.waiting.range(..ticket).count();
        let expected_at = state.free_at().max(now) + state.spacing(now).mul_f64(ahead as f64);
        if expected_at > until.max(now) {
            return Err(Outage::BudgetSpent);
        }

        state.waiting.insert(ticket);
        Ok(Place {
            budget: self,
            ticket,
        })
    }

    pub fn note_served(&self) {
        self.state().refusals_in_a_row = 0;
    }

    pub fn note_refused(&self, sent_at: Instant, retry_after: Option<Duration>) {
        let now = Instant::now();
        let mut state = self.state();

        if let Some(position) = state.served.iter().rposition(|at| *at == sent_at) {
            state.served.remove(position);
        }

        state.forget_old_calls(now);

        let served = state.most_served_in_a_second() as f64;
        let mut rate = served
            .max(LOWEST_GUESS)
            .min(state.rate(now).unwrap_or(f64::MAX));
        // The calls that were already on their way at the last refusal are part of that one.
        if state.last_cut.is_none_or(|cut| cut.at <= sent_at) {
            rate = (rate * CUT).max(MIN_RATE);
            state.refusals_in_a_row = state.refusals_in_a_row.saturating_add(1);
        }
        state.last_cut = Some(Cut { at: now, rate });
        state.next_call_at = state.next_call_at.max(sent_at + state.spacing(now));

        if state.refusals_in_a_row >= REFUSALS_BEFORE_PAUSE {
            state.paused_until = now + retry_after.unwrap_or(SECOND).min(MAX_PAUSE);
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    /// Calls a second. None while no limit is known.
    fn rate(&self, now: Instant) -> Option<f64> {
        let cut = self.last_cut?;
        let calm = now.saturating_duration_since(cut.at);
        if calm > FORGET_AFTER {
            return None;
        }

        let seconds = calm.as_secs_f64();
        let growth = SLOW_GROWTH * seconds + (seconds / DOUBLING_SECONDS).powi(3);
        Some(cut.rate * (1.0 + growth))
    }

    fn spacing(&self, now: Instant) -> Duration {
        self.rate(now)
            .map_or(Duration::ZERO, |rate| SECOND.div_f64(rate))
    }

    fn free_at(&self) -> Instant {
        self.next_call_at.max(self.paused_until)
    }

    /// Polls take every other turn at most, or a short interval would leave none for anything else.
    fn next_in_line(&self) -> Option<&Ticket> {
        if self.was_last_turn_a_poll
            && let Some(other) = self.waiting.range((Priority::Staff, 0)..).next()
        {
            return Some(other);
        }
        self.waiting.first()
    }

    fn take_turn(&mut self, priority: Priority, now: Instant) -> Duration {
        self.was_last_turn_a_poll = priority == Priority::Poll;

        let spacing = self.spacing(now);
        // A timer that fires a little late must not slow every later call.
        self.next_call_at = (self.next_call_at + spacing).max(now + spacing / 2);
        spacing
    }

    /// Calls reach the node late and out of order, so the second before a refusal says too little.
    fn most_served_in_a_second(&self) -> usize {
        let counts = self.served.iter().enumerate().map(|(first, began)| {
            let end = *began + SECOND;
            self.served.partition_point(|at| *at < end) - first
        });
        counts.max().unwrap_or(0)
    }

    fn forget_old_calls(&mut self, now: Instant) {
        let is_old = |at: &Instant| *at + REMEMBER_CALLS_FOR < now;
        while self.served.front().is_some_and(is_old) {
            self.served.pop_front();
        }
    }
}

impl Turn<'_> {
    /// Uses the turn for a call that is sent now, and returns that time.
    pub fn spend(mut self) -> Instant {
        self.spacing = Duration::ZERO;

        let mut state = self.budget.state();
        let now = Instant::now();
        state.forget_old_calls(now);
        state.served.push_back(now);
        now
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if self.spacing.is_zero() {
            return;
        }

        let mut state = self.budget.state();
        if let Some(earlier) = state.next_call_at.checked_sub(self.spacing) {
            state.next_call_at = earlier;
        }
        self.budget.changed.notify_waiters();
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.budget.state().waiting.remove(&self.ticket);
        self.budget.changed.notify_waiters();
    }
}
