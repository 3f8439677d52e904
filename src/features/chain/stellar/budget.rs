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
/// After this many seconds without a refusal the rate has doubled, and after twice as many it is
/// over thirty times as high. The limit may have gone, or another instance may have used it up.
const DOUBLING_SECONDS: f64 = 12.0;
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
        let growth = SLOW_GROWTH * seconds + (seconds / DOUBLING_SECONDS).powi(5);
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

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use tokio::time::sleep;

    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    async fn send(budget: &Budget, priority: Priority) -> Instant {
        let turn = budget.turn(priority, Instant::now() + MINUTE).await;
        turn.unwrap().spend()
    }

    /// The node has just served ten calls and refused the next.
    async fn rationed() -> Budget {
        let budget = Budget::new();
        for _ in 0..10 {
            send(&budget, Priority::Staff).await;
        }
        budget.note_refused(send(&budget, Priority::Staff).await, None);
        budget
    }

    /// Queues these calls in turn, and returns their indexes in the order in which they went out.
    async fn order_of(priorities: &[Priority]) -> Vec<usize> {
        let budget = rationed().await;
        let times = join_all(priorities.iter().map(|priority| send(&budget, *priority))).await;

        let mut order: Vec<usize> = (0..times.len()).collect();
        order.sort_by_key(|index| times[*index]);
        order
    }

    /// Calls without rest for a minute. Returns how many calls were served, and how many refused.
    async fn saturate(budget: &Budget, allowance: usize) -> (usize, usize) {
        let end = Instant::now() + MINUTE;
        let mut served: Vec<Instant> = Vec::new();
        let mut refused = 0;

        while Instant::now() < end {
            let sent_at = send(budget, Priority::Other).await;
            let recent = served.iter().filter(|at| sent_at - **at < SECOND).count();
            if recent < allowance {
                served.push(sent_at);
                budget.note_served();
            } else {
                refused += 1;
                budget.note_refused(sent_at, None);
            }
        }
        (served.len(), refused)
    }

    #[tokio::test(start_paused = true)]
    async fn no_call_waits_before_a_refusal_or_long_after_one() {
        let forgetful = rationed().await;
        sleep(FORGET_AFTER + SECOND).await;

        for budget in [Budget::new(), forgetful] {
            let began = Instant::now();
            for _ in 0..1000 {
                assert_eq!(send(&budget, Priority::Other).await, began);
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_poll_goes_first_then_staff_then_the_rest_as_they_came() {
        use Priority::{Other, Poll, Staff};

        let order = order_of(&[Other, Staff, Other, Poll, Staff]).await;

        assert_eq!(order, [3, 1, 4, 0, 2]);
    }

    #[tokio::test(start_paused = true)]
    async fn polls_leave_every_other_turn() {
        use Priority::{Other, Poll, Staff};

        let order = order_of(&[Poll, Poll, Poll, Other, Staff]).await;

        assert_eq!(order, [0, 4, 1, 3, 2]);
    }

    #[tokio::test(start_paused = true)]
    async fn it_learns_an_allowance_and_follows_it_down_and_up() {
        let budget = Budget::new();

        for allowance in [10, 5, 25, 100] {
            saturate(&budget, allowance).await;
            let (served, refused) = saturate(&budget, allowance).await;

            assert!(
                served * 100 >= allowance * 60 * 90,
                "{served} at {allowance}"
            );
            assert!(refused * 100 < served * 5, "{refused} at {allowance}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_refusal_of_an_idle_instance_holds_it_back_for_less_than_half_a_minute() {
        let budget = Budget::new();
        budget.note_refused(send(&budget, Priority::Poll).await, None);

        let rate = budget.state().rate(Instant::now() + 25 * SECOND);

        assert!(rate > Some(100.0), "{rate:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn refusals_of_a_bursts_first_calls_neither_hide_what_was_served_nor_pause() {
        let budget = Budget::new();
        let mut burst = Vec::new();
        for _ in 0..16 {
            burst.push(send(&budget, Priority::Other).await);
            sleep(Duration::from_millis(1)).await;
        }

        for sent_at in &burst[..6] {
            budget.note_refused(*sent_at, None);
        }

        let now = Instant::now();
        assert_eq!(budget.state().rate(now), Some(10.0));
        assert!(budget.state().paused_until < now);
    }

    #[tokio::test(start_paused = true)]
    async fn a_second_refusal_in_a_row_stops_every_call_for_a_bounded_time() {
        let waits = [
            (None, SECOND),
            (Some(7 * SECOND), 7 * SECOND),
            (Some(Duration::MAX), MAX_PAUSE),
        ];
        for (retry_after, pause) in waits {
            let budget = rationed().await;
            let sent_at = send(&budget, Priority::Staff).await;

            budget.note_refused(sent_at, retry_after);

            assert_eq!(send(&budget, Priority::Poll).await - sent_at, pause);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_whose_turn_would_come_too_late_is_refused_at_once() {
        let budget = rationed().await;
        let began = Instant::now();
        let join = |priority| budget.join(priority, began + SECOND);

        let places: Vec<_> = (0..50).flat_map(|_| join(Priority::Other)).collect();

        assert_eq!(places.len(), 9);
        let late = budget.turn(Priority::Other, began + SECOND).await;
        assert!(matches!(late, Err(Outage::BudgetSpent)));
        assert_eq!(Instant::now(), began);
        assert!(budget.turn(Priority::Staff, began + SECOND).await.is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn an_unused_turn_passes_on_at_once() {
        let budget = rationed().await;
        let unused = budget.turn(Priority::Staff, Instant::now() + MINUTE).await;
        let given_at = Instant::now();

        drop(unused);

        assert_eq!(send(&budget, Priority::Other).await, given_at);
    }
}
