//! An escrow, in the one shape that callers see whichever layout it is stored in.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};
use utoipa::ToSchema;

use super::{Action, Amount, Id, Timestamp, TxHash};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Escrow {
    #[serde(rename = "_id")]
    pub id: Id,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivery: Option<Id>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(example = "CABC123")]
    pub contract_id: Option<String>,
    /// The escrow's number inside its contract.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_chain_id: Option<u64>,
    pub amount: Amount,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(example = "XLM")]
    pub asset: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub asset_issuer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payee_address: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub funded_by: Option<String>,
    /// `pending`, `locked`, `released`, `refunded`, `disputed`, `expired`, `resolved`, or whatever else is stored.
    #[serde(rename = "lockStatus")]
    #[schema(value_type = String, example = "released")]
    pub state: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub locked_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub released_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refunded_at: Option<Timestamp>,
    pub transactions: Vec<Transaction>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub updated_at: Option<Timestamp>,
}

impl Escrow {
    /// Whether `hash` is what funded, released or refunded this escrow.
    pub fn records(&self, action: Action, hash: &TxHash) -> bool {
        self.transactions.iter().any(|entry| entry.is(action) && hash.same_as(&entry.hash))
    }

    /// A settled escrow never changes again.
    pub fn is_settled(&self) -> bool {
        self.state.is_settled()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumString)]
#[serde(from = "String", into = "String")]
#[strum(serialize_all = "lowercase")]
pub enum State {
    Pending,
    Locked,
    Released,
    Refunded,
    Disputed,
    Expired,
    /// `resolved`, or anything that the main backend adds. No operation starts from it.
    #[strum(default)]
    Other(String),
}

impl State {
    pub fn is_settled(&self) -> bool {
        matches!(self, Self::Released | Self::Refunded)
    }
}

impl From<String> for State {
    fn from(text: String) -> Self {
        text.parse().unwrap_or(Self::Other(text))
    }
}

impl From<State> for String {
    fn from(state: State) -> Self {
        state.to_string()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Transaction {
    #[schema(example = "0xabc123")]
    pub hash: String,
    /// `fund`, `release` or `refund`.
    #[serde(rename = "type")]
    #[schema(example = "release")]
    pub kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(example = 12345)]
    pub ledger: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recorded_at: Option<Timestamp>,
}

impl Transaction {
    pub fn is(&self, action: Action) -> bool {
        self.kind == action.name()
    }
}
