//! What every suite stands on: real servers, the real binary, and a proxy that breaks links.

// Each suite uses a part of this.
#![allow(dead_code, unused_imports)]

pub mod admin;
pub mod app;
pub mod backend;
pub mod client;
pub mod collector;
pub mod mongo;
pub mod nginx;
pub mod orders;
pub mod process;
pub mod proxy;
pub mod receiver;
pub mod redis;
pub mod signing;
pub mod site;
pub mod statements;
pub mod stellar;
pub mod world;

use std::time::{Duration, Instant};

pub use bson::{Bson, Document, doc, oid::ObjectId};
pub use serde_json::{Value, json};

pub use self::{
    app::App,
    backend::Backend,
    client::{Client, Reply, SECRET, token},
    mongo::Mongo,
    process::{Process, Signal, free_port},
    proxy::{Effect, Proxy},
    receiver::Receiver,
    redis::RedisServer,
    world::{Escrow, World},
};

/// Generous: it bounds a test that has failed, and measures nothing.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub async fn eventually(what: &str, mut is_so: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !is_so().await {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        pause(25).await;
    }
}

pub async fn pause(milliseconds: u64) {
    tokio::time::sleep(Duration::from_millis(milliseconds)).await;
}

pub fn new_hash() -> String {
    format!("{:032x}{:032x}", fastrand::u128(..), fastrand::u128(..))
}
