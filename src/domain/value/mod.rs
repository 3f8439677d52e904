//! Small values that know how they are written and when two of them are the same.

mod amount;
mod asset;
mod hash;
mod id;
mod timestamp;

pub use self::{amount::*, asset::*, hash::*, id::*, timestamp::*};
