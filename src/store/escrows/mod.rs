//! Reading `escrows`, and the deliveries and disputes that belong to them.

mod facts;
mod list;
pub mod lookup;
pub mod records;
mod scan;

pub use self::facts::FactsBatch;
