//! When money moved, what that adds up to, and the periods that are closed.
//!
//! ```text
//!   what an escrow's record says has moved
//! - the rows that closed periods hold for it
//! = its rows in open time
//! ```
//!
//! So a late report, an edit by the backend and a deleted escrow are all the same case.

mod closed_period;
mod journal;
#[cfg(test)]
mod properties;
mod row;
mod statement;

pub use self::{
    closed_period::{ClosedPeriod, check_close, open_from},
    journal::JOURNAL_VERSION,
    row::{Row, open_rows},
    statement::{Figures, FiguresByAsset, Statement, StatementFilter, Summary},
};
