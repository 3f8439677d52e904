//! The record of one attempt to move money or to force a lock.

use std::time::{SystemTime, UNIX_EPOCH};

use bson::oid::ObjectId;
use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr, VariantNames};
use utoipa::ToSchema;

use super::{Action, Caller, ErrorCode, Id, Timestamp};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AuditEntry {
    /// Sorts entries by time, and serves as the cursor.
    pub id: Id,
    pub at: Timestamp,
    pub action: AuditAction,
    pub outcome: Outcome,
    /// Why it was refused or failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<ErrorCode>,
    pub caller: Caller,
    pub request_id: String,
    /// Absent when the request named no escrow that could be found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub escrow_id: Option<Id>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transaction_hash: Option<String>,
    /// Whether the Stellar network confirmed the transaction.
    pub verified: bool,
    pub lock_wait_ms: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lock_event: Option<LockEvent>,
    /// The key that a forced unlock removed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lock_key: Option<String>,
    /// The holder that a forced unlock removed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holder: Option<String>,
}

impl AuditEntry {
    /// An entry for an attempt that has gone well so far.
    pub fn begin(action: AuditAction, caller: Caller, request_id: String) -> Self {
        let (id, at) = stamp();
        Self {
            id,
            at,
            action,
            outcome: Outcome::Success,
            code: None,
            caller,
            request_id,
            escrow_id: None,
            transaction_hash: None,
            verified: false,
            lock_wait_ms: 0,
            lock_event: None,
            lock_key: None,
            holder: None,
        }
    }

    /// Dates the entry now, so that entries sort by when they were decided, not by arrival.
    pub fn restamp(&mut self) {
        (self.id, self.at) = stamp();
    }

    pub fn fail(&mut self, code: ErrorCode) {
        self.outcome = if code.is_fault() { Outcome::Failed } else { Outcome::Refused };
        self.code = Some(code);
    }
}

/// Microseconds, then random bits. An ordinary ObjectId sorts only to the second across instances.
fn stamp() -> (Id, Timestamp) {
    let now = SystemTime::now();
    let micros = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
    let [_, _, _, _, bytes @ ..] = (micros << 32 | u128::from(fastrand::u32(..))).to_be_bytes();
    (Id(ObjectId::from_bytes(bytes)), Timestamp(now.into()))
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum AuditAction {
    Fund,
    Release,
    Refund,
    ForceUnlock,
}

impl From<Action> for AuditAction {
    fn from(action: Action) -> Self {
        match action {
            Action::Fund => Self::Fund,
            Action::Release => Self::Release,
            Action::Refund => Self::Refund,
        }
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Serialize, Deserialize, EnumString, IntoStaticStr, VariantNames, ToSchema,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Outcome {
    Success,
    Replayed,
    Refused,
    Failed,
}

/// What happened at the lock, when it was not simply free.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum LockEvent {
    Waited,
    Failed,
    Forced,
}

/// One page of the audit trail, newest first.
#[derive(Clone, Debug)]
pub struct AuditFilter {
    pub escrow_id: Option<Id>,
    pub outcome: Option<Outcome>,
    pub lock_events_only: bool,
    pub before: Option<Id>,
    pub limit: u16,
}
