//! What an escrow keeps of a correction.

use std::collections::BTreeMap;

use super::{movement::Movement, record::Escrow};
use crate::domain::{
    proof::ChainEvent,
    value::{Amount, Timestamp, TxHash},
};

pub const MAX_CORRECTIONS: usize = 20;

#[derive(Clone, Debug, PartialEq)]
pub enum FieldValue {
    Text(String),
    Number(Amount),
    Time(Timestamp),
}

/// By their names in the API. A field that had no value is absent.
pub type FieldValues = BTreeMap<String, FieldValue>;

/// Who made a correction, and why. It is for those who see every escrow.
#[derive(Clone, Debug, PartialEq)]
pub struct Explanation {
    pub by: String,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Correction {
    pub at: Timestamp,
    /// The backend shows an escrow's whole document to its callers, so this is stored in the audit
    /// trail alone.
    pub explanation: Option<Explanation>,
    pub before: FieldValues,
    pub after: FieldValues,
    pub fingerprint: String,
    /// What the record said had moved, just before the correction.
    pub stood: Vec<Movement>,
    /// What it said just afterwards.
    pub left: Vec<Movement>,
}

impl Correction {
    /// Whether this hash is among the funding and settlement hashes in `before`.
    fn had_hash_before(&self, hash: &TxHash) -> bool {
        self.before.iter().any(|(name, value)| {
            let is_hash_field = name == FUNDING_HASH || name.starts_with(SETTLEMENT_HASH);
            is_hash_field && matches!(value, FieldValue::Text(text) if hash.same_as(text))
        })
    }
}

/// The name of the funding's hash in [`FieldValues`].
pub const FUNDING_HASH: &str = "fundingHash";

/// The name of the settlement's hash in [`FieldValues`]. Names of further ones start with it.
pub const SETTLEMENT_HASH: &str = "transactionHash";

impl Escrow {
    pub fn has_undone(&self, hash: &TxHash) -> bool {
        self.undone_at(hash).is_some()
    }

    /// When a correction took this proved payment off the escrow. One transaction may serve several
    /// escrows, so the payment must have the number that the escrow had then, if it had one.
    pub fn payment_undone_at(&self, payment: &ChainEvent) -> Option<Timestamp> {
        let undone_at = payment
            .hashes()
            .filter_map(|hash| self.undone_at(hash))
            .max()?;

        let mut since = self
            .corrections
            .iter()
            .filter(|correction| correction.at >= undone_at);
        let number_then = match since.find_map(|correction| correction.before.get("onChainId")) {
            Some(FieldValue::Number(number)) => Some(number.clone()),
            _ => self.on_chain_id.map(Amount::from),
        };
        if number_then.is_some_and(|number| number != Amount::from(payment.on_chain_id)) {
            return None;
        }
        Some(undone_at)
    }

    /// When a correction took this transaction off the escrow, unless it has come back.
    pub fn undone_at(&self, hash: &TxHash) -> Option<Timestamp> {
        let mut corrections = self.corrections.iter();
        let correction = corrections.rfind(|correction| correction.had_hash_before(hash))?;

        let mut transactions = self.transactions.iter();
        if transactions.any(|entry| hash.same_as(&entry.hash)) {
            return None;
        }
        Some(correction.at)
    }
}
