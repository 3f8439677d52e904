//! A caller's reason and delivery status join a resolution whose money the follower recorded first.

use super::{Case, Profile, Rules, resolve};
use crate::domain::{Actor, DeliveryStep, Escrow, Refusal};

pub const PROFILE: Profile = Profile {
    past_tense: "annotated",
    may_ask: resolve::PROFILE.may_ask,
    event: |_| Some("escrow.annotated"),
};

#[derive(Clone, Debug, Default)]
pub struct Annotate {
    pub reason: Option<String>,
    pub delivery_status: Option<DeliveryStep>,
}

impl Rules for Annotate {
    fn is_repeat(&self, case: &Case<'_>) -> Result<bool, Refusal> {
        Ok(case.escrow.resolved_by.is_some())
    }

    fn check(&self, case: &Case<'_>) -> Result<(), Refusal> {
        case.check_state(case.escrow.is_settled())
    }

    fn apply(&self, escrow: &mut Escrow, case: &Case<'_>) -> Result<Option<DeliveryStep>, Refusal> {
        escrow.resolution_notes = self.reason.clone().or(escrow.resolution_notes.take());
        // The follower's resolution is by nobody, which leaves room for a caller's word on it.
        escrow.resolved_by = match &case.command.actor {
            Actor::Caller(caller) => Some(caller.user_id.clone()),
            Actor::Chain => None,
        };
        Ok(case.delivery().and(self.delivery_status.clone()))
    }
}
