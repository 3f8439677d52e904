//! A period whose books are closed. Nothing changes or reopens it.

use serde::{Deserialize, Serialize};

use super::statement::{FiguresByAsset, Unplaced};
use crate::domain::{ErrorCode, Id, Period, Refusal, Timestamp};

/// Each instance keeps all of them in memory. This allows a close a day for over ten years.
pub const MAX_PERIODS: usize = 4000;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClosedPeriod {
    /// From 1. It is the document's key, so of two closes at once only one is stored.
    #[serde(rename = "_id")]
    pub number: i32,
    pub id: Id,
    /// The `to` of the period before it.
    pub from: Option<Timestamp>,
    pub to: Timestamp,
    pub closed_at: Timestamp,
    pub closed_by: String,
    pub note: Option<String>,
    /// The IANA name that its closer gave. No figure or file depends on it.
    pub zone: Option<String>,
    pub assets: FiguresByAsset,
    /// The SHA-256 of its file, in hex. A preview has none.
    pub checksum: Option<String>,
    pub open_discrepancies: u64,
    pub unplaced: Unplaced,
    /// The times of its first and last rows.
    pub row_times: Option<(Timestamp, Timestamp)>,
}

impl ClosedPeriod {
    /// Whether the span from its first row to its last overlaps this period.
    pub fn may_have_rows_in(&self, period: Period) -> bool {
        let Some((first, last)) = self.row_times else {
            return false;
        };

        period.from.is_none_or(|from| last >= from) && period.to.is_none_or(|to| first < to)
    }
}

/// Where open time begins, given every closed period in order.
pub fn open_from(closed: &[ClosedPeriod]) -> Timestamp {
    closed.last().map_or(Timestamp::MIN, |period| period.to)
}

/// Checks that the books can be closed up to this time. If they have been already, it returns that
/// period.
pub fn check_close(
    closed: &[ClosedPeriod],
    to: Timestamp,
    now: Timestamp,
) -> Result<Option<&ClosedPeriod>, Refusal> {
    if let Some(same) = closed.iter().find(|period| period.to == to) {
        return Ok(Some(same));
    }

    if to > now {
        return Err(Refusal::Invalid("to must not be in the future".to_owned()));
    }

    if to < open_from(closed) {
        let closed_up_to = open_from(closed).to_rfc3339();
        let message =
            format!("The books are closed up to {closed_up_to}, and nothing reopens them");
        return Err(Refusal::other(ErrorCode::PeriodClosed, message));
    }

    if closed.len() >= MAX_PERIODS {
        let message = format!("{MAX_PERIODS} periods are closed, which is the limit");
        return Err(Refusal::Invalid(message));
    }

    Ok(None)
}
