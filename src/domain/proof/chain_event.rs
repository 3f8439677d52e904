//! What a listed contract did to one of its escrows.

use serde::{Deserialize, Serialize};

use crate::domain::{
    command::Refusal,
    escrow::{Escrow, Settlement, State},
    value::{Amount, Asset, Timestamp, TxHash},
};

/// Kept as JSON while it waits for its escrow to be recorded.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ChainEvent {
    pub contract_id: String,
    pub on_chain_id: u64,
    pub hash: TxHash,
    /// A fee bump has two hashes. `hash` is the one that was looked up, and this is the other.
    #[serde(rename = "innerHash")]
    pub other_hash: Option<TxHash>,
    pub ledger: u32,
    pub closed_at: Timestamp,
    pub effect: Effect,
}

/// An error says why the token's transfers do not bear the contract's record out.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Effect {
    Funded(Result<Deposit, String>),
    Disputed,
    /// The recipient has confirmed the delivery, and the contract still holds the money.
    HeldBack,
    Settled(Result<Payout, String>),
    /// Something that this service cannot interpret, and why.
    Unknown(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Deposit {
    pub amount: Amount,
    pub asset: Asset,
    pub payer: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Payout {
    pub shares: Settlement,
    pub asset: Asset,
    pub payee: Option<String>,
    /// The driver in the contract's record. Events that an earlier version stored lack it.
    pub driver: Option<String>,
    /// Whether that is the account from which the platform pays drivers itself.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_to_platform: bool,
    /// Whether it ended a dispute.
    pub is_resolution: bool,
}

pub fn mismatch<T>(why: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal::Mismatch(why.into()))
}

impl ChainEvent {
    pub fn is_funding(&self) -> bool {
        matches!(self.effect, Effect::Funded(_))
    }

    /// The real Stellar asset that it moved, if it moved one.
    pub fn asset(&self) -> Option<&Asset> {
        match &self.effect {
            Effect::Funded(Ok(deposit)) => Some(&deposit.asset),
            Effect::Settled(Ok(payout)) => Some(&payout.asset),
            _ => None,
        }
    }

    pub fn payout(&self) -> Option<&Payout> {
        if let Effect::Settled(Ok(payout)) = &self.effect {
            Some(payout)
        } else {
            None
        }
    }

    /// The transaction's hashes. A fee-bumped transaction has two.
    pub fn hashes(&self) -> impl Iterator<Item = &TxHash> {
        std::iter::once(&self.hash).chain(&self.other_hash)
    }

    pub fn is_about(&self, escrow: &Escrow) -> bool {
        escrow.contract_id.as_ref() == Some(&self.contract_id)
            && escrow.on_chain_id == Some(self.on_chain_id)
    }

    /// Checks that the money that moved is the escrow's amount and asset.
    pub fn check_terms(&self, escrow: &Escrow) -> Result<(), Refusal> {
        let (amount, asset) = match &self.effect {
            Effect::Disputed | Effect::HeldBack => return Ok(()),
            Effect::Funded(Err(why)) | Effect::Settled(Err(why)) | Effect::Unknown(why) => {
                return mismatch(why);
            }
            Effect::Funded(Ok(deposit)) => (deposit.amount.clone(), &deposit.asset),
            Effect::Settled(Ok(payout)) => (payout.shares.total(), &payout.asset),
        };

        if amount != escrow.amount {
            return mismatch(format!(
                "it moves the amount {amount}, and the escrow holds {}",
                escrow.amount
            ));
        }

        if let Some(named) = escrow.named_asset()
            && !asset.is_meant_by(&named)
        {
            return mismatch(format!(
                "it moves the asset {asset}, which is not the escrow's {named}"
            ));
        }

        Ok(())
    }
}

impl Payout {
    /// Whether the escrow is already settled this way, as far as its record says.
    pub fn is_recorded_on(&self, escrow: &Escrow) -> bool {
        match escrow.payer_share() {
            Some(share) => share == self.shares.payer_amount,
            // The backend may mark an escrow `resolved` without saying who got what.
            None => escrow.state == State::Resolved && self.is_resolution,
        }
    }
}
