//! An admin puts a mistake right. The escrow keeps the old values, and nothing is erased.

mod apply;
mod old_values;
mod restore;

use sha2::{Digest, Sha256};

use super::{Case, Profile, Rules};
use crate::domain::{
    Amount, Asset, ChainEvent, DeliveryStep, Escrow, MAX_CORRECTIONS, Refusal, State, Timestamp, TxHash,
};

pub const PROFILE: Profile = Profile {
    past_tense: "corrected",
    may_ask: |caller, _| caller.may_administer(),
    event: |_| Some("escrow.corrected"),
};

/// A field that is None stays as it is.
#[derive(Clone, Debug, Default)]
pub struct Correct {
    pub reason: String,
    /// The escrow's `updatedAt`, as the admin last read it.
    pub read_at: Option<Timestamp>,
    /// Puts back what the last correction changed. No field but the delivery's status may be set with it.
    pub is_undo: bool,
    pub state: Option<State>,
    pub amount: Option<Amount>,
    pub asset: Option<String>,
    /// `Some(None)` takes the issuer away.
    pub asset_issuer: Option<Option<String>>,
    pub contract_id: Option<String>,
    pub on_chain_id: Option<u64>,
    pub settlement_hash: Option<TxHash>,
    pub payer_amount: Option<Amount>,
    pub delivery_status: Option<&'static str>,
    /// Under full proof, what the chain shows. It is no part of what was asked.
    pub on_chain: Option<OnChain>,
    /// The hashes that it brings back, which no other escrow may have taken. They are no part of what was asked.
    pub restored_hashes: Vec<TxHash>,
}

/// An escrow as its contract stores it.
#[derive(Clone, Debug)]
pub struct OnChain {
    pub state: State,
    pub amount: Amount,
    pub asset: Asset,
    /// How it was settled, if that transaction is known.
    pub payout: Option<ChainEvent>,
}

impl Rules for Correct {
    /// A correction that is not a repeat must come from an admin who has seen the escrow as it is.
    fn is_repeat(&self, Case { escrow, .. }: &Case<'_>) -> Result<bool, Refusal> {
        let fingerprint = self.fingerprint();
        match (self.read_at, escrow.updated_at) {
            _ if escrow.corrections.iter().any(|it| it.fingerprint == fingerprint) => Ok(true),
            (None, Some(_)) => Err(invalid("updatedAt is required: send the escrow's, as you last read it")),
            (read, stored) if read != stored => Err(Refusal::EscrowChanged),
            _ if escrow.corrections.len() >= MAX_CORRECTIONS => Err(Refusal::TooManyCorrections),
            _ => Ok(false),
        }
    }

    /// A correction may lead from any state to any other.
    fn check(&self, _: &Case<'_>) -> Result<(), Refusal> {
        Ok(())
    }

    fn apply(&self, escrow: &mut Escrow, case: &Case<'_>) -> Result<Option<DeliveryStep>, Refusal> {
        apply::apply(self, escrow, case)
    }
}

fn invalid(message: impl Into<String>) -> Refusal {
    Refusal::Invalid(message.into())
}

impl Correct {
    fn fields(&self) -> [Option<String>; 9] {
        [
            self.state.as_ref().map(State::to_string),
            self.amount.as_ref().map(Amount::to_string),
            self.asset.clone(),
            self.asset_issuer.clone().map(|it| it.unwrap_or_else(|| "none".to_owned())),
            self.contract_id.clone(),
            self.on_chain_id.map(|id| id.to_string()),
            self.settlement_hash.as_ref().map(|hash| hash.key().to_owned()),
            self.payer_amount.as_ref().map(Amount::to_string),
            self.delivery_status.map(str::to_owned),
        ]
    }

    pub fn sets_nothing(&self) -> bool {
        !self.is_undo && self.fields().iter().all(Option::is_none)
    }

    /// Whether it sets a field of the escrow itself.
    pub fn sets_escrow(&self) -> bool {
        Self { is_undo: false, delivery_status: None, ..self.clone() }.fields().iter().any(Option::is_some)
    }

    /// The same for every repeat of a request.
    pub fn fingerprint(&self) -> String {
        let parts = self
            .fields()
            .into_iter()
            .chain([self.read_at.map(Timestamp::to_rfc3339), Some(self.reason.clone())])
            .chain(self.is_undo.then(|| Some("undo".to_owned())));
        let digest = Sha256::digest(parts.map(Option::unwrap_or_default).collect::<Vec<_>>().join("\n"));
        hex::encode(&digest[..16])
    }
}
