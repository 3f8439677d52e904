//! What the chain showed, and where the books differ from it.

mod chain_event;
mod claim;
mod discrepancy;
mod evidence;
mod waiting;

pub use self::{chain_event::*, claim::*, discrepancy::*, evidence::*, waiting::*};
