//! An audit entry.

use serde::Serialize;
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use crate::domain::{self, Amount, Caller, Id, LockEvent, Outcome, Timestamp};

#[skip_serializing_none]
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AuditEntry {
    /// Sorts entries by time, and serves as the cursor.
    id: Id,
    at: Timestamp,
    /// An operation such as `fund` or `release`, or `force_unlock`. Later versions may add others.
    #[schema(example = "release")]
    action: String,
    outcome: Outcome,
    /// The error's code, if it was refused or failed.
    code: Option<String>,
    caller: Caller,
    request_id: String,
    /// Absent when the request named no escrow that could be found.
    escrow_id: Option<Id>,
    /// The one that a refused or failed request named.
    contract_id: Option<String>,
    transaction_hash: Option<String>,
    /// The escrow's, after a change. Entries of versions before 0.3 lack it.
    amount: Option<Amount>,
    /// The same as text, of which JavaScript loses no digit.
    amount_text: Option<String>,
    asset: Option<String>,
    asset_issuer: Option<String>,
    /// Whether the Stellar network confirmed the transaction.
    verified: bool,
    lock_wait_ms: u32,
    lock_event: Option<LockEvent>,
    /// The key that a forced unlock removed.
    lock_key: Option<String>,
    /// The holder that a forced unlock removed.
    holder: Option<String>,
    /// What the caller was told of a refusal, or what an operator noted.
    detail: Option<String>,
    /// On a summary: how many attempts with this caller, action and code it stands for.
    count: Option<u32>,
}

impl From<domain::AuditEntry> for AuditEntry {
    fn from(entry: domain::AuditEntry) -> Self {
        Self {
            amount_text: entry.amount.as_ref().map(Amount::to_string),
            id: entry.id,
            at: entry.at,
            action: entry.action,
            outcome: entry.outcome,
            code: entry.code,
            caller: entry.caller,
            request_id: entry.request_id,
            escrow_id: entry.escrow_id,
            contract_id: entry.contract_id,
            transaction_hash: entry.transaction_hash,
            amount: entry.amount,
            asset: entry.asset,
            asset_issuer: entry.asset_issuer,
            verified: entry.verified,
            lock_wait_ms: entry.lock_wait_ms,
            lock_event: entry.lock_event,
            lock_key: entry.lock_key,
            holder: entry.holder,
            detail: entry.detail,
            count: entry.count,
        }
    }
}
