//! A Stellar network for tests: an RPC node on loopback, and the escrow contract's transactions.

mod books;
mod contract;
mod node;
mod xdr;

pub use self::{books::*, contract::*, node::*, xdr::*};
