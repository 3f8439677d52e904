//! An escrow's record, its one state, and its delivery.

mod correction;
mod delivery;
mod record;
mod search;
mod settlement;
mod state;
mod unreadable;

pub use self::{correction::*, delivery::*, record::*, search::*, settlement::*, state::*, unreadable::*};
