//! Where an escrow is in its life.

use strum::{Display, EnumString};

#[derive(Clone, Debug, PartialEq, Eq, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum State {
    Pending,
    Locked,
    Released,
    Refunded,
    Disputed,
    Expired,
    /// Split between the payer and the payee.
    Resolved,
    /// Anything that the backend adds.
    #[strum(default)]
    Other(String),
}

impl State {
    /// The states in which the contract holds the money.
    pub const HELD: [Self; 3] = [Self::Locked, Self::Disputed, Self::Expired];

    pub const NAMES: &str = "pending, locked, released, refunded, disputed, expired, resolved";

    /// One of [`State::NAMES`], in any letter case.
    pub fn known(name: &str) -> Option<Self> {
        match Self::from(name.to_lowercase()) {
            Self::Other(_) => None,
            state => Some(state),
        }
    }

    pub fn is_held(&self) -> bool {
        Self::HELD.contains(self)
    }

    /// Whether the money has left the escrow.
    pub fn is_settled(&self) -> bool {
        matches!(self, Self::Released | Self::Refunded | Self::Resolved)
    }
}

impl From<String> for State {
    fn from(text: String) -> Self {
        text.parse().unwrap_or(Self::Other(text))
    }
}
