//! Money that went into or out of an escrow.

use strum::{EnumString, IntoStaticStr};

use crate::domain::{Amount, Asset, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, EnumString, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum MovementKind {
    Funded,
    Released,
    Refunded,
    Fee,
    /// What a correction added to the money held. It alone may be negative.
    Adjustment,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Movement {
    pub kind: MovementKind,
    /// None if the record does not say.
    pub at: Option<Timestamp>,
    pub amount: Amount,
    pub asset: Asset,
    pub hash: Option<String>,
}

impl Movement {
    /// What it adds to the money held.
    pub fn effect(&self) -> Amount {
        match self.kind {
            MovementKind::Funded | MovementKind::Adjustment => self.amount.clone(),
            MovementKind::Released | MovementKind::Refunded | MovementKind::Fee => {
                &Amount::default() - &self.amount
            }
        }
    }
}
