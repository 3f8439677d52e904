//! An escrow as it is cached. Other versions of this service read the same keys, so fields may
//! only be added, and only as optional ones.

use serde::{Deserialize, Serialize};

use crate::domain::{Amount, Escrow, Id, Settlement, Timestamp, Transaction};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    #[serde(rename = "_id")]
    id: Id,
    delivery: Option<Id>,
    contract_id: Option<String>,
    on_chain_id: Option<u64>,
    amount: Amount,
    asset: Option<String>,
    asset_issuer: Option<String>,
    funded_by: Option<String>,
    payee_address: Option<String>,
    lock_status: String,
    locked_at: Option<Timestamp>,
    expires_at: Option<Timestamp>,
    released_at: Option<Timestamp>,
    refunded_at: Option<Timestamp>,
    resolved_at: Option<Timestamp>,
    resolved_by: Option<String>,
    resolution_notes: Option<String>,
    settlement: Option<Settlement>,
    transactions: Vec<TransactionRecord>,
    created_at: Option<Timestamp>,
    updated_at: Option<Timestamp>,
}

#[derive(Serialize, Deserialize)]
struct TransactionRecord(#[serde(with = "TransactionFields")] Transaction);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Transaction", rename_all = "camelCase")]
struct TransactionFields {
    hash: String,
    #[serde(rename = "type")]
    kind: String,
    ledger: Option<u64>,
    recorded_at: Option<Timestamp>,
}

impl From<Escrow> for Record {
    fn from(escrow: Escrow) -> Self {
        Self {
            lock_status: escrow.state.to_string(),
            transactions: escrow.transactions.into_iter().map(TransactionRecord).collect(),
            id: escrow.id,
            resolved_at: escrow.resolved_at,
            resolved_by: escrow.resolved_by,
            resolution_notes: escrow.resolution_notes,
            settlement: escrow.settlement,
            delivery: escrow.delivery,
            contract_id: escrow.contract_id,
            on_chain_id: escrow.on_chain_id,
            amount: escrow.amount,
            asset: escrow.asset,
            asset_issuer: escrow.asset_issuer,
            funded_by: escrow.funded_by,
            payee_address: escrow.payee_address,
            locked_at: escrow.locked_at,
            expires_at: escrow.expires_at,
            released_at: escrow.released_at,
            refunded_at: escrow.refunded_at,
            created_at: escrow.created_at,
            updated_at: escrow.updated_at,
        }
    }
}

impl From<Record> for Escrow {
    fn from(record: Record) -> Self {
        Self {
            state: record.lock_status.into(),
            transactions: record.transactions.into_iter().map(|entry| entry.0).collect(),
            id: record.id,
            resolved_at: record.resolved_at,
            resolved_by: record.resolved_by,
            resolution_notes: record.resolution_notes,
            settlement: record.settlement,
            delivery: record.delivery,
            contract_id: record.contract_id,
            on_chain_id: record.on_chain_id,
            amount: record.amount,
            asset: record.asset,
            asset_issuer: record.asset_issuer,
            funded_by: record.funded_by,
            payee_address: record.payee_address,
            locked_at: record.locked_at,
            expires_at: record.expires_at,
            released_at: record.released_at,
            refunded_at: record.refunded_at,
            created_at: record.created_at,
            updated_at: record.updated_at,
        }
    }
}
