//! Which escrow in the books is which on chain. Everything here only reads, so `check` uses it too.

mod by_terms;
mod recorded;
mod search;
mod storage;
mod unread;

pub use self::{
    recorded::recorded,
    search::{Reach, Search},
    storage::Records,
    unread::unread_fundings,
};

pub const CONCURRENT_LOOKUPS: usize = 16;
