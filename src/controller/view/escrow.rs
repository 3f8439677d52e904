//! An escrow.

use serde::Serialize;
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use super::correction::Correction;
use crate::domain::{self, Amount, Id, Timestamp};

#[skip_serializing_none]
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Escrow {
    #[serde(rename = "_id")]
    id: Id,
    delivery: Option<Id>,
    #[schema(example = "CABC123")]
    contract_id: Option<String>,
    /// What the backend had stored as `contractId`, if proof has replaced that.
    former_contract_id: Option<String>,
    /// The escrow's number inside its contract.
    on_chain_id: Option<u64>,
    amount: Amount,
    #[schema(example = "XLM")]
    asset: Option<String>,
    asset_issuer: Option<String>,
    funded_by: Option<String>,
    payee_address: Option<String>,
    /// `pending`, `locked`, `released`, `refunded`, `disputed`, `expired`, `resolved`, or whatever else is stored.
    #[schema(example = "released")]
    lock_status: String,
    locked_at: Option<Timestamp>,
    expires_at: Option<Timestamp>,
    released_at: Option<Timestamp>,
    refunded_at: Option<Timestamp>,
    resolved_at: Option<Timestamp>,
    /// The `reason` of a resolution.
    resolution_notes: Option<String>,
    settlement: Option<Settlement>,
    transactions: Vec<Transaction>,
    /// Oldest first. Absent if there are none.
    corrections: Option<Vec<Correction>>,
    created_at: Option<Timestamp>,
    updated_at: Option<Timestamp>,
    /// `amount` as text, of which JavaScript loses no digit.
    amount_text: String,
}

impl From<domain::Escrow> for Escrow {
    fn from(escrow: domain::Escrow) -> Self {
        let transactions = escrow.transactions.into_iter().map(Transaction::from);
        let corrections = if escrow.corrections.is_empty() {
            None
        } else {
            let views = escrow.corrections.into_iter().map(Correction::from);
            Some(views.collect())
        };

        Self {
            id: escrow.id,
            delivery: escrow.delivery,
            contract_id: escrow.contract_id,
            former_contract_id: escrow.former_contract_id,
            on_chain_id: escrow.on_chain_id,
            amount_text: escrow.amount.to_string(),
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
            transactions: transactions.collect(),
            corrections,
            created_at: escrow.created_at,
            updated_at: escrow.updated_at,
        }
    }
}

/// Who got how much. The amounts add up to the escrow's.
#[skip_serializing_none]
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Settlement {
    payer_amount: Amount,
    payee_amount: Amount,
    /// Known only under full proof.
    fee_amount: Option<Amount>,
    /// The same as text, of which JavaScript loses no digit.
    payer_amount_text: String,
    payee_amount_text: String,
    fee_amount_text: Option<String>,
}

impl From<domain::Settlement> for Settlement {
    fn from(settlement: domain::Settlement) -> Self {
        Self {
            payer_amount_text: settlement.payer_amount.to_string(),
            payee_amount_text: settlement.payee_amount.to_string(),
            fee_amount_text: settlement.fee_amount.as_ref().map(Amount::to_string),
            payer_amount: settlement.payer_amount,
            payee_amount: settlement.payee_amount,
            fee_amount: settlement.fee_amount,
        }
    }
}

#[skip_serializing_none]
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
    ledger: Option<u64>,
    recorded_at: Option<Timestamp>,
}

impl From<domain::Transaction> for Transaction {
    fn from(transaction: domain::Transaction) -> Self {
        Self {
            hash: transaction.hash,
            kind: transaction.kind,
            ledger: transaction.ledger,
            recorded_at: transaction.recorded_at,
        }
    }
}
