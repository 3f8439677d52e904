//! An event, as readers of the feed and webhook receivers see it.

use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    controller::view::Escrow,
    domain::{self, Id, Plan, Timestamp},
};

/// In the feed, and as a webhook's body.
#[derive(Serialize, ToSchema)]
pub struct Event {
    /// Also the id of the change's audit entry, and a webhook's `webhook-id`.
    id: Id,
    /// `escrow.prepared`, `escrow.funded`, `escrow.released`, `escrow.refunded`, `escrow.resolved`, `escrow.disputed`, `escrow.annotated`
    /// or `escrow.corrected`.
    #[serde(rename = "type")]
    #[schema(example = "escrow.released")]
    kind: &'static str,
    timestamp: Timestamp,
    data: EventData,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct EventData {
    /// Just after the change.
    escrow: Escrow,
    #[schema(example = "completed")]
    #[serde(skip_serializing_if = "Option::is_none")]
    delivery_status: Option<String>,
}

pub fn render_event(plan: &Plan, event: &domain::Event) -> serde_json::Result<String> {
    let data = EventData {
        escrow: plan.escrow.clone().into(),
        delivery_status: event.delivery_status.clone(),
    };
    serde_json::to_string(&Event {
        id: plan.audit.id,
        kind: event.kind,
        timestamp: plan.audit.at,
        data,
    })
}
