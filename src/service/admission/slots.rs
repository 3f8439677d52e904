//! Admits as many escrow requests as MongoDB can finish in good time.
//!
//! Work that is admitted cannot be taken back, so slots must be earned first. Only a few are open
//! after a calm. A quick write opens nearly one more, a slow one closes up to one, and what was
//! earned fades with time. So a healthy MongoDB doubles its slots with each round of writes, and a
//! starved one never gets more than it has shown that it can finish.
//!
//! A request that does not wait for MongoDB to write steps aside, which opens one more slot.
//!
//! A request that finds no slot waits in a queue. Now and then it looks at the queue's length, and
//! leaves if that is too great for the open slots.

use std::{
    pin::pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, sleep_until, timeout_at},
};

/// A quicker write earns a part of a slot, and a slower one loses a part.
const TARGET: Duration = Duration::from_millis(350);
/// Earned slots fall to about a third in this time.
const FADE: Duration = Duration::from_secs(1);
const MIN_SLOTS: usize = 16;

/// How long a request waits between looks at the queue.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// A refusal is held back this long for each one that is, which allows about 2,500 a second.
/// Callers who retry at once would otherwise take the CPU, and so make every write look slow.
const DELAY_PER_REFUSAL: Duration = Duration::from_micros(400);
const QUEUE_PER_SLOT: usize = 3;
/// A queue of this length is never too long.
const SHORT_QUEUE: usize = 96;
/// A starved MongoDB never earns this many. From here on, a queue is judged as if all were open.
const HEALTHY_SLOTS: usize = 80;
/// For this long a new queue is judged as if every slot were open, while writes earn them.
const GRACE: Duration = Duration::from_secs(2);
/// The same for a queue that outgrew all slots. Its wait adds to the time of those that succeed.
const GRACE_IN_FLOOD: Duration = Duration::from_millis(300);

#[derive(Clone)]
pub struct Slots(Arc<Shared>);

struct Shared {
    free: Semaphore,
    capacity: usize,
    state: Mutex<State>,
}

struct State {
    earned: f64,
    faded_at: Instant,
    /// How many requests have stepped aside.
    aside: usize,
    /// Free and taken slots together. It follows a lower limit as slots come back.
    existing: usize,
    waiting: usize,
    /// How many refusals are being held back.
    refusing: u32,
    queue_formed_at: Instant,
    /// The most that have waited at once since the queue formed.
    most_waiting: usize,
}

pub struct Slot(Slots);

/// While it lasts, one taken slot does not count against what MongoDB has earned.
pub struct Aside(Slots);

impl Slots {
    pub fn up_to(capacity: usize) -> Self {
        let now = Instant::now();
        let open = MIN_SLOTS.min(capacity);
        let state = State {
            earned: 0.0,
            faded_at: now,
            aside: 0,
            existing: open,
            waiting: 0,
            refusing: 0,
            queue_formed_at: now,
            most_waiting: 0,
        };
        Self(Arc::new(Shared {
            free: Semaphore::new(open),
            capacity,
            state: Mutex::new(state),
        }))
    }

    /// None if the request is refused.
    pub async fn take(&self, longest_wait: Duration) -> Option<Slot> {
        // After a calm, the slots that have faded must close before anyone takes them.
        self.update(|_| {});

        let give_up_at = Instant::now() + longest_wait;
        let permit = match self.0.free.try_acquire() {
            Ok(permit) => Some(permit),
            Err(_) => self.wait_in_queue(give_up_at).await,
        };
        let Some(permit) = permit else {
            self.hold_refusal_back(give_up_at).await;
            return None;
        };

        // Dropping the slot gives the permit back.
        permit.forget();
        Some(Slot(self.clone()))
    }

