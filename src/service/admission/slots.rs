//! Admits as many escrow requests as MongoDB can finish in good time.
//!
//! Work that is admitted and then runs out of time is wasted. So once every write has been slow for
//! a second, the slots fall to as many as would make them quick. Each quick write gives one back,
//! and all return when none has been slow for a while.
//!
//! A request that finds no slot waits a moment. While writes are quick it then stays, if the queue
//! has only just formed or moves fast enough to reach it soon. Otherwise it is refused.

use std::{
    pin::pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{
    sync::Semaphore,
    time::{Instant, timeout},
};

/// A write that takes longer is slow.
const TARGET: Duration = Duration::from_millis(500);
/// A moment's stall, or one escrow that someone else holds, says nothing about how much MongoDB can
/// take.
const SLOW_SPELL: Duration = Duration::from_secs(1);
const SLOW_WRITE_COUNTS_FOR: Duration = Duration::from_secs(10);
/// With fewer, the shared transactions would be so small that MongoDB finishes less.
const MIN_SLOTS: usize = 96;
/// A request stays in the queue if it should have a slot within this many times its first wait.
const FURTHER_WAITS: usize = 3;
/// A new queue has not shown its speed yet, and may hold this many requests for each slot.
const BURST_PER_SLOT: usize = 2;

#[derive(Clone)]
pub struct Slots(Arc<Shared>);

struct Shared {
    free: Semaphore,
    capacity: usize,
    state: Mutex<State>,
}

struct State {
    limit: usize,
    /// Free and taken slots together. It follows a lower limit as slots come back.
    existing: usize,
    /// How many requests have ever been given a slot.
    admitted: usize,
    /// The requests that are past their first wait, and so ahead of all others.
    staying: usize,
    last_free_slot: Instant,
    /// When the first of the slow writes ended, if no quick one has since.
    slow_since: Option<Instant>,
    last_slow_write: Instant,
}

/// The queue as a request found it.
struct Arrival {
    admitted_before: usize,
    /// Whether the queue had only just formed.
    is_in_burst: bool,
}

pub struct Slot(Slots);

impl Slots {
    pub fn up_to(capacity: usize) -> Self {
        let now = Instant::now();
        let state = State {
            limit: capacity,
            existing: capacity,
            admitted: 0,
            staying: 0,
            last_free_slot: now,
            slow_since: None,
            last_slow_write: now,
        };
        Self(Arc::new(Shared {
            free: Semaphore::new(capacity),
            capacity,
            state: Mutex::new(state),
        }))
    }

    /// None if the request is refused.
    pub async fn take(&self, first_wait: Duration, longest_wait: Duration) -> Option<Slot> {
        let arrival = self.arrive(first_wait);

        // Both waits use one future, so that the request keeps its place in the queue.
        let mut acquire = pin!(self.0.free.acquire());
        let permit = match timeout(first_wait, &mut acquire).await {
            Ok(permit) => permit,
            Err(_) => {
                let _staying = self.stay(arrival)?;
                let further_wait = longest_wait.saturating_sub(first_wait);
                timeout(further_wait, acquire).await.ok()?
            }
        };

        // Dropping the slot gives the permit back.
        permit.ok()?.forget();
        self.state().admitted += 1;
        Some(Slot(self.clone()))
    }

    fn arrive(&self, first_wait: Duration) -> Arrival {
        let mut state = self.current_state();
        if self.0.free.available_permits() > 0 {
            state.last_free_slot = Instant::now();
        }

        Arrival {
            admitted_before: state.admitted,
            is_in_burst: state.last_free_slot.elapsed() < first_wait * 2,
        }
    }

    /// Lets a request stay past its first wait, if it may. It is counted until the guard is
    /// dropped.
    fn stay(&self, arrival: Arrival) -> Option<impl Sized> {
        let mut state = self.state();

        let admitted_meanwhile = state.admitted - arrival.admitted_before;
        let mut room = FURTHER_WAITS * admitted_meanwhile;
        if arrival.is_in_burst {
            room = room.max(BURST_PER_SLOT * state.limit);
        }

        let writes_are_slow = state.limit < self.0.capacity;
        if writes_are_slow || state.staying >= room {
            return None;
        }

        state.staying += 1;
        Some(scopeguard::guard(self, |slots| slots.state().staying -= 1))
    }

    /// Learns from a write that took this long, and that began with `taken_before` slots taken.
    pub fn note_write(&self, took: Duration, taken_before: usize) {
        let mut state = self.current_state();
        let now = Instant::now();
        let mut limit = state.limit;

        if took <= TARGET {
            state.slow_since = None;
            // The first write after a pause is quick even on a starved server, so one says little.
            limit += 1;
        } else {
            state.last_slow_write = now;
            let slow_since = *state.slow_since.get_or_insert(now);
            if now - slow_since >= SLOW_SPELL {
                let taken = taken_before.max(self.taken_in(&state));
                let fitting = (taken as f64 * TARGET.div_duration_f64(took)) as usize;
                limit = limit.min(fitting);
            }
        }

        self.set_limit(&mut state, limit);
    }

    pub fn taken(&self) -> usize {
        self.taken_in(&self.state())
    }

    pub fn limit(&self) -> usize {
        self.current_state().limit
    }

    /// The state, with every slot restored if no write has been slow for a while.
    fn current_state(&self) -> MutexGuard<'_, State> {
        let mut state = self.state();
        let may_be_outdated = state.slow_since.is_some() || state.limit < self.0.capacity;
        if may_be_outdated && state.last_slow_write.elapsed() > SLOW_WRITE_COUNTS_FOR {
            state.slow_since = None;
            self.set_limit(&mut state, self.0.capacity);
        }
        state
    }

    fn taken_in(&self, state: &State) -> usize {
        state
            .existing
            .saturating_sub(self.0.free.available_permits())
    }

    fn set_limit(&self, state: &mut State, limit: usize) {
        state.limit = limit.max(MIN_SLOTS).min(self.0.capacity);

        if state.limit > state.existing {
            self.0.free.add_permits(state.limit - state.existing);
            state.existing = state.limit;
        } else if state.limit < state.existing {
            state.existing -= self.0.free.forget_permits(state.existing - state.limit);
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let slots = &self.0;
        let mut state = slots.state();

        // After the limit was lowered, returning slots are retired until it is met.
        if state.existing > state.limit {
            state.existing -= 1;
        } else {
            slots.0.free.add_permits(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const WAIT: Duration = Duration::from_millis(10);
    const LONG: Duration = Duration::from_secs(60);

    fn take_all(slots: &Slots) -> Vec<Slot> {
        std::iter::from_fn(|| tokio::task::unconstrained(slots.take(LONG, LONG)).now_or_never()?)
            .collect()
    }

    fn note_slow_spell(slots: &Slots, took: Duration) {
        slots.state().slow_since = Some(Instant::now() - SLOW_SPELL);
        slots.note_write(took, 0);
    }

    #[tokio::test]
    async fn a_spell_of_slow_writes_lowers_the_limit_and_each_quick_one_raises_it_by_one() {
        let slots = Slots::up_to(512);
        let mut taken = take_all(&slots);
        slots.note_write(TARGET * 4, 512);
        assert_eq!(slots.limit(), 512);
        note_slow_spell(&slots, TARGET * 4);
        taken.truncate(100);
        taken.extend(take_all(&slots));
        assert_eq!((taken.len(), slots.taken(), slots.limit()), (128, 128, 128));

        slots.note_write(TARGET * 100, 128);
        assert_eq!(slots.limit(), MIN_SLOTS);
        for _ in 0..40 {
            slots.note_write(TARGET / 100, 128);
        }
        assert_eq!(take_all(&slots).len(), MIN_SLOTS + 40 - 128);
    }

    #[tokio::test]
    async fn a_burst_waits_unless_writes_are_slow() {
        for is_slow in [false, true] {
            let slots = Slots::up_to(MIN_SLOTS + 1);
            let _inside = take_all(&slots);
            if is_slow {
                note_slow_spell(&slots, TARGET * 100);
            }
            // However long the lines above took, the queue has only just formed.
            slots.state().last_free_slot = Instant::now() + LONG;
            let mut waiter = pin!(slots.take(WAIT, LONG));
            assert!(waiter.as_mut().now_or_never().is_none());
            tokio::time::sleep(WAIT * 2).await;
            assert_eq!(waiter.now_or_never().is_some(), is_slow);
        }
    }

    #[tokio::test]
    async fn a_request_outstays_its_first_wait_only_while_the_queue_moves() {
        let slots = Slots::up_to(1);
        let inside = take_all(&slots);
        tokio::time::sleep(WAIT * 2).await;
        assert!(slots.take(WAIT, LONG).await.is_none());

        let mut waiters =
            Vec::from_iter((0..FURTHER_WAITS + 2).map(|_| Box::pin(slots.take(WAIT, LONG))));
        assert!(
            waiters
                .iter_mut()
                .all(|waiter| waiter.now_or_never().is_none())
        );
        drop(inside);
        let first = waiters.remove(0).await;
        tokio::time::sleep(WAIT * 2).await;
        assert!(
            waiters[..FURTHER_WAITS]
                .iter_mut()
                .all(|waiter| waiter.now_or_never().is_none())
        );
        assert!(first.is_some() && waiters.pop().unwrap().await.is_none());

        drop(first);
        assert!(waiters.remove(0).await.is_some());
    }
}
