//! Which escrow in the books is which on chain. Everything here only reads, so `check` uses it too.

mod recorded;
mod ties;
mod unread;

pub use self::{
    recorded::recorded,
    ties::{Ties, number_by_funding},
    unread::unread_fundings,
};

pub const CONCURRENT_LOOKUPS: usize = 16;
