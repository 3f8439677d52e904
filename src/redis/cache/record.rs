//! An escrow as it is cached. An entry in any other shape is a miss.

use serde::{Deserialize, Serialize};
use serde_with::{As, DisplayFromStr};

use crate::domain::{
    Amount, Correction, Escrow, Id, People, PreparedCall, Settlement, State, Timestamp, Transaction,
};

#[derive(Serialize, Deserialize)]
pub struct Record(#[serde(with = "Fields")] pub Escrow);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Escrow", rename_all = "camelCase", deny_unknown_fields)]
struct Fields {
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
    former_contract_id: Option<String>,
    // No reply shows these.
    #[serde(skip)]
    prepared_calls: Vec<PreparedCall>,
    #[serde(skip)]
    resolved_delivery_status: Option<String>,
    #[serde(skip)]
    funded_for: People,
    #[serde(skip)]
    settled_for: People,
    #[serde(skip)]
    has_unreadable_time: bool,
    #[serde(rename = "lockStatus", with = "As::<DisplayFromStr>")]
    state: State,
    locked_at: Option<Timestamp>,
    expires_at: Option<Timestamp>,
    expired_at: Option<Timestamp>,
    released_at: Option<Timestamp>,
    refunded_at: Option<Timestamp>,
    resolved_at: Option<Timestamp>,
    resolved_by: Option<String>,
    resolution_notes: Option<String>,
    settlement: Option<Settlement>,
    transactions: Vec<Transaction>,
    /// A corrected escrow is never cached.
    #[serde(skip)]
    corrections: Vec<Correction>,
    created_at: Option<Timestamp>,
    updated_at: Option<Timestamp>,
}
