//! A Stellar network for tests: an RPC node on loopback, and the escrow contract's transactions.

mod books;
mod calls;
mod contract;
mod deployment;
mod node;
mod submission;
mod xdr;

pub use self::{books::*, contract::*, node::*, xdr::*};
