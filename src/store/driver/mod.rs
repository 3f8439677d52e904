//! The MongoDB driver, with a deadline on every call. Nothing here knows what is stored.

mod batches;
mod bookmark;
pub mod commands;
mod connections;
mod database;
mod error;
mod names;
mod patience;
mod queue;
mod reconnecting;
mod runner;
mod uri;
mod write;

pub use self::{
    batches::{PageBudget, batch_deadline, batches},
    database::{CLIENT_NAME, Database, Topology},
    error::{ConnectError, DbError, StoreError, has_code},
    names::{
        AUDIT, DELIVERIES, DISCREPANCIES, DISPUTES, ESCROWS, EVENTS, HASH_PATHS, STATE, USERS,
    },
    patience::patiently,
    queue::{BatchPermit, Job, Queue, fail_all, last_deadline},
    reconnecting::Reconnecting,
    runner::Runner,
    write::{UpdateMode, Write},
};
