//! What a caller asks for: a [`Request`] as it was sent, and the [`Command`] that it becomes.

use std::time::Duration;

use strum::IntoStaticStr;

use super::{Amount, Caller, EscrowRef, Id, NewDelivery, TxHash};

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Action {
    Fund,
    Release,
    Refund,
}

impl Action {
    pub const ALL: [Self; 3] = [Self::Fund, Self::Release, Self::Refund];

    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn past_tense(self) -> &'static str {
        match self {
            Self::Fund => "funded",
            Self::Release => "released",
            Self::Refund => "refunded",
        }
    }
}

#[derive(Clone, Debug)]
pub enum Operation {
    Fund(Box<Funding>),
    /// `amount` is what the caller believes that the escrow holds.
    Release {
        amount: Option<Amount>,
    },
    Refund {
        amount: Option<Amount>,
    },
}

#[derive(Clone, Debug)]
pub struct Funding {
    pub delivery: Id,
    pub contract_id: String,
    pub on_chain_id: Option<u64>,
    pub amount: Amount,
    pub asset: String,
    pub asset_issuer: Option<String>,
    pub funded_by: Option<String>,
    pub create_delivery: Option<NewDelivery>,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub target: EscrowRef,
    pub operation: Operation,
    pub hash: TxHash,
    pub ledger: Option<u32>,
}

/// A request whose escrow and caller are known.
#[derive(Clone, Debug)]
pub struct Command {
    pub escrow_id: Id,
    pub operation: Operation,
    pub hash: TxHash,
    pub ledger: Option<u32>,
    pub caller: Caller,
    pub policy: Policy,
    pub verified: Option<Verified>,
}

/// The settings that change what the rules say.
#[derive(Clone, Copy, Debug, Default)]
pub struct Policy {
    pub needs_proof_of_delivery: bool,
    /// How long after its funding an escrow expires.
    pub escrow_lifetime: Option<Duration>,
}

/// What the Stellar network said of the command's transaction.
#[derive(Clone, Debug)]
pub struct Verified {
    pub ledger: u32,
    /// A fee-bumped transaction answers to two hashes; the inner one stands for both.
    pub inner_hash: Option<TxHash>,
}

impl Command {
    pub fn action(&self) -> Action {
        match self.operation {
            Operation::Fund(_) => Action::Fund,
            Operation::Release { .. } => Action::Release,
            Operation::Refund { .. } => Action::Refund,
        }
    }

    /// Every hash that names this command's transaction.
    pub fn hashes(&self) -> impl Iterator<Item = &TxHash> {
        std::iter::once(&self.hash).chain(self.inner_hash())
    }

    /// The unique key that this command uses up if it succeeds.
    pub fn hash_key(&self) -> &str {
        self.inner_hash().unwrap_or(&self.hash).key()
    }

    fn inner_hash(&self) -> Option<&TxHash> {
        self.verified.as_ref()?.inner_hash.as_ref()
    }
}
