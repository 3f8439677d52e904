//! What an escrow keeps of a correction.

use std::collections::BTreeMap;

use crate::domain::{Amount, Movement, Timestamp};

pub const MAX_CORRECTIONS: usize = 20;

#[derive(Clone, Debug, PartialEq)]
pub enum FieldValue {
    Text(String),
    Number(Amount),
    Time(Timestamp),
}

/// By their names in the API. A field that had no value is absent.
pub type FieldValues = BTreeMap<String, FieldValue>;

/// Who made a correction, and why. It is for staff and finance.
#[derive(Clone, Debug, PartialEq)]
pub struct Explanation {
    pub by: String,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Correction {
    pub at: Timestamp,
    /// The backend shows an escrow's whole document to its callers, so this is stored in the audit trail alone.
    pub explanation: Option<Explanation>,
    pub before: FieldValues,
    pub after: FieldValues,
    pub fingerprint: String,
    /// What the record said had moved, just before the correction.
    pub stood: Vec<Movement>,
    /// What it said just afterwards.
    pub left: Vec<Movement>,
}
