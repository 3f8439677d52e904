//! The types and rules of an escrow. Nothing here does I/O.

mod books;
mod command;
mod escrow;
mod history;
mod proof;
#[cfg(test)]
pub mod properties;
mod value;

pub use self::{books::*, command::*, escrow::*, history::*, proof::*, value::*};
