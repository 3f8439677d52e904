//! The main backend's documents, to and from the domain's types.

pub mod change;
pub mod delivery;
pub mod escrow;
mod fields;
pub mod layout;
mod write;

use bson::RawDocument;

pub use self::{
    fields::Fields,
    write::{Reach, Write},
};
use crate::domain::Id;

pub fn id_of(document: &RawDocument) -> Option<Id> {
    document.get_object_id("_id").ok().map(Id)
}
