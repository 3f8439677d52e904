//! Something on chain that the books do not show as it should be, kept for a person to look at.

use serde::{Deserialize, Serialize};
use serde_with::{As, DisplayFromStr};
use strum::IntoStaticStr;

use crate::domain::{Amount, Asset, ChainEvent, Deposit, Id, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum DiscrepancyKind {
    UnrecordedFunding,
    SettledAgainstRules,
    ContradictsRecord,
    HistoryGap,
    UnexplainedTransfer,
    UnreadableEvent,
    NetworkChanged,
    ContractShortfall,
    WrongPayee,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Discrepancy {
    /// A [`DiscrepancyKind`], or one that a later version stored.
    pub kind: String,
    pub detail: String,
    pub escrow_id: Option<Id>,
    pub contract_id: Option<String>,
    /// As text, because BSON has no unsigned 64-bit number.
    pub on_chain_id: Option<String>,
    pub transaction_hash: Option<String>,
    /// What was funded, or what is lacking.
    #[serde(default, with = "As::<Option<DisplayFromStr>>")]
    pub amount: Option<Amount>,
    pub asset: Option<Asset>,
    pub payer: Option<String>,
}

#[derive(Clone, Debug)]
pub struct RaisedDiscrepancy {
    pub id: Id,
    pub at: Timestamp,
    pub subject: Discrepancy,
    pub acknowledged: Option<Acknowledgement>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Acknowledgement {
    pub by: String,
    pub note: String,
    pub at: Timestamp,
}

impl Discrepancy {
    pub fn in_contract(kind: DiscrepancyKind, contract_id: &str, detail: String) -> Self {
        let (kind, contract_id) = (<&str>::from(kind).to_owned(), Some(contract_id.to_owned()));
        Self { kind, detail, contract_id, ..Self::default() }
    }

    pub fn of(kind: DiscrepancyKind, event: &ChainEvent, escrow_id: Option<Id>, detail: String) -> Self {
        Self {
            escrow_id,
            on_chain_id: Some(event.on_chain_id.to_string()),
            transaction_hash: Some(event.hash.key().to_owned()),
            ..Self::in_contract(kind, &event.contract_id, detail)
        }
    }

    pub fn with_deposit(self, deposit: &Deposit) -> Self {
        let Deposit { amount, asset, payer } = deposit.clone();
        Self { amount: Some(amount), asset: Some(asset), payer: Some(payer), ..self }
    }

    pub fn is(&self, kind: DiscrepancyKind) -> bool {
        self.kind == <&str>::from(kind)
    }
}
