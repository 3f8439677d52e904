//! One request, as the services see it.

use std::time::Duration;

use tokio::time::Instant;
use tracing::Instrument;

use super::{admission::Permit, auth::Identity, error::Error};
use crate::{
    domain::{AuditEntry, Caller, Stamp},
    store::driver::{StoreError, patiently},
};

const STEP_TIMEOUT: Duration = Duration::from_secs(8);

/// Who makes a request, and by when it must be done.
pub struct Call {
    /// What the token says. [`super::Access::admit`] checks it against `users`.
    pub claimed: Identity,
    pub request_id: String,
    pub deadline: Instant,
    /// None for a stored request that the follower completes later.
    pub _permit: Option<Permit>,
}

impl Call {
    /// A new audit entry for this request. It says `success` until it is marked otherwise.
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

/// The deadline for one step of work that no request's deadline bounds.
pub fn step_deadline() -> Instant {
    Instant::now() + STEP_TIMEOUT
}

/// One step of long work, which is repeated while MongoDB is unavailable. It is given its deadline.
pub async fn patient_step<T, Step: Future<Output = Result<T, StoreError>>>(
    step: impl Fn(Instant) -> Step,
) -> Result<T, StoreError> {
    patiently(|| step(step_deadline())).await
}
