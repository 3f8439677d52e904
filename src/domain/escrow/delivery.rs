//! What an escrow needs to know of its delivery, and what it may do to it.

use std::{collections::HashMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::{record::Escrow, state::State};
use crate::domain::{
    command::{Refusal, Unreadable},
    value::{Amount, Asset, Id, Timestamp},
};

/// The backend's expiry job flags all overdue escrows, and then cancels their deliveries one by
/// one.
const EXPIRY_JOB_TIME: Duration = Duration::from_secs(15 * 60);

/// Each field is readable or not by itself, so that a bad one stops only an operation that needs
/// it.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub status: Result<String, Unreadable>,
    pub is_deleted: Result<bool, Unreadable>,
    pub people: People,
    /// The one of its customers who gets the parcel.
    pub recipient: Option<String>,
    pub tracking_number: Option<String>,
    pub has_proof_of_delivery: bool,
    pub proof_uploaded_at: Option<Timestamp>,
    /// Whether the backend's newest generation has written it. That one releases nothing without
    /// proof of delivery.
    pub is_from_newest_backend: bool,
    pub updated_at: Option<Timestamp>,
    pub terms: Result<Terms, Unreadable>,
    /// From then on it cannot be funded, if it is still pending.
    pub fund_by: Result<Option<Timestamp>, Unreadable>,
}

pub type Deliveries = HashMap<Id, Delivery>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Party {
    Customer,
    Driver,
}

/// Those whom a delivery names, by their canonical ids.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct People {
    /// Its `userId`, `sender` and `recipient`: the people whose money it is.
    pub customers: Vec<String>,
    /// Its `driverId` and `driver`. Different routes of the backend write each.
    pub drivers: Vec<String>,
}

impl People {
    /// Counts the money for no driver. An empty list would be filled in from the delivery, so it holds an empty id.
    pub fn name_no_driver(&mut self) {
        self.drivers = vec![String::new()];
    }

    pub fn names_no_driver(&self) -> bool {
        self.drivers == [""]
    }

    fn all(&self, party: Party) -> &[String] {
        match party {
            Party::Customer => &self.customers,
            Party::Driver => &self.drivers,
        }
    }

    pub fn include(&self, user_id: &str, party: Party) -> bool {
        self.all(party).contains(&canonical_user_id(user_id))
    }

    /// The one under whom money is counted, should there be several. It is empty if there is none.
    pub fn first(&self, party: Party) -> &str {
        self.all(party).first().map_or("", String::as_str)
    }

    /// A delivery is often funded before it has a driver, so each party is filled in by itself.
    pub fn fill_from(&mut self, other: &Self) {
        if self.customers.is_empty() {
            self.customers.clone_from(&other.customers);
        }
        if self.drivers.is_empty() {
            self.drivers.clone_from(&other.drivers);
        }
    }
}

/// Puts an ObjectId in lower case. Any other id is kept, because its letter case may count.
pub fn canonical_user_id(id: &str) -> String {
    match id.parse::<Id>() {
        Ok(object_id) => object_id.to_string(),
        Err(_) => id.to_owned(),
    }
}

/// What the customer agreed to pay, as far as the delivery says.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    pub amount: Option<Amount>,
    pub asset: Option<Asset>,
}

impl Delivery {
    /// Those that the backend's schema allows.
    pub const STATUSES: [&str; 6] = [
        "pending",
        "funded",
        "assigned",
        "in_progress",
        "completed",
        "cancelled",
    ];
    /// Statuses that a refund leaves alone.
    pub const FINISHED: [&str; 3] = ["completed", "delivered", "cancelled"];

    pub fn status_is(&self, status: &str) -> bool {
        self.status.as_deref() == Ok(status)
    }

    /// A delivery that is deleted or cancelled can be neither funded nor paid for.
    pub fn check_active(&self) -> Result<(), Refusal> {
        let is_deleted = self.is_deleted.clone()?;
        self.check_status_readable()?;

        if is_deleted {
            return Err(Refusal::DeliveryBlocked("is deleted"));
        }
        if self.status_is("cancelled") {
            return Err(Refusal::DeliveryBlocked("is cancelled"));
        }
        Ok(())
    }

    pub fn check_status_readable(&self) -> Result<(), Refusal> {
        match &self.status {
            Ok(_) => Ok(()),
            Err(unreadable) => Err(unreadable.clone().into()),
        }
    }

    /// Whether the backend's expiry job cancelled it, and not a person.
    ///
    /// Only the time of its last change can tell. If it was changed after the job had run, it must
    /// have proof of delivery too.
    pub fn was_cancelled_by_expiry(&self, escrow: &Escrow) -> bool {
        let Some(expired_at) = escrow.expired_at else {
            return false;
        };
        let Some(changed_at) = self.updated_at else {
            return false;
        };

        let is_untouched_since_expiry =
            escrow.state == State::Expired && escrow.resolved_at < Some(expired_at);
        let is_cancelled_since_expiry = self.status_is("cancelled") && changed_at >= expired_at;
        let was_changed_during_job = changed_at < expired_at.plus(EXPIRY_JOB_TIME);

        is_untouched_since_expiry
            && is_cancelled_since_expiry
            && (was_changed_during_job || self.has_proof_of_delivery)
    }

    /// A field that would stop its release, or its funding if it is pending.
    pub fn unreadable_field(&self) -> Option<Unreadable> {
        let mut unreadable = self
            .is_deleted
            .as_ref()
            .err()
            .or(self.status.as_ref().err());

        if self.status_is("pending") {
            unreadable = unreadable
                .or(self.terms.as_ref().err())
                .or(self.fund_by.as_ref().err());
        }
        unreadable.cloned()
    }

    pub fn agreed_asset(&self) -> Option<&Asset> {
        self.terms.as_ref().ok()?.asset.as_ref()
    }

    pub fn was_delivered(&self) -> bool {
        self.has_proof_of_delivery || self.status_is("completed") || self.status_is("delivered")
    }

    /// For one that was delivered. The backend dates only a proof, so the last change stands in.
    pub fn delivered_at(&self) -> Option<Timestamp> {
        self.proof_uploaded_at.or(self.updated_at)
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

impl NewDelivery {
    pub fn people(&self) -> People {
        let mut people = People::default();
        if let Some(user_id) = &self.user_id {
            people.customers.push(canonical_user_id(user_id));
        }
        if let Some(recipient) = self.recipient {
            people.customers.push(recipient.to_string());
        }
        if let Some(driver_id) = &self.driver_id {
            people.drivers.push(canonical_user_id(driver_id));
        }
        people
    }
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
