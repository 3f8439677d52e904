//! What callers and operators see, through the real binary on real servers.

#[path = "../support/mod.rs"]
mod support;

mod backend;
mod books;
mod chain;
mod corrections;
mod escrows;
mod events;
mod imports;
mod operations;
mod service;
mod storage;
