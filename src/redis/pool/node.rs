//! One Redis node: its bb8 pool, behind a circuit breaker.
//!
//! The probe is the breaker. One failed probe opens it, and while it is open no request waits for
//! the node; the first probe that succeeds closes it.

use std::{sync::Arc, time::Duration};

use bb8_redis::bb8::Pool;
use futures_util::future::try_join_all;
use redis::ConnectionInfo;
use serde::Serialize;
use strum::VariantNames;
use tokio::sync::watch;
use tracing::{info, warn};

use super::{
    certificate,
    connection::{Connection, RESPONSE_TIMEOUT},
    error::RedisFailure,
    manager::Manager,
};
use crate::runtime::{ProbeSchedule, Traffic, Workers};

const PROBE_INTERVAL: Duration = Duration::from_millis(200);
/// Connections are multiplexed, so a few serve any number of requests.
const POOL_SIZE: u32 = 4;
/// A node of a Cluster serves some keys and redirects others, so a new connection tries this many.
const SAMPLE_KEYS: u32 = 16;

/// It lies among the locks, since a user's rights may depend on the key. Nobody ever sets it.
const PROBE_KEY: &str = "escrow:release:-probe";
/// Every command that a lock needs, and as a script, because unlocking is one. On a key that does
/// not exist they store nothing. Yet a replica, a full server or a user without rights refuses
/// them, and all three would answer a PING.
const PROBE: &str = "redis.call('SET', KEYS[1], '', 'XX', 'PX', 1) redis.call('GET', KEYS[1]) \
                     redis.call('PEXPIRE', KEYS[1], 1) return redis.call('DEL', KEYS[1])";

/// The names are the main backend's, and the best state comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, VariantNames)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum RedisState {
    /// It accepts writes.
    Ready,
    /// It has not been reached yet.
    Connecting,
    /// It was ready, and is lost.
    Reconnecting,
    /// The service is shutting down.
    Disconnecting,
    /// The password, the certificate or `REDIS_MODE` is wrong: waiting will not help.
    End,
}

pub struct Node {
    name: String,
    pool: Pool<Manager>,
    state: watch::Sender<RedisState>,
    pub traffic: Traffic,
    cluster_seed: Option<ConnectionInfo>,
}

impl Node {
    pub(super) fn new(name: String, manager: Manager) -> Self {
        let traffic = manager.traffic.clone();
        let cluster_seed = manager.seed.clone();
        let pool = Pool::builder()
            .max_size(POOL_SIZE)
            .connection_timeout(RESPONSE_TIMEOUT)
            .retry_connection(false)
            .max_lifetime(None)
            .build_unchecked(manager);
        Self {
            name,
            pool,
            state: watch::Sender::new(RedisState::Connecting),
            traffic,
            cluster_seed,
        }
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

        let Ok(pooled) = self.pool.get().await else {
            self.traffic.note_failure();
            return Err(RedisFailure::Pool);
        };
        Ok(pooled.clone())
    }

    pub(super) fn start_probe(self: Arc<Self>, idle_interval: Option<Duration>, workers: &Workers) {
        let schedule = ProbeSchedule::new(&self.traffic, PROBE_INTERVAL, idle_interval);
        schedule.start("Redis probe", workers, move || {
            Arc::clone(&self).probe_and_log()
        });
    }

    async fn probe_and_log(self: Arc<Self>) -> bool {
        let before = self.state();
        let result = self.probe().await;

        if self.state() != before {
            match &result {
                Ok(()) => info!(node = self.name, "Redis is ready"),
                Err(failure) => warn!(node = self.name, cause = %failure, "Redis is unavailable"),
            }
        }
        result.is_ok()
    }

    pub(super) async fn probe(&self) -> Result<(), RedisFailure> {
        let mut result = self.check().await;

        // The Cluster client does not say when a certificate is the cause, so find that out.
        if result.is_err()
            && let Some(seed) = &self.cluster_seed
            && self.state() != RedisState::Ready
            && let Some(cause) = certificate::unnamed_address(seed).await
        {
            result = Err(cause);
        }

        self.state.send_modify(|state| {
            *state = match &result {
                Ok(()) => RedisState::Ready,
                Err(failure) if failure.is_misconfiguration() => RedisState::End,
                Err(_) if *state == RedisState::Connecting => RedisState::Connecting,
                Err(_) => RedisState::Reconnecting,
            }
        });
        result
    }

    async fn check(&self) -> Result<(), RedisFailure> {
        if self.pooled_connections() > 0 && self.state() == RedisState::Ready {
            match allows_locks(&mut self.connection().await?).await {
                // One dropped connection does not mean that the node is down.
                Err(RedisFailure::Redis(_)) => {}
                result => return result,
            }
        }

        // This connects outside the pool, which would hide a wrong password behind a time-out.
        let mut connection = self.pool.dedicated_connection().await?;
        allows_locks(&mut connection).await?;
        if self.state() != RedisState::Ready {
            let samples = (0..SAMPLE_KEYS).map(|number| read_sample(connection.clone(), number));
            try_join_all(samples).await?;
        }

        // The pool keeps the new connection, unless it is full.
        self.pool.add(connection).ok();
        Ok(())
    }
}

async fn allows_locks(connection: &mut Connection) -> Result<(), RedisFailure> {
    connection
        .run::<()>(redis::cmd("EVAL").arg(PROBE).arg(1).arg(PROBE_KEY))
        .await?;

    // Every master of a Cluster must answer.
    connection.shards().await?;
    Ok(())
}

async fn read_sample(mut connection: Connection, number: u32) -> Result<(), RedisFailure> {
    connection
        .run(redis::cmd("GET").arg(format!("{PROBE_KEY}:{number}")))
        .await
}
