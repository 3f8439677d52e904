//! What other systems are told of a change.

use crate::domain::{Delivery, DeliveryChange};

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub kind: &'static str,
    /// The delivery's status after the change.
    pub delivery_status: Option<String>,
}

impl Event {
    pub fn new(kind: &'static str, delivery: Option<&Delivery>, change: Option<&DeliveryChange>) -> Self {
        let changed_status = change.map(|change| change.step.status().to_owned());
        Self { kind, delivery_status: changed_status.or_else(|| delivery?.status.clone().ok()) }
    }
}
