//! What an admin asks to have put right.

use sha2::{Digest, Sha256};

use super::{Amount, Asset, ChainEvent, State, Timestamp, TxHash};

/// A field that is None stays as it is.
#[derive(Clone, Debug, Default)]
pub struct Amendment {
    pub reason: String,
    /// The escrow's `updatedAt`, as the admin last read it.
    pub read_at: Option<Timestamp>,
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

impl Amendment {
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
        self.fields().iter().all(Option::is_none)
    }

    /// The same for every repeat of a request.
    pub fn fingerprint(&self) -> String {
        let parts = self
            .fields()
            .into_iter()
            .chain([self.read_at.map(Timestamp::to_rfc3339), Some(self.reason.clone())]);
        let digest = Sha256::digest(parts.map(Option::unwrap_or_default).collect::<Vec<_>>().join("\n"));
        digest.iter().take(16).map(|byte| format!("{byte:02x}")).collect()
    }
}
