//! A Stellar network for tests: an RPC node on loopback, and the escrow contract's transactions.

mod contract;
mod node;
mod xdr;

pub use self::{contract::*, node::*, xdr::*};
