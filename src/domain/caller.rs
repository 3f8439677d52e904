//! Who is asking, and what they may do.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantNames};

use super::{
    command::{Action, Policy, Refusal},
    escrow::{Delivery, Party},
    value::Timestamp,
};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    User,
    Driver,
    Enterprise,
    Admin,
    Service,
    /// Reads the books and closes periods, and changes no escrow.
    Finance,
    /// Looks into single cases, reads no books, and changes nothing.
    Support,
}

impl Role {
    /// A role that this service does not know gets an ordinary user's rights.
    pub fn or_user(name: &str) -> Self {
        name.parse().unwrap_or(Self::User)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Caller {
    pub user_id: String,
    pub role: Role,
}

/// What the database says of a token's user, which overrules the token.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Account {
    pub role: Option<Role>,
    pub is_blocked: bool,
    /// The id has the form of the backend's ids, but is no longer in its `users` collection.
    pub is_gone: bool,
    /// Tokens that were issued before this time have been revoked.
    pub valid_from: Option<Timestamp>,
}

impl Caller {
    pub fn is_staff(&self) -> bool {
        matches!(self.role, Role::Admin | Role::Service)
    }

    pub fn sees_every_escrow(&self) -> bool {
        self.is_staff() || matches!(self.role, Role::Finance | Role::Support)
    }

    /// Checks the caller's role, which can be done before anything is read.
    pub fn may_ask_for(&self, action: Action, policy: Policy) -> Result<(), Refusal> {
        if self.role == Role::Finance {
            return Err(Refusal::Forbidden("The role finance can change nothing"));
        }

        if self.role == Role::Support {
            return Err(Refusal::Forbidden("The role support can change nothing"));
        }

        match action {
            Action::Prepare => Ok(()),
            Action::Fund | Action::Release | Action::Refund if policy.has_full_proof => Ok(()),
            Action::Release if policy.trusts_customers => Ok(()),
            Action::Fund => self.require_staff(
                "Only an admin or a service may report a funding, \
                 because payments are not proved on chain here",
            ),
            Action::Release => self.require_staff(
                "Only an admin or a service may report a release, \
                 because payments are not proved on chain here",
            ),
            Action::Refund => self.require_staff(
                "Only an admin or a service may report a refund, \
                 because payments are not proved on chain here",
            ),
            Action::Resolve | Action::Annotate => {
                self.require_staff("Only an admin or a service may resolve a dispute")
            }
            Action::Dispute | Action::Link => {
                Err(Refusal::Forbidden("Only the chain reports this"))
            }
            Action::Correct => self.may_administer(),
        }
    }

    fn require_staff(&self, refusal: &'static str) -> Result<(), Refusal> {
        if self.is_staff() {
            Ok(())
        } else {
            Err(Refusal::Forbidden(refusal))
        }
    }

    pub fn may_read_books(&self) -> Result<(), Refusal> {
        match self.role {
            Role::Admin | Role::Finance => Ok(()),
            _ => Err(Refusal::Forbidden("Only an admin or finance may read this")),
        }
    }

    pub fn may_read_cases(&self) -> Result<(), Refusal> {
        match self.role {
            Role::Admin | Role::Finance | Role::Support => Ok(()),
            _ => Err(Refusal::Forbidden(
                "Only an admin, finance or support may read this",
            )),
        }
    }

    pub fn may_read_locks(&self) -> Result<(), Refusal> {
        match self.role {
            Role::Admin | Role::Support => Ok(()),
            _ => Err(Refusal::Forbidden("Only an admin or support may read this")),
        }
    }

    pub fn may_read_own_statement(&self) -> Result<(), Refusal> {
        match self.role {
            Role::Support => Err(Refusal::Forbidden("The role support reads no statement")),
            _ => Ok(()),
        }
    }

    pub fn may_read(&self, delivery: Option<&Delivery>) -> Result<(), Refusal> {
        if self.sees_every_escrow() || self.is_customer(delivery) || self.is_driver(delivery) {
            Ok(())
        } else {
            Err(Refusal::Forbidden("You may not see this escrow"))
        }
    }

    pub fn may_read_events(&self) -> Result<(), Refusal> {
        self.require_staff("Only an admin or a service may read events")
    }

    pub fn may_administer(&self) -> Result<(), Refusal> {
        match self.role {
            Role::Admin => Ok(()),
            _ => Err(Refusal::Forbidden("Only an admin may do this")),
        }
    }

    pub fn is_customer(&self, delivery: Option<&Delivery>) -> bool {
        delivery.is_some_and(|delivery| delivery.people.include(&self.user_id, Party::Customer))
    }

    fn is_driver(&self, delivery: Option<&Delivery>) -> bool {
        delivery.is_some_and(|delivery| delivery.people.include(&self.user_id, Party::Driver))
    }
}
