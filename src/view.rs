//! The API's types. They are public promises, so they are kept apart from what is stored or cached.

use serde::Serialize;
use utoipa::ToSchema;

use crate::domain::{self, Amount, Caller, Id, LockEvent, Outcome, Timestamp};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Escrow {
    #[serde(rename = "_id")]
    id: Id,
    #[serde(skip_serializing_if = "Option::is_none")]
    delivery: Option<Id>,
    #[schema(example = "CABC123")]
    #[serde(skip_serializing_if = "Option::is_none")]
    contract_id: Option<String>,
    /// The escrow's number inside its contract.
    #[serde(skip_serializing_if = "Option::is_none")]
    on_chain_id: Option<u64>,
    amount: Amount,
    #[schema(example = "XLM")]
    #[serde(skip_serializing_if = "Option::is_none")]
    asset: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    asset_issuer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    funded_by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    payee_address: Option<String>,
    /// `pending`, `locked`, `released`, `refunded`, `disputed`, `expired`, `resolved`, or whatever else is stored.
    #[schema(example = "released")]
    lock_status: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    locked_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    released_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    refunded_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    resolved_at: Option<Timestamp>,
    /// The `reason` of a resolution.
    #[serde(skip_serializing_if = "Option::is_none")]
    resolution_notes: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    settlement: Option<Settlement>,
    transactions: Vec<Transaction>,
    #[serde(skip_serializing_if = "Option::is_none")]
    created_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    updated_at: Option<Timestamp>,
}

impl From<domain::Escrow> for Escrow {
    fn from(escrow: domain::Escrow) -> Self {
        Self {
            id: escrow.id,
            delivery: escrow.delivery,
            contract_id: escrow.contract_id,
            on_chain_id: escrow.on_chain_id,
            amount: escrow.amount,
            asset: escrow.asset,
            asset_issuer: escrow.asset_issuer,
            funded_by: escrow.funded_by,
            payee_address: escrow.payee_address,
            lock_status: escrow.state.to_string(),
            locked_at: escrow.locked_at,
            expires_at: escrow.expires_at,
            released_at: escrow.released_at,
            refunded_at: escrow.refunded_at,
            resolved_at: escrow.resolved_at,
            resolution_notes: escrow.resolution_notes,
            settlement: escrow.settlement.map(Settlement::from),
            transactions: escrow.transactions.into_iter().map(Transaction::from).collect(),
            created_at: escrow.created_at,
            updated_at: escrow.updated_at,
        }
    }
}

/// Who got how much. The amounts add up to the escrow's.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Settlement {
    payer_amount: Amount,
    payee_amount: Amount,
    /// Known only under full proof.
    #[serde(skip_serializing_if = "Option::is_none")]
    fee_amount: Option<Amount>,
}

impl From<domain::Settlement> for Settlement {
    fn from(domain::Settlement { payer_amount, payee_amount, fee_amount }: domain::Settlement) -> Self {
        Self { payer_amount, payee_amount, fee_amount }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Transaction {
    #[schema(example = "0xabc123")]
    hash: String,
    /// `fund`, `release` or `refund`.
    #[serde(rename = "type")]
    #[schema(example = "release")]
    kind: String,
    #[schema(example = 12345)]
    #[serde(skip_serializing_if = "Option::is_none")]
    ledger: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    recorded_at: Option<Timestamp>,
}

impl From<domain::Transaction> for Transaction {
    fn from(domain::Transaction { hash, kind, ledger, recorded_at }: domain::Transaction) -> Self {
        Self { hash, kind, ledger, recorded_at }
    }
}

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
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<String>,
    caller: Caller,
    request_id: String,
    /// Absent when the request named no escrow that could be found.
    #[serde(skip_serializing_if = "Option::is_none")]
    escrow_id: Option<Id>,
    #[serde(skip_serializing_if = "Option::is_none")]
    transaction_hash: Option<String>,
    /// Whether the Stellar network confirmed the transaction.
    verified: bool,
    lock_wait_ms: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    lock_event: Option<LockEvent>,
    /// The key that a forced unlock removed.
    #[serde(skip_serializing_if = "Option::is_none")]
    lock_key: Option<String>,
    /// The holder that a forced unlock removed.
    #[serde(skip_serializing_if = "Option::is_none")]
    holder: Option<String>,
    /// What the caller was told of a refusal, or what an operator noted.
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<String>,
    /// On a summary: how many attempts with this caller, action and code it stands for.
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<u32>,
}

impl From<domain::AuditEntry> for AuditEntry {
    fn from(entry: domain::AuditEntry) -> Self {
        Self {
            id: entry.id,
            at: entry.at,
            action: entry.action,
            outcome: entry.outcome,
            code: entry.code,
            caller: entry.caller,
            request_id: entry.request_id,
            escrow_id: entry.escrow_id,
            transaction_hash: entry.transaction_hash,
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

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Discrepancy {
    id: Id,
    /// `unrecorded_funding`, `settled_against_rules`, `contradicts_record`, `history_gap`,
    /// `unexplained_transfer` or `unreadable_event`.
    #[schema(example = "settled_against_rules")]
    kind: String,
    detail: String,
    at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    escrow_id: Option<Id>,
    #[serde(skip_serializing_if = "Option::is_none")]
    contract_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    on_chain_id: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    transaction_hash: Option<String>,
}

impl Discrepancy {
    pub fn new(id: Id, at: Timestamp, discrepancy: domain::Discrepancy) -> Self {
        let domain::Discrepancy { kind, detail, escrow_id, contract_id, on_chain_id, transaction_hash } =
            discrepancy;
        let on_chain_id = on_chain_id.and_then(|id| id.parse().ok());
        Self { id, kind, detail, at, escrow_id, contract_id, on_chain_id, transaction_hash }
    }
}

/// In the feed, and as a webhook's body.
#[derive(Serialize, ToSchema)]
pub struct Event {
    /// Also the id of the change's audit entry, and a webhook's `webhook-id`.
    id: Id,
    /// `escrow.funded`, `escrow.released`, `escrow.refunded`, `escrow.resolved` or `escrow.disputed`.
    #[serde(rename = "type")]
    #[schema(example = "escrow.released")]
    kind: &'static str,
    timestamp: Timestamp,
    data: EventData,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct EventData {
    /// Just after the change.
    escrow: Escrow,
    #[schema(example = "completed")]
    #[serde(skip_serializing_if = "Option::is_none")]
    delivery_status: Option<String>,
}

impl Event {
    pub fn of(plan: &domain::Plan) -> Option<Self> {
        let domain::Event { kind, delivery_status } = plan.event.clone()?;
        let data = EventData { escrow: plan.escrow.clone().into(), delivery_status };
        Some(Self { id: plan.audit.id, kind, timestamp: plan.audit.at, data })
    }
}
