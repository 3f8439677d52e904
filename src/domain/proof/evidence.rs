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

    /// A fee-bumped transaction has two.
    pub fn hashes(&self) -> impl Iterator<Item = &TxHash> {
        std::iter::once(&self.hash).chain(self.proof().and_then(|it| it.other_hash.as_ref()))
    }

    /// Only one change can ever be stored under this key. A proved transaction may serve several
    /// escrows, so there the key names the escrow on chain. Its spaces keep it apart from every hash.
    pub fn idempotency_key(&self) -> String {
        match self.proof() {
            None => self.hash.key().to_owned(),
            Some(ChainEvent {
                contract_id,
                on_chain_id,
                effect,
                ..
            }) => {
                let direction = if let Effect::Funded(_) = effect {
                    "in"
                } else {
                    "out"
                };
                format!("{contract_id} {on_chain_id} {direction}")
            }
        }
    }
}
