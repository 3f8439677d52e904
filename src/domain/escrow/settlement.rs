//! Who got how much of an escrow.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::state::State;
use crate::domain::value::Amount;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settlement {
    pub payer_amount: Amount,
    pub payee_amount: Amount,
    /// Known only from the chain, so it also tells that the settlement was proved.
    pub fee_amount: Option<Amount>,
}

impl Settlement {
    /// The payee gets what the payer does not.
    pub fn split(amount: &Amount, payer_amount: Amount) -> Self {
        Self {
            payee_amount: amount - &payer_amount,
            payer_amount,
            fee_amount: None,
        }
    }

    pub fn total(&self) -> Amount {
        let mut total = &self.payer_amount + &self.payee_amount;
        if let Some(fee) = &self.fee_amount {
            total += fee;
        }
        total
    }

    pub fn state(&self) -> State {
        if self.payer_amount.is_zero() {
            State::Released
        } else if self.payer_amount == self.total() {
            State::Refunded
        } else {
            State::Resolved
        }
    }
}

impl fmt::Display for Settlement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} to the payer and {} to the payee",
            self.payer_amount, self.payee_amount
        )?;
        if let Some(fee) = &self.fee_amount {
            write!(f, ", with a fee of {fee}")?;
        }
        Ok(())
    }
}
