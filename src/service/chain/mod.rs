//! Background work that keeps the books equal to the chain.

pub mod follow;
pub mod reconcile;
mod status;

pub use self::status::ChainStatus;
