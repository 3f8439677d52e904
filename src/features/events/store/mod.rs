//! The `escrow_events` collection: an outbox that becomes the feed.
//!
//! The events of one commit share a document, a *batch*, which is written with their changes.
//! An id or a time that is chosen before a commit is not in commit order, so a reader that followed
//! one would skip events. Batches are therefore numbered after they commit (`numbering`), and read
//! by that number (`feed`).

mod feed;
mod numbering;
mod reader;

pub use self::feed::{Backlog, Events};
use crate::store::{Index, driver::EVENTS};

pub fn feed_indexes() -> Vec<Index> {
    vec![
        Index::new(EVENTS, "by_number", bson::doc! { "number": 1 })
            .only_with("number")
            .unique(),
        Index::new(EVENTS, "queued", bson::doc! { "queuedAt": 1 }).only_with("queuedAt"),
        Index::new(EVENTS, "by_time", bson::doc! { "at": 1 }),
        Index::expiry(EVENTS),
    ]
}
