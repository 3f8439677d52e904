//! The name of each kind of change, as audit entries, events and metrics spell it.

use strum::{EnumIter, IntoStaticStr};

use crate::domain::escrow::{Escrow, State};

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Action {
    Prepare,
    Fund,
    Release,
    Refund,
    Resolve,
    Annotate,
    Dispute,
    Link,
    Correct,
}

impl Action {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether it is for an escrow that holds no money yet, and so may create one.
    pub fn opens_escrow(self) -> bool {
        matches!(self, Self::Prepare | Self::Fund)
    }

    pub fn past_tense(self) -> &'static str {
        match self {
            Self::Prepare => "prepared",
            Self::Fund => "funded",
            Self::Release => "released",
            Self::Refund => "refunded",
            Self::Resolve => "resolved",
            Self::Annotate => "annotated",
            Self::Dispute => "disputed",
            Self::Link => "linked",
            Self::Correct => "corrected",
        }
    }

    /// The type of its event, given the escrow afterwards. None announces nothing.
    pub fn event_type(self, escrow: &Escrow) -> Option<&'static str> {
        match self {
            Self::Prepare => Some("escrow.prepared"),
            Self::Fund => Some("escrow.funded"),
            // A settlement's event is named after the state that the escrow reached.
            Self::Release | Self::Refund | Self::Resolve => match escrow.state {
                State::Released => Some("escrow.released"),
                State::Refunded => Some("escrow.refunded"),
                _ => Some("escrow.resolved"),
            },
            Self::Annotate => Some("escrow.annotated"),
            Self::Dispute => Some("escrow.disputed"),
            Self::Link => None,
            Self::Correct => Some("escrow.corrected"),
        }
    }
}
