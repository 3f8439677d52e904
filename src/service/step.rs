//! The time that background work gives each of its calls to MongoDB.

use std::time::Duration;

use tokio::time::Instant;

const STEP_TIMEOUT: Duration = Duration::from_secs(8);

pub fn step_deadline() -> Instant {
    Instant::now() + STEP_TIMEOUT
}
