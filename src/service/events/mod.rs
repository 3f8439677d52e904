//! Telling other systems about changes.

mod feed;
mod webhooks;

pub use self::{
    feed::Feed,
    webhooks::{ReceiverStatus, RemovedReceiver, Webhooks, receivers},
};
