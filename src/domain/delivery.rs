//! What an escrow needs to know of its delivery, and what it may do to it.

use serde::{Deserialize, Serialize};

use super::{Amount, Id, Unreadable};

#[derive(Clone, Debug)]
pub struct Delivery {
    pub status: Option<String>,
    /// Its `userId`, `sender` and `recipient`: the people whose money it is.
    pub customers: Vec<String>,
    pub driver: Option<String>,
    pub is_deleted: bool,
    pub has_proof: bool,
    /// Only a funding needs these, so unreadable terms stop nothing else.
    pub terms: Result<Terms, Unreadable>,
}

/// What the customer agreed to pay, as far as the delivery says.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    pub amount: Option<Amount>,
    pub asset: Option<String>,
}

impl Delivery {
    /// Statuses that a refund leaves alone.
    pub const FINISHED: [&str; 3] = ["completed", "delivered", "cancelled"];

    pub fn status_is(&self, status: &str) -> bool {
        self.status.as_deref() == Some(status)
    }

    pub fn is_finished(&self) -> bool {
        Self::FINISHED.iter().any(|status| self.status_is(status))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NewDelivery {
    pub user_id: Option<String>,
    pub driver_id: Option<String>,
    pub recipient: Option<Id>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeliveryChange {
    pub id: Id,
    pub step: DeliveryStep,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DeliveryStep {
    CreateFunded(NewDelivery),
    Fund,
    Complete,
    /// Unless it is finished.
    Cancel,
    /// Even if it was delivered, because a resolution says so.
    CancelRegardless,
}

impl DeliveryStep {
    /// The delivery's status afterwards.
    pub fn status(&self) -> &'static str {
        match self {
            Self::CreateFunded(_) | Self::Fund => "funded",
            Self::Complete => "completed",
            Self::Cancel | Self::CancelRegardless => "cancelled",
        }
    }
}
