//! What the services are built on.

use std::sync::Arc;

use crate::{
    redis::Redis,
    runtime::{Metrics, Workers},
    stellar::Chain,
    store::Store,
};

pub struct Dependencies {
    pub store: Store,
    pub redis: Redis,
    pub chain: Option<Arc<Chain>>,
    pub metrics: Arc<Metrics>,
    pub workers: Workers,
}
