//! A correction.

use std::collections::BTreeMap;

use serde::Serialize;
use utoipa::ToSchema;

use crate::domain::{self, Amount, FieldValue, FieldValues, Timestamp};

#[serde_with::skip_serializing_none]
#[derive(Serialize, ToSchema)]
pub struct Correction {
    at: Timestamp,
    /// The admin's user id. Only staff, `finance` and `support` are shown this and the reason.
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
    fn from(correction: domain::Correction) -> Self {
        let mut view = Self {
            at: correction.at,
            by: None,
            reason: None,
            before: changed_fields(correction.before),
            after: changed_fields(correction.after),
        };

        if let Some(explanation) = correction.explanation {
            view.by = Some(explanation.by);
            view.reason = Some(explanation.reason);
        }
        view
    }
}

impl From<FieldValue> for Changed {
    fn from(value: FieldValue) -> Self {
        match value {
            FieldValue::Text(text) => Self::Text(text),
            FieldValue::Number(amount) if amount.fits_double() => Self::Number(amount),
            FieldValue::Number(amount) => Self::Text(amount.to_string()),
            FieldValue::Time(time) => Self::Text(time.to_rfc3339()),
        }
    }
}

fn changed_fields(values: FieldValues) -> BTreeMap<String, Changed> {
    values
        .into_iter()
        .map(|(name, value)| (name, Changed::from(value)))
        .collect()
}
