//! One request, as the services see it.

use std::time::Duration;

use tokio::time::Instant;
use tracing::Instrument;

use super::{admission::Permit, auth::Identity, error::Error};
use crate::domain::{AuditEntry, Caller, Stamp};

/// Who makes it, and by when it must be done.
pub struct Call {
    /// As the token has it; see [`Access::admit`].
    pub claimed: Identity,
    pub request_id: String,
    pub deadline: Instant,
    /// A kept request that the follower completes has none.
    pub _permit: Option<Permit>,
}

impl Call {
    /// Its success, with nothing known yet but who asked.
    pub fn entry(&self, action: &str, caller: Caller) -> AuditEntry {
        AuditEntry::new(action, caller, self.request_id.clone(), Stamp::now())
    }
}

/// Gives the work a task of its own, because Axum drops a handler when its client hangs up.
pub fn detached<T: Send + 'static>(
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> impl Future<Output = Result<T, Error>> {
    // Boxed at once, since spawning would copy its several kilobytes again and again.
    let task = tokio::spawn(Box::pin(work).in_current_span());
    async {
        task.await
            .unwrap_or_else(|panic| Err(Error::OutcomeUnknown(panic.to_string())))
    }
}

const STEP_TIMEOUT: Duration = Duration::from_secs(8);

pub fn step_deadline() -> Instant {
    Instant::now() + STEP_TIMEOUT
}
