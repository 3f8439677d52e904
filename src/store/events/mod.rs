//! The `escrow_events` collection: an outbox that becomes the feed.
//!
//! The events of one commit share a document, a *batch*, which is written with their changes. No id
//! or time that is chosen before a commit is in commit order, so a reader that tailed one would skip
//! events. Batches are therefore numbered after they commit (`numbering`), and read by that number (`feed`).

mod batch;
mod feed;
mod numbering;
mod reader;
mod receivers;
mod retries;

pub use self::{
    batch::{RenderEvent, StoredEvent, batch_of},
    feed::Events,
    receivers::{LastError, ReceiverState, ReceiverStates},
    retries::{Retries, Retry},
};
