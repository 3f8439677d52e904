//! One request, as the services see it.

use tokio::time::Instant;

use super::in_flight::Permit;
use crate::domain::Caller;

/// Who makes it, and by when it must be done.
pub struct Call {
    /// As the token has it; see [`Access::admit`].
    pub claimed: Caller,
    pub request_id: String,
    pub deadline: Instant,
    pub _permit: Permit,
}
