//! Two limits on the wait for a request: a long one while the connection is idle, and a short one
//! once headers have begun to arrive. Hyper has a single time-out for both, which runs on this
//! timer.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    task::{Context, Poll},
    time::{Duration, Instant},
};

use hyper::rt::{Sleep, Timer};

const HEADER_TIMEOUT: Duration = Duration::from_secs(10);

/// Each connection has its own timer.
#[derive(Clone, Default)]
pub struct HeaderTimer {
    bytes_read: Arc<AtomicUsize>,
}

impl HeaderTimer {
    pub fn note_read(&self, bytes: &[u8]) {
        self.bytes_read.fetch_add(bytes.len(), Ordering::Relaxed);
    }

    fn bytes_read(&self) -> usize {
        self.bytes_read.load(Ordering::Relaxed)
    }
}

impl Timer for HeaderTimer {
    fn sleep(&self, duration: Duration) -> Pin<Box<dyn Sleep>> {
        self.sleep_until(Instant::now() + duration)
    }

    fn sleep_until(&self, deadline: Instant) -> Pin<Box<dyn Sleep>> {
        let sleep = Box::pin(tokio::time::sleep_until(deadline.into()));
        Box::pin(Wait {
            timer: self.clone(),
            idle_at: Some(self.bytes_read()),
            sleep,
        })
    }
}

/// Hyper polls it after each read that leaves the headers unfinished.
struct Wait {
    timer: HeaderTimer,
    /// The count of bytes read, for as long as nothing more has arrived.
    idle_at: Option<usize>,
    sleep: Pin<Box<tokio::time::Sleep>>,
}

impl Future for Wait {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        if let Some(idle_at) = self.idle_at
            && idle_at != self.timer.bytes_read()
        {
            // Headers have begun to arrive, so the short limit takes over.
            let deadline = tokio::time::Instant::now() + HEADER_TIMEOUT;
            self.idle_at = None;
            self.sleep.as_mut().reset(deadline);
        }

        self.sleep.as_mut().poll(context)
    }
}

impl Sleep for Wait {}
