//! The transaction that moved a command's money, and what is known of it.

use super::{ChainEvent, Effect, Timestamp, TxHash};

#[derive(Clone, Debug)]
pub struct Evidence {
    pub hash: TxHash,
    pub ledger: Option<u32>,
    /// None while it is only the caller's word.
    pub verified: Option<Verified>,
}

/// What the Stellar network said of the transaction.
#[derive(Clone, Debug)]
pub struct Verified {
    pub ledger: u32,
    /// A fee-bumped transaction has two hashes; the inner one stands for both.
    pub inner_hash: Option<TxHash>,
    /// Under full proof: exactly what the transaction did to this escrow.
    pub proof: Option<Box<ChainEvent>>,
}

impl Evidence {
    pub fn claimed(hash: TxHash, ledger: Option<u32>) -> Self {
        Self { hash, ledger, verified: None }
    }

    pub fn proved_by(event: &ChainEvent) -> Self {
        let verified = Verified {
            ledger: event.ledger,
            inner_hash: event.inner_hash.clone(),
            proof: Some(Box::new(event.clone())),
        };
        Self { hash: event.hash.clone(), ledger: None, verified: Some(verified) }
    }

    /// Until a correction took it off another escrow, the money was booked there, and must not count twice.
    pub fn counting_from(mut self, undone_at: Timestamp) -> Self {
        if let Some(proof) = self.verified.as_mut().and_then(|it| it.proof.as_mut()) {
            proof.closed_at = proof.closed_at.max(undone_at);
        }
        self
    }

    pub fn proof(&self) -> Option<&ChainEvent> {
        self.verified.as_ref()?.proof.as_deref()
    }

    pub fn hashes(&self) -> impl Iterator<Item = &TxHash> {
        std::iter::once(&self.hash).chain(self.inner_hash())
    }

    /// Only one change can ever be stored under this key. A proved transaction may serve several
    /// escrows, so there the key names the escrow on chain. Its spaces keep it apart from every hash.
    pub fn idempotency_key(&self) -> String {
        match self.proof() {
            None => self.inner_hash().unwrap_or(&self.hash).key().to_owned(),
            Some(ChainEvent { contract_id, on_chain_id, effect, .. }) => {
                let direction = if let Effect::Funded(_) = effect { "in" } else { "out" };
                format!("{contract_id} {on_chain_id} {direction}")
            }
        }
    }

    pub fn ledger(&self) -> Option<u32> {
        self.verified.as_ref().map(|verified| verified.ledger).or(self.ledger)
    }

    fn inner_hash(&self) -> Option<&TxHash> {
        self.verified.as_ref()?.inner_hash.as_ref()
    }
}
