//! When money moved, what that adds up to, and the periods that are closed.
//!
//! ```text
//! what an escrow's record says has moved - the rows that closed periods hold for it = its rows in open time
//! ```
//!
//! So a late report, an edit by the backend and a deleted escrow are all the same case.

mod closed_period;
mod journal;
mod movement;
mod row;
mod statement;

pub use self::{closed_period::*, journal::JOURNAL_VERSION, movement::*, row::*, statement::*};
