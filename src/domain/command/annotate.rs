//! What staff say of a resolution: why it went that way, and what becomes of the delivery.
//!
//! The follower or a customer may have reported the money first, so these notes can be added afterwards.

use super::{
    refusal::Refusal,
    request::Actor,
    rules::{Case, Rules},
};
use crate::domain::escrow::{DeliveryStep, Escrow};

#[derive(Clone, Debug, Default)]
pub struct Annotate {
    pub reason: Option<String>,
    pub delivery_status: Option<DeliveryStep>,
}

impl Annotate {
    /// Whether it says something that the resolution lacks. One that contradicts the resolution is refused.
    pub(super) fn has_news(&self, escrow: &Escrow) -> Result<bool, Refusal> {
        let status = self.delivery_status.as_ref().map(DeliveryStep::status);
        let notes = [
            ("reason", self.reason.as_deref(), &escrow.resolution_notes),
            ("deliveryStatus", status, &escrow.resolved_delivery_status),
        ];

        let mut has_news = false;
        for (field, asked, stored) in notes {
            let stored = stored.as_deref().filter(|_| escrow.is_resolved_by_staff());
            match (asked, stored) {
                (Some(asked), Some(stored)) if asked != stored => {
                    return Err(Refusal::RecordedDifferently(field));
                }
                (Some(_), None) => has_news = true,
                _ => {}
            }
        }
        Ok(has_news)
    }

    /// Puts the notes on a settled escrow, and returns what they ask of its delivery.
    pub(super) fn add_to(&self, escrow: &mut Escrow, case: &Case<'_>) -> Option<DeliveryStep> {
        // The follower's resolution is by nobody, which leaves room for what staff have to say.
        let Actor::Caller(staff) = &case.command.actor else {
            return None;
        };

        if !escrow.is_resolved_by_staff() {
            escrow.resolved_delivery_status = None;
        }
        escrow.resolved_by = Some(staff.user_id.clone());
        escrow.resolved_at = escrow.resolved_at.max(escrow.settled_at());
        if let Some(reason) = &self.reason {
            escrow.resolution_notes = Some(reason.clone());
        }

        // A status that was asked for before is not set again, since the delivery may have moved on.
        let step = self
            .delivery_status
            .clone()
            .filter(|_| escrow.resolved_delivery_status.is_none())?;
        escrow.resolved_delivery_status = Some(step.status().to_owned());
        case.delivery().and(Some(step))
    }
}

impl Rules for Annotate {
    fn is_repeat(&self, case: &Case<'_>) -> Result<bool, Refusal> {
        Ok(!self.has_news(case.escrow)?)
    }

    fn check(&self, case: &Case<'_>) -> Result<(), Refusal> {
        case.check_state(case.escrow.is_settled())
    }

    fn apply(&self, escrow: &mut Escrow, case: &Case<'_>) -> Result<Option<DeliveryStep>, Refusal> {
        Ok(self.add_to(escrow, case))
    }
}
