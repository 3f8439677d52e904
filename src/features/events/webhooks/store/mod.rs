//! How far each receiver has come in the feed, and the events that it must be sent again.

mod receivers;
mod retries;

use bson::doc;

use self::{
    receivers::ReceiverStates,
    retries::{Retries, WEBHOOK_RETRIES},
};
pub use self::{
    receivers::{FormerReceiver, LastError, ReceiverState},
    retries::Retry,
};
use crate::{
    features::events::store::Events,
    store::{Index, driver::Runner},
};

#[derive(Clone)]
pub struct WebhookStore {
    pub events: Events,
    pub receivers: ReceiverStates,
    pub retries: Retries,
}

impl WebhookStore {
    pub fn new(runner: &Runner) -> Self {
        Self {
            events: Events(runner.clone()),
            receivers: ReceiverStates(runner.clone()),
            retries: Retries(runner.clone()),
        }
    }
}

pub fn webhook_indexes() -> Vec<Index> {
    vec![
        Index::new(WEBHOOK_RETRIES, "due", doc! { "receiver": 1, "dueAt": 1 }),
        Index::new(
            WEBHOOK_RETRIES,
            "oldest",
            doc! { "receiver": 1, "event.at": 1 },
        ),
        Index::expiry(WEBHOOK_RETRIES),
    ]
}
