//! One connection type over a server and a Cluster, which knows when it has gone bad.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use redis::{
    Cmd, ErrorKind, FromRedisValue, RedisError, RedisResult, ServerErrorKind,
    aio::MultiplexedConnection,
    cluster_async::ClusterConnection,
    cluster_routing::{MultipleNodeRoutingInfo, RoutingInfo, SingleNodeRoutingInfo},
};
use tokio::time::timeout;

use super::error::RedisFailure;
use crate::runtime::Traffic;

pub const RESPONSE_TIMEOUT: Duration = Duration::from_millis(500);

/// Clones share one socket, so concurrent commands are pipelined and keep their order.
#[derive(Clone)]
pub struct Connection {
    link: Link,
    is_broken: Arc<AtomicBool>,
    traffic: Traffic,
}

#[derive(Clone)]
pub(super) enum Link {
    Server(MultiplexedConnection),
    Cluster(ClusterConnection),
}

/// One of the servers that hold a node's keys. Only a Cluster has several, and addresses them.
pub struct Shard(Option<(String, u16)>);

impl Shard {
    /// `address` is `host:port`.
    fn at(address: &str) -> Option<Self> {
        let (host, port) = address.rsplit_once(':')?;
        let port = port.parse().ok()?;
        Some(Self(Some((host.to_owned(), port))))
    }
}

impl Connection {
    pub(super) fn new(link: Link, traffic: Traffic) -> Self {
        Self {
            link,
            is_broken: Arc::default(),
            traffic,
        }
    }

    pub fn is_broken(&self) -> bool {
        self.is_broken.load(Ordering::Relaxed)
    }

    pub async fn run<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T, RedisFailure> {
        let reply = match &mut self.link {
            Link::Server(server) => watch(&self.is_broken, command.query_async(server))
                .await
                .map_err(RedisFailure::outside_cluster_mode),
            Link::Cluster(cluster) => {
                watch(&self.is_broken, Box::pin(command.query_async(cluster))).await
            }
        };

        if reply.is_err() {
            self.traffic.note_failure();
        }
        reply
    }

    /// Fails unless every master of a Cluster answers.
    pub async fn shards(&mut self) -> Result<Vec<Shard>, RedisFailure> {
        let Link::Cluster(cluster) = &mut self.link else {
            return Ok(vec![Shard(None)]);
        };

        let ping = redis::cmd("PING");
        let every_master = RoutingInfo::MultiNode((MultipleNodeRoutingInfo::AllMasters, None));
        let replies: HashMap<String, String> =
            watch(&self.is_broken, route(cluster, &ping, every_master)).await?;

        let addresses = replies.keys();
        Ok(addresses.filter_map(|address| Shard::at(address)).collect())
    }

    pub async fn run_on<T: FromRedisValue>(
        &mut self,
        shard: &Shard,
        command: &Cmd,
    ) -> Result<T, RedisFailure> {
        let (Link::Cluster(cluster), Some((host, port))) = (&mut self.link, shard.0.clone()) else {
            return self.run(command).await;
        };
        let address = RoutingInfo::SingleNode(SingleNodeRoutingInfo::ByAddress { host, port });
        watch(&self.is_broken, route(cluster, command, address)).await
    }
}

async fn route<T: FromRedisValue>(
    cluster: &mut ClusterConnection,
    command: &Cmd,
    to: RoutingInfo,
) -> RedisResult<T> {
    let reply = cluster
        .route_command(command.clone(), to)
        .await?
        .extract_error()?;
    Ok(redis::from_redis_value(reply)?)
}

/// Bounds a call, and marks its connection for eviction when the failure is the connection's.
async fn watch<T>(
    is_broken: &AtomicBool,
    call: impl Future<Output = RedisResult<T>>,
) -> Result<T, RedisFailure> {
    match timeout(RESPONSE_TIMEOUT, call).await {
        Ok(Ok(reply)) => Ok(reply),
        Ok(Err(error)) => {
            if needs_new_connection(&error) {
                is_broken.store(true, Ordering::Relaxed);
            }
            Err(error.into())
        }
        Err(_) => {
            is_broken.store(true, Ordering::Relaxed);
            Err(RedisFailure::Timeout)
        }
    }
}

/// A demoted master keeps its connections open and answers `READONLY`.
fn needs_new_connection(error: &RedisError) -> bool {
    error.is_io_error()
        || error.is_unrecoverable_error()
        // Redis 6 wraps a script's error in text of its own.
        || error.kind() == ErrorKind::Server(ServerErrorKind::ReadOnly)
        || error.detail().is_some_and(|detail| detail.contains("READONLY"))
}
