//! The payee is paid the whole escrow, and its delivery is completed.

use super::{
    refusal::Refusal,
    rules::{Case, Rules},
};
use crate::domain::{
    escrow::{DeliveryStep, Escrow, State, TransactionKind},
    value::Amount,
};

#[derive(Clone, Debug, Default)]
pub struct Release {
    /// What the caller believes that the escrow holds.
    pub amount: Option<Amount>,
}

impl Rules for Release {
    fn is_repeat(&self, case: &Case<'_>) -> Result<bool, Refusal> {
        case.check_whole_amount(self.amount.as_ref())?;
        case.repeats_settlement(Ok(
            case.escrow.state == State::Released && case.is_listed_as(TransactionKind::Release)
        ))
    }

    fn check(&self, case: &Case<'_>) -> Result<(), Refusal> {
        let (state, policy) = (&case.escrow.state, case.command.policy);
        // The contract knows nothing of the backend's expiry.
        case.check_state(
            *state == State::Locked || (*state == State::Expired && policy.has_full_proof),
        )?;
        case.check_hash_unused()?;
        if case.escrow.delivery.is_none() {
            return Ok(());
        }
        let delivery = case
            .delivery()
            .ok_or(Refusal::DeliveryBlocked("is missing"))?;
        if !is_merely_late(case) {
            delivery.check_active()?;
        }
        if case.facts.has_open_dispute {
            Err(Refusal::DeliveryBlocked("has an open dispute"))
        } else if policy
            .needs_proof_of_delivery
            .unwrap_or(delivery.is_from_newest_backend)
            && !delivery.has_proof_of_delivery
        {
            Err(Refusal::ProofRequired)
        } else {
            Ok(())
        }
    }

    fn apply(&self, escrow: &mut Escrow, case: &Case<'_>) -> Result<Option<DeliveryStep>, Refusal> {
        Ok(case
            .settle(escrow, State::Released, None)
            .or(is_merely_late(case).then_some(DeliveryStep::Complete)))
    }
}

/// The backend's expiry job cancels a delivery that is only slow. That does not stand against its payment.
fn is_merely_late(case: &Case<'_>) -> bool {
    case.delivery()
        .is_some_and(|it| it.is_deleted == Ok(false) && it.was_cancelled_by_expiry(case.escrow))
}
