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

        let is_listed =
            case.escrow.state == State::Released && case.is_listed_as(TransactionKind::Release);
        case.repeats_settlement(Ok(is_listed))
    }

    fn check(&self, case: &Case<'_>) -> Result<(), Refusal> {
        let policy = case.command.policy;
        let is_releasable = match case.escrow.state {
            State::Locked => true,
            // The contract knows nothing of the backend's expiry.
            State::Expired => policy.has_full_proof,
            _ => false,
        };
        case.check_state(is_releasable)?;
        case.check_hash_unused()?;

        // The remaining rules are about the delivery, which an escrow need not have.
        if case.escrow.delivery.is_none() {
            return Ok(());
        }
        let Some(delivery) = case.delivery() else {
            return Err(Refusal::DeliveryBlocked("is missing"));
        };

        if !is_merely_late(case) {
            delivery.check_active()?;
        }
        if case.facts.has_open_dispute {
            return Err(Refusal::DeliveryBlocked("has an open dispute"));
        }

        let needs_proof = policy
            .needs_proof_of_delivery
            .unwrap_or(delivery.is_from_newest_backend);
        if needs_proof && !delivery.has_proof_of_delivery {
            return Err(Refusal::ProofRequired);
        }

        Ok(())
    }

    fn apply(&self, escrow: &mut Escrow, case: &Case<'_>) -> Result<Option<DeliveryStep>, Refusal> {
        let step = case.settle(escrow, State::Released, None);

        if is_merely_late(case) {
            return Ok(Some(DeliveryStep::Complete));
        }
        Ok(step)
    }
}

/// The backend's expiry job cancels a delivery that is only slow. Such a delivery may still be
/// paid for, and is then completed.
fn is_merely_late(case: &Case<'_>) -> bool {
    let Some(delivery) = case.delivery() else {
        return false;
    };
    delivery.is_deleted == Ok(false) && delivery.was_cancelled_by_expiry(case.escrow)
}
