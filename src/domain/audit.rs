//! The record of one attempt to move money or to force a lock.

use std::time::{SystemTime, UNIX_EPOCH};

use bson::oid::ObjectId;
use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr, VariantNames};

use super::{
    caller::{Caller, Role},
    command::{Command, Operation},
    error_code::ErrorCode,
    escrow::{Escrow, Period},
    value::{Amount, Id, Timestamp, TxHash},
};

/// An audited action that is not an operation on an escrow.
pub const FORCE_UNLOCK: &str = "force_unlock";

/// `action` and `code` are text, because a newer version may have stored ones that this one lacks.
#[derive(Clone, Debug, PartialEq)]
pub struct AuditEntry {
    /// Sorts entries by time, and serves as the cursor.
    pub id: Id,
    pub at: Timestamp,
    pub action: String,
    pub outcome: Outcome,
    pub code: Option<String>,
    pub caller: Caller,
    pub request_id: String,
    pub escrow_id: Option<Id>,
    /// As the request gave it, if the attempt failed.
    pub contract_id: Option<String>,
    pub transaction_hash: Option<String>,
    /// The escrow's amount after a change.
    pub amount: Option<Amount>,
    pub asset: Option<String>,
    pub asset_issuer: Option<String>,
    pub verified: bool,
    pub lock_wait_ms: u32,
    pub lock_event: Option<LockEvent>,
    pub lock_key: Option<String>,
    pub holder: Option<String>,
    /// What the caller was told of a refusal, or what an operator noted.
    pub detail: Option<String>,
    /// How many similar attempts it stands for, if it is a summary.
    pub count: Option<u32>,
}

impl AuditEntry {
    /// A success, with nothing known yet but who asked.
    pub fn new(action: &str, caller: Caller, request_id: String, Stamp { id, at }: Stamp) -> Self {
        Self {
            id,
            at,
            action: action.to_owned(),
            outcome: Outcome::Success,
            code: None,
            caller,
            request_id,
            escrow_id: None,
            contract_id: None,
            transaction_hash: None,
            amount: None,
            asset: None,
            asset_issuer: None,
            verified: false,
            lock_wait_ms: 0,
            lock_event: None,
            lock_key: None,
            holder: None,
            detail: None,
            count: None,
        }
    }

    /// The entry for something that was done on the command line.
    pub fn by_operator(action: &str, detail: String) -> Self {
        let caller = Caller {
            user_id: "cli".to_owned(),
            role: Role::Admin,
        };
        let stamp = Stamp::now();

        Self {
            detail: Some(detail),
            ..Self::new(action, caller, stamp.id.to_string(), stamp)
        }
    }

    /// The entry for a command that succeeded.
    pub fn of(command: &Command, stamp: Stamp) -> Self {
        let action = command.action().name();
        let caller = command.actor.as_caller();
        let evidence = command.evidence.as_ref();
        let detail = match &command.operation {
            Operation::Custom(planner) => planner.reason().map(str::to_owned),
            _ => None,
        };

        Self {
            escrow_id: Some(command.escrow_id),
            transaction_hash: evidence.map(|evidence| evidence.hash.as_sent().to_owned()),
            verified: command.proof().is_some(),
            lock_wait_ms: command.lock_wait.millis,
            lock_event: command.lock_wait.event,
            detail,
            ..Self::new(action, caller, command.request_id.clone(), stamp)
        }
    }

    /// Adds the amount and the asset, so that the trail tells what moved even if the escrow is
    /// lost.
    pub fn with_amount_of(self, escrow: &Escrow) -> Self {
        Self {
            amount: Some(escrow.amount.clone()),
            asset: escrow.asset.clone(),
            asset_issuer: escrow.asset_issuer.clone(),
            ..self
        }
    }

    pub fn has_code(&self, code: ErrorCode) -> bool {
        self.code.as_deref() == Some(code.name())
    }

    pub fn failed(self, code: ErrorCode) -> Self {
        let outcome = if code.is_server_error() {
            Outcome::Failed
        } else {
            Outcome::Refused
        };
        Self {
            outcome,
            code: Some(code.name().to_owned()),
            ..self
        }
    }
}

/// The time of a decision, and a unique id that sorts by it.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    pub id: Id,
    pub at: Timestamp,
}

impl Stamp {
    /// The id is microseconds, then random bits. An ordinary ObjectId sorts only to the second
    /// across instances.
    pub fn now() -> Self {
        let now = SystemTime::now();
        let since_epoch = now.duration_since(UNIX_EPOCH).unwrap_or_default();

        Self {
            id: Self::id(since_epoch.as_micros(), fastrand::u32(..)),
            at: Timestamp(now.into()),
        }
    }

    /// For an entry about an earlier time. `tie_breaker` keeps those of one millisecond apart.
    pub fn at(time: Timestamp, tie_breaker: u32) -> Self {
        let millis = u128::try_from(time.0.timestamp_millis()).unwrap_or(0);
        Self {
            id: Self::id(millis * 1000, tie_breaker),
            at: time,
        }
    }

    /// The lowest id that an entry of this time can have.
    pub fn first_id_at(time: Timestamp) -> Id {
        Self::at(time, 0).id
    }

    fn id(micros: u128, random: u32) -> Id {
        let [_, _, _, _, bytes @ ..] = (micros << 32 | u128::from(random)).to_be_bytes();
        Id(ObjectId::from_bytes(bytes))
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Serialize, Deserialize, EnumString, IntoStaticStr, VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Outcome {
    Success,
    Replayed,
    Refused,
    Failed,
}

/// Everything under which attempts on one escrow are on record.
#[derive(Clone, Debug)]
pub struct EscrowNames {
    /// Its own id, and the one that follows from its delivery's.
    pub ids: Vec<Id>,
    /// For attempts that were refused before the escrow was found.
    pub contracts: Vec<String>,
}

/// One page of the audit trail, newest first.
#[derive(Clone, Debug)]
pub struct AuditFilter {
    pub escrow: Option<EscrowNames>,
    pub outcome: Option<Outcome>,
    pub hash: Option<TxHash>,
    pub contract_id: Option<String>,
    pub user_id: Option<String>,
    pub request_id: Option<String>,
    pub period: Period,
    pub lock_events_only: bool,
    pub before: Option<Id>,
    pub limit: u16,
}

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
