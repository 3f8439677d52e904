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

        let is_listed =
            case.escrow.state == State::Refunded && case.is_listed_as(TransactionKind::Refund);
        case.repeats_settlement(Ok(is_listed))
    }

    fn check(&self, case: &Case<'_>) -> Result<(), Refusal> {
        case.check_state(case.escrow.state.is_held())?;
        case.check_hash_unused()?;

        let Some(delivery) = case.delivery() else {
            return Ok(());
        };

        // Only staff may decide to refund what was delivered. Proof does not show such a decision,
        // because the contract also lets the sender simply take the money back.
        let is_staff_decision =
            case.command.proof().is_none() && case.command.actor.customer().is_none();
        if delivery.was_delivered() && !is_staff_decision {
            return Err(Refusal::DeliveryBlocked(
                "was completed, or has proof of delivery",
            ));
        }

        // The delivery's status decides whether it is cancelled.
        delivery.check_status_readable()
    }

    fn apply(&self, escrow: &mut Escrow, case: &Case<'_>) -> Result<Option<DeliveryStep>, Refusal> {
        Ok(case.settle(escrow, State::Refunded, None))
    }
}
