//! Reading `escrows`, and the deliveries and disputes that belong to them.

mod facts;
mod list;
pub mod lookup;
mod parties;
pub mod records;

pub use self::{
    facts::FactsBatch,
    parties::{deliveries_of, references_to},
};
