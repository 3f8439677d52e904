//! The locks that are held.

use serde::Serialize;
use utoipa::ToSchema;

use crate::redis::{ActiveLock, ActiveLocks};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct HeldLock {
    /// The end of the key. Other programs may put a contract id there.
    #[schema(example = "507f1f77bcf86cd799439011")]
    escrow_id: String,
    #[schema(example = "escrow:release:507f1f77bcf86cd799439011")]
    key: String,
    /// -1 for a lock that never expires.
    #[schema(example = 9500)]
    ttl_ms: i64,
    /// The lock's token. This service's begin with `escrow-release-`.
    holder: String,
}

#[derive(Serialize, ToSchema)]
pub struct HeldLocks {
    locks: Vec<HeldLock>,
    /// Whether the scan stopped at its bound, so that there may be more.
    truncated: bool,
}

impl From<ActiveLock> for HeldLock {
    fn from(lock: ActiveLock) -> Self {
        Self {
            escrow_id: lock.escrow_id,
            key: lock.key,
            ttl_ms: lock.ttl_ms,
            holder: lock.holder,
        }
    }
}

impl From<ActiveLocks> for HeldLocks {
    fn from(ActiveLocks { locks, truncated }: ActiveLocks) -> Self {
        Self {
            locks: locks.into_iter().map(Into::into).collect(),
            truncated,
        }
    }
}
