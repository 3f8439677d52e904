//! Something on chain that the books do not show as it should be, kept for a person to look at.

use serde::{Deserialize, Serialize};
use serde_with::{As, DisplayFromStr};
use strum::IntoStaticStr;

use super::chain_event::{ChainEvent, Effect};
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
    ContractSurplus,
    WrongPayee,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum DiscrepancyStatus {
    Open,
    /// A person has closed it, and its cause may still hold.
    Acknowledged,
    /// Its cause has gone.
    Resolved,
}

impl DiscrepancyStatus {
    pub fn name(self) -> &'static str {
        self.into()
    }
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
    /// What was found, in values and not in words. It tells this finding from another of its kind about the same number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub occasion: Option<String>,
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

    /// For all that is known of an escrow on chain that the books lack. None if that is nothing.
    pub fn unrecorded(events: &[ChainEvent]) -> Option<Self> {
        let event = events.iter().max_by_key(|event| event.ledger)?;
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
        let mut unrecorded = Self::of(DiscrepancyKind::UnrecordedFunding, event, None, detail);
        unrecorded.occasion = Some(event.ledger.to_string());

        // Staff need the funding's own terms and hash to record it.
        for funding in events {
            if let Effect::Funded(Ok(deposit)) = &funding.effect {
                unrecorded.transaction_hash = Some(funding.hash.key().to_owned());
                unrecorded.amount = Some(deposit.amount.clone());
                unrecorded.asset = Some(deposit.asset.clone());
                unrecorded.payer = Some(deposit.payer.clone());
            }
        }
        Some(unrecorded)
    }

    pub fn name_on_chain(&self) -> Option<(&str, u64)> {
        Some((
            self.contract_id.as_ref()?,
            self.on_chain_id.as_ref()?.parse().ok()?,
        ))
    }

    /// Whether its cause can go away. The others tell of something that has happened.
    pub fn can_resolve(&self) -> bool {
        let is_paid_wrongly =
            self.is(DiscrepancyKind::WrongPayee) && self.transaction_hash.is_some();
        !(is_paid_wrongly
            || self.is(DiscrepancyKind::SettledAgainstRules)
            || self.is(DiscrepancyKind::HistoryGap))
    }

    pub fn is(&self, kind: DiscrepancyKind) -> bool {
        self.kind == <&str>::from(kind)
    }
}
