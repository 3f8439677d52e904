//! When money moved, and what that adds up to.

mod booking;
mod movement;
mod statement;
mod totals;

pub use self::{movement::*, statement::*, totals::*};
