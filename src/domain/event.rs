//! What other systems are told of a change.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::{Action, Delivery, DeliveryChange, Escrow, State};

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub kind: &'static str,
    /// After the change.
    pub delivery_status: Option<String>,
}

impl Event {
    /// An event is named after the state that the escrow reached, whichever operation led there.
    pub(super) fn of(
        action: Action,
        escrow: &Escrow,
        delivery: Option<&Delivery>,
        change: Option<&DeliveryChange>,
    ) -> Option<Self> {
        let kind = match escrow.state {
            _ if !action.is_announced() => return None,
            _ if action == Action::Annotate => "escrow.annotated",
            _ if action == Action::Correct => "escrow.corrected",
            State::Locked => "escrow.funded",
            State::Released => "escrow.released",
            State::Refunded => "escrow.refunded",
            State::Resolved => "escrow.resolved",
            State::Disputed => "escrow.disputed",
            State::Pending | State::Expired | State::Other(_) => return None,
        };
        let delivery_status =
            change.map(|change| change.step.status().to_owned()).or_else(|| delivery?.status.clone().ok());
        Some(Self { kind, delivery_status })
    }
}

/// The next event to read: a batch's number, and an index in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FeedPosition {
    pub batch: i64,
    pub index: i64,
}

impl FeedPosition {
    pub fn start_of(batch: i64) -> Self {
        Self { batch, index: 0 }
    }
}

impl fmt::Display for FeedPosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.batch, self.index)
    }
}

impl FromStr for FeedPosition {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let number = |digits: &str| digits.parse::<i64>().ok().filter(|number| *number >= 0).ok_or(());
        let (batch, index) = text.split_once('-').ok_or(())?;
        Ok(Self { batch: number(batch)?, index: number(index)? })
    }
}
