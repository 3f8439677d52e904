//! What becomes of a discrepancy once it is raised.

use serde::{Deserialize, Serialize};
use strum::EnumString;

use crate::domain::{Discrepancy, DiscrepancyKind, DiscrepancyStatus, Id, Timestamp};

#[derive(Clone, Copy, EnumString)]
#[strum(ascii_case_insensitive)]
pub enum DiscrepancyState {
    Open,
    /// Closed by a person.
    Acknowledged,
}

/// A discrepancy as it is stored.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RaisedDiscrepancy {
    #[serde(rename = "_id")]
    pub id: Id,
    /// Sorts by time, and serves as the cursor.
    pub order: Id,
    pub at: Timestamp,
    pub status: DiscrepancyStatus,
    pub subject: Discrepancy,
    pub acknowledged: Option<Acknowledgement>,
    /// Oldest first.
    #[serde(default)]
    pub refused_reports: Vec<RefusedReport>,
}

impl RaisedDiscrepancy {
    /// Whether its cause still holds, even if a person has closed it.
    pub fn is_outstanding(&self) -> bool {
        self.status != DiscrepancyStatus::Resolved && self.subject.can_resolve()
    }

    pub fn is_about_same_holding(&self, other: &Discrepancy) -> bool {
        let own = &self.subject;
        own.kind == other.kind && own.contract_id == other.contract_id && own.asset == other.asset
    }

    pub fn is_acknowledged_surplus(&self) -> bool {
        self.status == DiscrepancyStatus::Acknowledged
            && self.subject.is(DiscrepancyKind::ContractSurplus)
    }

    /// Whether a person has acknowledged this surplus, or a greater one.
    pub fn covers(&self, surplus: &Discrepancy) -> bool {
        self.is_acknowledged_surplus()
            && self.is_about_same_holding(surplus)
            && self.subject.amount >= surplus.amount
    }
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
