//! A dispute ends: the payer gets a share, and the payee the rest.

use super::{Annotate, Case, Operation, Profile, Rules, rules::settlement_event};
use crate::domain::{Amount, DeliveryStep, Escrow, Refusal, Settlement};

pub const PROFILE: Profile = Profile {
    past_tense: "resolved",
    may_ask: |caller, _| caller.staff_unless(false, "Only an admin or a service may resolve a dispute"),
    event: settlement_event,
};

#[derive(Clone, Debug)]
pub struct Resolve {
    pub payer_amount: Amount,
    pub notes: Annotate,
}

impl Rules for Resolve {
    fn is_repeat(&self, case: &Case<'_>) -> Result<bool, Refusal> {
        let Case { escrow, command, .. } = case;
        if self.payer_amount > escrow.amount {
            return Err(Refusal::Invalid(format!(
                "payerAmount must be at most the escrow's {}",
                escrow.amount
            )));
        }
        let is_listed = escrow.is_settled() && command.hashes().any(|hash| escrow.is_settled_by(hash));
        case.repeats_settlement(match escrow.payer_share() {
            Some(share) if is_listed && share != self.payer_amount => Err(Refusal::SettledDifferently(share)),
            _ => Ok(is_listed),
        })
    }

    /// The follower may have recorded the money before any caller said why it moved.
    fn sequel(&self, Case { escrow, .. }: &Case<'_>) -> Option<Operation> {
        let has_news = self.notes.reason.is_some() || self.notes.delivery_status.is_some();
        (has_news && escrow.is_proved() && escrow.resolved_by.is_none())
            .then(|| Operation::Annotate(self.notes.clone()))
    }

    fn check(&self, case: &Case<'_>) -> Result<(), Refusal> {
        case.check_state(case.escrow.state.is_held())?;
        case.check_hash_unused()?;
        // The delivery's status decides whether it is cancelled, so that must be readable.
        Ok(case.delivery().map(|it| it.status.clone()).transpose().map(drop)?)
    }

    fn apply(&self, escrow: &mut Escrow, case: &Case<'_>) -> Result<Option<DeliveryStep>, Refusal> {
        let shares = Settlement::split(&escrow.amount, self.payer_amount.clone());
        let usual_step = case.settle(escrow, shares.state(), Some(shares));
        escrow.resolved_at = Some(case.moved_at());
        Ok(self.notes.apply(escrow, case)?.or(usual_step))
    }
}
