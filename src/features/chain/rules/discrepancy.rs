//! What becomes of a discrepancy once it is raised.

use serde::{Deserialize, Serialize};
use strum::EnumString;

use crate::domain::{Discrepancy, Id, Timestamp};

#[derive(Clone, Copy, EnumString)]
#[strum(ascii_case_insensitive)]
pub enum DiscrepancyState {
    Open,
    /// Closed by a person.
    Acknowledged,
}

#[derive(Clone, Debug)]
pub struct RaisedDiscrepancy {
    /// Whether its cause still holds, even if a person has closed it.
    pub is_outstanding: bool,
    pub id: Id,
    pub at: Timestamp,
    pub subject: Discrepancy,
    pub acknowledged: Option<Acknowledgement>,
    /// Oldest first.
    pub refused_reports: Vec<RefusedReport>,
}

/// What a caller said that an unrecorded funding was for, and why it was not recorded there.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RefusedReport {
    pub delivery: Id,
    pub user_id: String,
    pub refusal: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Acknowledgement {
    pub by: String,
    pub note: String,
    pub at: Timestamp,
}
