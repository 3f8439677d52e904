//! What an escrow needs to know of its delivery, and what it may do to it.

use serde::{Deserialize, Serialize};

use super::{Amount, Asset, Id, Timestamp, Unreadable};

/// Each field is readable or not by itself, so that a bad one stops only an operation that needs it.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub status: Result<String, Unreadable>,
    pub is_deleted: Result<bool, Unreadable>,
    /// Its `userId`, `sender` and `recipient`: the people whose money it is.
    pub customers: Vec<String>,
    /// Its `driverId` and `driver`. Different routes of the backend write each.
    pub drivers: Vec<String>,
    pub has_proof_of_delivery: bool,
    pub terms: Result<Terms, Unreadable>,
    /// From then on it cannot be funded, if it is still pending.
    pub fund_by: Result<Option<Timestamp>, Unreadable>,
}

/// What the customer agreed to pay, as far as the delivery says.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    pub amount: Option<Amount>,
    pub asset: Option<Asset>,
}

impl Delivery {
    /// Those that the backend's schema allows.
    pub const STATUSES: [&str; 6] =
        ["pending", "funded", "assigned", "in_progress", "completed", "cancelled"];
    /// Statuses that a refund leaves alone.
    pub const FINISHED: [&str; 3] = ["completed", "delivered", "cancelled"];

    pub fn status_is(&self, status: &str) -> bool {
        self.status.as_deref() == Ok(status)
    }

    /// Why it can be neither funded nor paid for.
    pub fn why_inactive(&self) -> Result<Option<&'static str>, Unreadable> {
        Ok(match (self.is_deleted.clone()?, self.status.as_deref().map_err(Clone::clone)?) {
            (true, _) => Some("is deleted"),
            (_, "cancelled") => Some("is cancelled"),
            _ => None,
        })
    }

    /// A field that would stop its release, or its funding if it is pending.
    pub fn unreadable_field(&self) -> Option<Unreadable> {
        let for_funding = self.terms.clone().and(self.fund_by.clone()).err();
        self.why_inactive().err().or(for_funding.filter(|_| self.status_is("pending")))
    }

    pub fn agreed_asset(&self) -> Option<&Asset> {
        self.terms.as_ref().ok()?.asset.as_ref()
    }

    pub fn was_delivered(&self) -> bool {
        self.has_proof_of_delivery || self.status_is("completed") || self.status_is("delivered")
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
    /// To any status, by the escrow's correction with this number.
    Correct {
        status: String,
        corrections: i32,
    },
}

impl DeliveryStep {
    /// The delivery's status afterwards.
    pub fn status(&self) -> &str {
        match self {
            Self::CreateFunded(_) | Self::Fund => "funded",
            Self::Complete => "completed",
            Self::Correct { status, .. } => status,
            Self::Cancel | Self::CancelRegardless => "cancelled",
        }
    }
}
