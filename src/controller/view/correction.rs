//! A correction.

use std::collections::BTreeMap;

use serde::Serialize;
use utoipa::ToSchema;

use crate::domain::{self, Amount, FieldValues, Timestamp};

#[serde_with::skip_serializing_none]
#[derive(Serialize, ToSchema)]
pub struct Correction {
    at: Timestamp,
    /// The admin's user id. Only staff and `finance` are shown this and the reason.
    by: Option<String>,
    reason: Option<String>,
    /// The fields that changed. One that had no value is absent, and a number that JavaScript would round is text.
    before: BTreeMap<String, Changed>,
    after: BTreeMap<String, Changed>,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub enum Changed {
    Text(String),
    Number(Amount),
}

impl From<domain::Correction> for Correction {
    fn from(
        domain::Correction {
            at,
            explanation,
            before,
            after,
            ..
        }: domain::Correction,
    ) -> Self {
        let (by, reason) = explanation.map(|it| (it.by, it.reason)).unzip();
        let show = |value| match value {
            domain::FieldValue::Text(text) => Changed::Text(text),
            domain::FieldValue::Number(amount) if amount.fits_double() => Changed::Number(amount),
            domain::FieldValue::Number(amount) => Changed::Text(amount.to_string()),
            domain::FieldValue::Time(time) => Changed::Text(time.to_rfc3339()),
        };
        let all = |values: FieldValues| {
            values
                .into_iter()
                .map(|(name, value)| (name, show(value)))
                .collect()
        };
        Self {
            at,
            by,
            reason,
            before: all(before),
            after: all(after),
        }
    }
}
