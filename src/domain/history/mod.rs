//! What is kept of each attempt, and what others are told of each change.

mod audit;
mod event;
mod feed;
mod lock_wait;

pub use self::{audit::*, event::*, feed::*, lock_wait::*};
