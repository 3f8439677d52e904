//! How a command fared at its lock.

use serde::{Deserialize, Serialize};
use strum::VariantNames;

#[derive(Clone, Copy, Debug, Default)]
pub struct LockWait {
    pub millis: u32,
    pub event: Option<LockEvent>,
}

/// What happened at the lock, when it was not simply free.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, VariantNames)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum LockEvent {
    Waited,
    Failed,
    Forced,
}
