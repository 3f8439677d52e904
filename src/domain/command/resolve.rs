//! A dispute ends: the payer gets a share, and the payee the rest.

use super::{
    annotate::Annotate,
    refusal::Refusal,
    rules::{Case, Rules},
};
use crate::domain::{
    escrow::{DeliveryStep, Escrow, Settlement},
    value::Amount,
};

#[derive(Clone, Debug)]
pub struct Resolve {
    pub payer_amount: Amount,
    pub notes: Annotate,
}

impl Rules for Resolve {
    fn is_repeat(&self, case: &Case<'_>) -> Result<bool, Refusal> {
        let escrow = case.escrow;
        if self.payer_amount > escrow.amount {
            return Err(Refusal::Invalid(format!(
                "payerAmount must be at most the escrow's {}",
                escrow.amount
            )));
        }

        let is_listed = escrow.is_settled() && case.is_listed_as_settlement();
        let without_proof = match escrow.payer_share() {
            Some(share) if is_listed && share != self.payer_amount => {
                Err(Refusal::SettledDifferently(share))
            }
            _ => Ok(is_listed),
        };
        case.repeats_settlement(without_proof)
    }

    fn check(&self, case: &Case<'_>) -> Result<(), Refusal> {
        case.check_state(case.escrow.state.is_held())?;
        case.check_hash_unused()?;

        // The delivery's status decides whether it is cancelled.
        if let Some(delivery) = case.delivery() {
            delivery.check_status_readable()?;
        }
        Ok(())
    }

    fn apply(&self, escrow: &mut Escrow, case: &Case<'_>) -> Result<Option<DeliveryStep>, Refusal> {
        let shares = Settlement::split(&escrow.amount, self.payer_amount.clone());
        let step = case.settle(escrow, shares.state(), Some(shares));

        escrow.resolved_at = Some(case.moved_at());

        // Unless the backend's admin settled it, any author and note are from an earlier step, such
        // as an extension. `decide` adds new ones, if staff themselves asked for the resolution.
        let before = case.escrow;
        if before.state.is_held() || !before.is_resolved_by_staff() {
            escrow.resolved_by = None;
            escrow.resolution_notes = None;
        }
        Ok(step)
    }
}
