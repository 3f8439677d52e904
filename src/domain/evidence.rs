//! The transaction that moved a command's money, and what is known of it.

use super::TxHash;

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
}

impl Evidence {
    pub fn claimed(hash: TxHash, ledger: Option<u32>) -> Self {
        Self { hash, ledger, verified: None }
    }

    pub fn hashes(&self) -> impl Iterator<Item = &TxHash> {
        std::iter::once(&self.hash).chain(self.inner_hash())
    }

    /// Only one change can ever be stored under this key.
    pub fn idempotency_key(&self) -> String {
        self.inner_hash().unwrap_or(&self.hash).key().to_owned()
    }

    pub fn ledger(&self) -> Option<u32> {
        self.verified.as_ref().map(|verified| verified.ledger).or(self.ledger)
    }

    fn inner_hash(&self) -> Option<&TxHash> {
        self.verified.as_ref()?.inner_hash.as_ref()
    }
}