    /// A slot that stands aside from the start. It waits only if the whole capacity is open.
    pub async fn take_aside(&self, longest_wait: Duration) -> Option<(Aside, Slot)> {
        {
            let mut state = self.state();
            if state.existing < self.0.capacity {
                state.existing += 1;
                state.aside += 1;
                return Some((Aside(self.clone()), Slot(self.clone())));
            }
        }

        let slot = self.take(longest_wait).await?;
        Some((self.step_aside(), slot))
    }

    async fn wait_in_queue(&self, give_up_at: Instant) -> Option<SemaphorePermit<'_>> {
        let _waiting = self.join_queue();

        // Every wait uses one future, so that the request keeps its place in the queue.
        let mut acquire = pin!(self.0.free.acquire());
        loop {
            let look_at = give_up_at.min(Instant::now() + LOOK_INTERVAL);
            if let Ok(permit) = timeout_at(look_at, &mut acquire).await {
                return permit.ok();
            }
            if look_at == give_up_at || self.queue_is_too_long() {
                return None;
            }
        }
    }

    async fn hold_refusal_back(&self, until: Instant) {
        let delay = {
            let mut state = self.state();
            state.refusing += 1;
            DELAY_PER_REFUSAL * state.refusing
        };
        let _refusing = scopeguard::guard(self, |slots| slots.state().refusing -= 1);

        sleep_until(until.min(Instant::now() + delay)).await;
    }

    /// Counts a request as waiting until the guard is dropped.
    fn join_queue(&self) -> impl Sized {
        let mut state = self.state();
        if state.waiting == 0 {
            state.queue_formed_at = Instant::now();
            state.most_waiting = 0;
        }

        state.waiting += 1;
        state.most_waiting = state.most_waiting.max(state.waiting);
        scopeguard::guard(self, |slots| slots.state().waiting -= 1)
    }

    fn queue_is_too_long(&self) -> bool {
        let state = self.state();
        let grace = if state.most_waiting > self.0.capacity {
            GRACE_IN_FLOOD
        } else {
            GRACE
        };

        let limit = self.limit_in(&state);
        let slots = if limit >= HEALTHY_SLOTS || state.queue_formed_at.elapsed() < grace {
            self.0.capacity
        } else {
            limit
        };
        state.waiting > SHORT_QUEUE.max(QUEUE_PER_SLOT * slots)
    }

    /// Learns from a write that took this long.
    pub fn note_write(&self, took: Duration) {
        let gain = (1.0 - took.div_duration_f64(TARGET)).max(-1.0);
        let most = self.0.capacity as f64;
        self.update(|state| state.earned = (state.earned + gain).clamp(0.0, most));
    }

    /// For a request that has a slot.
    pub fn step_aside(&self) -> Aside {
        self.update(|state| state.aside += 1);
        Aside(self.clone())
    }

    pub fn taken(&self) -> usize {
        let state = self.state();
        state
            .existing
            .saturating_sub(self.0.free.available_permits())
    }

    pub fn limit(&self) -> usize {
        self.update(|_| {});
        self.limit_in(&self.state())
    }

    fn limit_in(&self, state: &State) -> usize {
        (MIN_SLOTS + state.earned as usize + state.aside).min(self.0.capacity)
    }

    /// Lets the earned slots fade, makes the change, and opens or closes slots to match.
    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state();
        let now = Instant::now();
        let fades = (now - state.faded_at).div_duration_f64(FADE);
        state.earned *= (-fades).exp();
        state.faded_at = now;

        change(&mut state);

        let limit = self.limit_in(&state);
        if limit > state.existing {
            self.0.free.add_permits(limit - state.existing);
            state.existing = limit;
        } else if limit < state.existing {
            state.existing -= self.0.free.forget_permits(state.existing - limit);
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

        // After the limit has fallen, returning slots are retired until it is met.
        if state.existing > slots.limit_in(&state) {
            state.existing -= 1;
        } else {
            slots.0.free.add_permits(1);
        }
    }
}

impl Drop for Aside {
    fn drop(&mut self) {
        self.0.update(|state| state.aside -= 1);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, future::join_all};
    use tokio::time::sleep;

