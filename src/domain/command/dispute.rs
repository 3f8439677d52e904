//! The contract has paused the escrow.

use super::{Case, Profile, Rules, rules::only_the_chain};
use crate::domain::{DeliveryStep, Escrow, Refusal, State};

pub const PROFILE: Profile =
    Profile { past_tense: "disputed", may_ask: only_the_chain, event: |_| Some("escrow.disputed") };

#[derive(Clone, Debug)]
pub struct Dispute;

impl Rules for Dispute {
    /// The dispute may be heard of only after its end.
    fn is_repeat(&self, case: &Case<'_>) -> Result<bool, Refusal> {
        Ok(case.escrow.state == State::Disputed || case.escrow.is_settled())
    }

    fn check(&self, case: &Case<'_>) -> Result<(), Refusal> {
        case.check_state(matches!(case.escrow.state, State::Locked | State::Expired))
    }

    fn apply(&self, escrow: &mut Escrow, _: &Case<'_>) -> Result<Option<DeliveryStep>, Refusal> {
        escrow.state = State::Disputed;
        Ok(None)
    }
}
