//! Something on chain that the books do not show as it should be, kept for a person to look at.

use serde::{Deserialize, Serialize};
use serde_with::{As, DisplayFromStr};
use strum::IntoStaticStr;

use super::chain_event::{ChainEvent, Deposit, Effect};
use crate::domain::value::{Amount, Asset, Id};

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

impl Discrepancy {
    pub fn in_contract(kind: DiscrepancyKind, contract_id: &str, detail: String) -> Self {
        Self {
            kind: <&str>::from(kind).to_owned(),
            detail,
            contract_id: Some(contract_id.to_owned()),
            ..Self::default()
        }
    }

    pub fn of(
        kind: DiscrepancyKind,
        event: &ChainEvent,
        escrow_id: Option<Id>,
        detail: String,
    ) -> Self {
        Self {
            escrow_id,
            on_chain_id: Some(event.on_chain_id.to_string()),
            transaction_hash: Some(event.hash.key().to_owned()),
            ..Self::in_contract(kind, &event.contract_id, detail)
        }
    }

    pub fn unrecorded(event: &ChainEvent) -> Self {
        let news = match &event.effect {
            Effect::Funded(Ok(deposit)) => {
                format!(
                    "{} funded it with {} {}",
                    deposit.payer, deposit.amount, deposit.asset
                )
            }
            Effect::Settled(Ok(payout)) => format!("It has paid {}", payout.shares),
            Effect::Funded(Err(why)) => format!("Its funding cannot be proved: {why}"),
            Effect::Settled(Err(why)) => format!("Its settlement cannot be proved: {why}"),
            Effect::Unknown(why) => format!("It has changed, and {why}"),
            Effect::Disputed => "It is disputed".to_owned(),
            Effect::HeldBack => "It is held back".to_owned(),
        };
        let detail = format!("No funded, readable escrow has this number on chain. {news}");
        Self::of(DiscrepancyKind::UnrecordedFunding, event, None, detail)
    }

    pub fn with_deposit(self, deposit: &Deposit) -> Self {
        Self {
            amount: Some(deposit.amount.clone()),
            asset: Some(deposit.asset.clone()),
            payer: Some(deposit.payer.clone()),
            ..self
        }
    }

    pub fn is(&self, kind: DiscrepancyKind) -> bool {
        self.kind == <&str>::from(kind)
    }
}
