//! The payer gets the whole escrow back, and its delivery is cancelled unless it is finished.

use super::{
    refusal::Refusal,
    rules::{Case, Rules},
};
use crate::domain::{
    escrow::{DeliveryStep, Escrow, State, TransactionKind},
    value::Amount,
};

#[derive(Clone, Debug, Default)]
pub struct Refund {
    /// What the caller believes that the escrow holds.
    pub amount: Option<Amount>,
}

impl Rules for Refund {
    fn is_repeat(&self, case: &Case<'_>) -> Result<bool, Refusal> {
        case.check_whole_amount(self.amount.as_ref())?;
        case.repeats_settlement(Ok(
            case.escrow.state == State::Refunded && case.is_listed_as(TransactionKind::Refund)
        ))
    }

    fn check(&self, case: &Case<'_>) -> Result<(), Refusal> {
        case.check_state(case.escrow.state.is_held())?;
        case.check_hash_unused()?;
        // Staff may decide to refund what was delivered, but the contract also lets the sender simply take it back.
        let is_staffs_word =
            case.command.proof().is_none() && case.command.actor.customer().is_none();
        match case.delivery() {
            Some(delivery) if !is_staffs_word && delivery.was_delivered() => Err(
                Refusal::DeliveryBlocked("was completed, or has proof of delivery"),
            ),
            // Its status decides whether it is cancelled, so that must be readable.
            Some(delivery) => Ok(delivery.status.clone().map(drop)?),
            None => Ok(()),
        }
    }

    fn apply(&self, escrow: &mut Escrow, case: &Case<'_>) -> Result<Option<DeliveryStep>, Refusal> {
        Ok(case.settle(escrow, State::Refunded, None))
    }
}
