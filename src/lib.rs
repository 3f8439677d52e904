//! Releases a delivery's escrowed payment exactly once, on Redis and MongoDB.
//!
//! This crate is a program; its interface is HTTP and the command line. Imports point one way:
//!
//! ```text
//! cli → routes → controller → service ─┬→ lock, cache → pool  (Redis)
//!                                      ├→ store               (MongoDB)
//!                                      ├→ chain               (Stellar RPC)
//!                                      └→ webhook             (receivers)
//!                all may use: domain (types and rules, no I/O), view, config, metrics, telemetry, token, traffic, worker
//! ```

// No panic on a request's path.
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::unreachable))]

mod cache;
mod chain;
mod cli;
mod config;
mod connection;
mod controller;
mod domain;
mod header_timer;
mod lock;
mod metrics;
mod pool;
mod routes;
mod server;
mod service;
mod store;
mod telemetry;
mod token;
mod traffic;
mod view;
mod webhook;
mod worker;

#[doc(hidden)]
pub use cli::run;
