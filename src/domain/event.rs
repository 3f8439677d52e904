//! What other systems are told of a change.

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
