//! Releases a delivery's escrowed payment exactly once, on Redis and MongoDB.
//!
//! This crate is a program; its interface is HTTP and the command line. Imports point one way:
//!
//! ```text
//! cli → routes → features → controller → service ─┬→ redis   the lock and the cache
//!                                                 └→ store   MongoDB
//!            all may use: runtime → config → domain (types and rules, no I/O)
//! ```
//!
//! Start reading at `service/escrow.rs`.

// No panic on a request's path.
#![cfg_attr(
    not(test),
    deny(
        clippy::unwrap_used,
        clippy::expect_used,
        clippy::panic,
        clippy::unreachable
    )
)]

mod cli;
mod config;
mod controller;
mod domain;
mod features;
mod redis;
mod routes;
mod runtime;
mod service;
mod store;

#[doc(hidden)]
pub use cli::run;