    use super::*;

    const CAPACITY: usize = 512;
    const LONGEST_WAIT: Duration = Duration::from_secs(2);

    fn take_all(slots: &Slots) -> Vec<Slot> {
        let take = || tokio::task::unconstrained(slots.take(LONGEST_WAIT)).now_or_never()?;
        std::iter::from_fn(take).collect()
    }

    /// Sends the writes at once to a server that makes one at a time, on a paused clock. Returns
    /// how long each success took.
    async fn burst(count: usize, each_write: Duration) -> Vec<Duration> {
        let slots = Slots::up_to(CAPACITY);
        let server = Arc::new(tokio::sync::Mutex::new(()));
        let arrival = Instant::now();

        let requests = (0..count).map(|_| {
            let slots = slots.clone();
            let server = Arc::clone(&server);
            tokio::spawn(async move {
                let _slot = slots.take(LONGEST_WAIT).await?;
                let began = Instant::now();
                let _turn = server.lock().await;
                sleep(each_write).await;
                slots.note_write(began.elapsed());
                Some(arrival.elapsed())
            })
        });
        let outcomes = join_all(requests).await;
        outcomes.into_iter().filter_map(Result::unwrap).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn quick_writes_open_slots_and_slow_writes_or_a_calm_close_them() {
        let slots = Slots::up_to(CAPACITY);
        assert_eq!(take_all(&slots).len(), MIN_SLOTS);

        for _ in 0..200 {
            slots.note_write(TARGET / 2);
        }
        let mut taken = take_all(&slots);
        assert_eq!(taken.len(), MIN_SLOTS + 100);

        for _ in 0..40 {
            slots.note_write(TARGET * 100);
        }
        taken.truncate(10);
        taken.extend(take_all(&slots));
        assert_eq!(slots.taken(), MIN_SLOTS + 60);

        drop(taken);
        sleep(FADE * 5).await;
        assert_eq!(take_all(&slots).len(), MIN_SLOTS);
    }

    #[tokio::test(start_paused = true)]
    async fn requests_that_step_aside_make_room_up_to_the_capacity() {
        let slots = Slots::up_to(MIN_SLOTS + 5);
        let _inside = take_all(&slots);

        let aside = Vec::from_iter((0..MIN_SLOTS).map(|_| slots.step_aside()));
        assert_eq!(take_all(&slots).len(), 5);

        drop(aside);
        assert!(take_all(&slots).is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn reads_pass_waiting_changes_up_to_the_capacity() {
        let slots = Slots::up_to(MIN_SLOTS + 1);
        let _inside = take_all(&slots);
        let mut change = pin!(slots.take(LONGEST_WAIT));
        assert!(change.as_mut().now_or_never().is_none());

        let read = slots.take_aside(LONGEST_WAIT).await;
        assert!(read.is_some());
        assert!(slots.take_aside(LONGEST_WAIT).await.is_none());

        drop(read);
        assert!(change.await.is_none());
        assert_eq!(slots.taken(), MIN_SLOTS);
    }

    #[tokio::test(start_paused = true)]
    async fn a_quick_server_absorbs_a_burst() {
        assert_eq!(burst(1500, Duration::from_millis(1)).await.len(), 1500);
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_server_absorbs_a_small_burst_and_sheds_most_of_a_flood() {
        let each_write = Duration::from_millis(10);
        assert_eq!(burst(200, each_write).await.len(), 200);

        let successes = burst(1000, each_write).await.len();
        assert!((MIN_SLOTS..400).contains(&successes), "{successes}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_leaves_a_queue_that_stands_still() {
        let slots = Slots::up_to(1);
        let inside = take_all(&slots);
        assert!(slots.take(LONGEST_WAIT).await.is_none());

        drop(inside);
        assert!(slots.take(LONGEST_WAIT).await.is_some());
    }
}
