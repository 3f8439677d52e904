//! One request, as the services see it.

use tokio::time::Instant;

use super::{Identity, in_flight::Permit};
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
