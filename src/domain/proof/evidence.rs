//! The transaction that moved a command's money, and what is known of it.

use super::chain_event::{ChainEvent, Effect};
use crate::domain::value::TxHash;

#[derive(Clone, Debug)]
pub struct Evidence {
    pub hash: TxHash,
    pub ledger: Option<u32>,
    /// What the transaction did to this escrow. None while it is only the caller's word.
    proof: Option<Box<ChainEvent>>,
}

impl Evidence {
    pub fn claimed(hash: TxHash, ledger: Option<u32>) -> Self {
        Self {
            hash,
            ledger,
            proof: None,
        }
    }

    pub fn proved_by(event: &ChainEvent) -> Self {
        Self {
            hash: event.hash.clone(),
            ledger: Some(event.ledger),
            proof: Some(Box::new(event.clone())),
        }
    }

    pub fn proof(&self) -> Option<&ChainEvent> {
        self.proof.as_deref()
    }

    /// The transaction's hashes. A fee-bumped transaction has two.
    pub fn hashes(&self) -> impl Iterator<Item = &TxHash> {
        let other_hash = self.proof().and_then(|proof| proof.other_hash.as_ref());
        std::iter::once(&self.hash).chain(other_hash)
    }

    /// The key under which only one change can ever be stored.
    ///
    /// A proved transaction may serve several escrows, so its key names the escrow on chain
    /// instead of the hash. That key has spaces, so it never equals a hash.
    pub fn idempotency_key(&self) -> String {
        let Some(proof) = self.proof() else {
            return self.hash.key().to_owned();
        };

        let direction = match proof.effect {
            Effect::Funded(_) => "in",
            _ => "out",
        };
        format!("{} {} {direction}", proof.contract_id, proof.on_chain_id)
    }
}
