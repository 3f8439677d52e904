//! One Redis node: its bb8 pool, behind a circuit breaker.
//!
//! The probe is the breaker. One failed probe opens it, and while it is open no request waits for
//! the node; the first probe that succeeds closes it.

use std::{sync::Arc, time::Duration};

use bb8::Pool;
use serde::Serialize;
use tokio::sync::watch;
use tracing::{info, warn};
use utoipa::ToSchema;

use super::{Connection, RESPONSE_TIMEOUT, RedisFailure, manager::Manager};
use crate::worker::{Round, Worker};

const PROBE_INTERVAL: Duration = Duration::from_millis(200);
/// Connections are multiplexed, so a few serve any number of requests.
const POOL_SIZE: u32 = 4;

/// In the main backend's words, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum RedisState {
    /// It accepts writes.
    Ready,
    /// It has not been reached yet.
    Connecting,
    /// It was ready, and is lost.
    Reconnecting,
    /// The service is shutting down.
    Disconnecting,
    /// The password or the certificate was not accepted: waiting will not help.
    End,
}

pub struct Node {
    name: String,
    pool: Pool<Manager>,
    state: watch::Sender<RedisState>,
}

impl Node {
    pub(super) fn new(name: String, manager: Manager) -> Self {
        let pool = Pool::builder()
            .max_size(POOL_SIZE)
            .connection_timeout(RESPONSE_TIMEOUT)
            .retry_connection(false)
            .max_lifetime(None)
            .build_unchecked(manager);
        Self { name, pool, state: watch::Sender::new(RedisState::Connecting) }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn state(&self) -> RedisState {
        *self.state.borrow()
    }

    pub fn pooled_connections(&self) -> u32 {
        self.pool.state().connections
    }

    /// A shared handle: the connection itself goes straight back to the pool.
    pub async fn connection(&self) -> Result<Connection, RedisFailure> {
        if self.state() != RedisState::Ready {
            return Err(RedisFailure::BreakerOpen);
        }
        self.pool.get().await.map(|pooled| pooled.clone()).map_err(|_| RedisFailure::Pool)
    }

    pub(super) async fn probe(&self) -> Result<(), RedisFailure> {
        let result = self.check().await;
        self.state.send_modify(|state| {
            *state = match &result {
                Ok(()) => RedisState::Ready,
                Err(RedisFailure::Rejected(_)) => RedisState::End,
                Err(_) if *state == RedisState::Connecting => RedisState::Connecting,
                Err(_) => RedisState::Reconnecting,
            }
        });
        result
    }

    async fn check(&self) -> Result<(), RedisFailure> {
        if self.pooled_connections() > 0 && self.state() == RedisState::Ready {
            match accepts_writes(&mut self.connection().await?).await {
                // One dropped connection does not mean that the node is down.
                Err(RedisFailure::Redis(_)) => {}
                result => return result,
            }
        }
        // Outside the pool, which would hide a wrong password behind a time-out.
        let mut connection = self.pool.dedicated_connection().await?;
        accepts_writes(&mut connection).await?;
        // A full pool has no need of it.
        self.pool.add(connection).ok();
        Ok(())
    }
}

/// The node's probe.
impl Worker for Arc<Node> {
    async fn round(&mut self) -> Round {
        let before = self.state();
        match self.probe().await {
            _ if self.state() == before => {}
            Ok(()) => info!(node = self.name, "Redis is ready"),
            Err(failure) => warn!(node = self.name, cause = %failure, "Redis is unavailable"),
        }
        Ok(PROBE_INTERVAL)
    }
}

/// `XX` on a key that never exists writes nothing, yet a replica, a full server or a user without
/// rights refuses it. All three would answer a PING.
async fn accepts_writes(connection: &mut Connection) -> Result<(), RedisFailure> {
    connection.run::<()>(redis::cmd("SET").arg("escrow:probe").arg("").arg("XX")).await?;
    connection.shards().await.map(drop)
}
