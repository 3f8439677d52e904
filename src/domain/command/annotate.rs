//! What staff say of a resolution: why it went that way, and what becomes of the delivery.
//!
//! The follower or a customer may have reported the money first, so these notes can be added
//! afterwards.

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
    /// Whether these notes say something that the resolution lacks. Notes that contradict the
    /// resolution are refused.
    pub(super) fn has_news(&self, escrow: &Escrow) -> Result<bool, Refusal> {
        // Any stored notes are about an earlier step, such as an extension.
        if !escrow.is_resolved_by_staff() {
            return Ok(self.reason.is_some() || self.delivery_status.is_some());
        }

        let status = self.delivery_status.as_ref().map(DeliveryStep::status);
        let notes = [
            ("reason", self.reason.as_deref(), &escrow.resolution_notes),
            ("deliveryStatus", status, &escrow.resolved_delivery_status),
        ];

        let mut has_news = false;
        for (field, asked, stored) in notes {
            match (asked, stored.as_deref()) {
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
        // The follower's resolution has no author, so that staff can add their notes later.
        let Actor::Caller(staff) = &case.command.actor else {
            return None;
        };

        if !escrow.is_resolved_by_staff() {
            escrow.resolved_delivery_status = None;
            escrow.resolution_notes = None;
        }
        escrow.resolved_by = Some(staff.user_id.clone());
        escrow.resolved_at = escrow.resolved_at.max(escrow.settled_at());
        if let Some(reason) = &self.reason {
            escrow.resolution_notes = Some(reason.clone());
        }

        // Do not set the delivery's status a second time, since the delivery may have moved on.
        if escrow.resolved_delivery_status.is_some() {
            return None;
        }

        let step = self.delivery_status.clone()?;
        escrow.resolved_delivery_status = Some(step.status().to_owned());
        if case.delivery().is_some() {
            Some(step)
        } else {
            None
        }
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
