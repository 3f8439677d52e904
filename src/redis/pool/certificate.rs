//! Finds out whether a TLS Cluster announces addresses that its certificate does not name. The
//! Cluster client reports only that it has no connections.

use std::time::Duration;

use redis::{
    Client, ConnectionAddr, ConnectionInfo, RedisResult, Value, aio::MultiplexedConnection,
};
use tokio::time::timeout;

use super::error::RedisFailure;

const TIMEOUT: Duration = Duration::from_secs(1);

pub async fn unnamed_address(seed: &ConnectionInfo) -> Option<RedisFailure> {
    timeout(TIMEOUT, try_first_master(seed)).await.ok()?
}

async fn try_first_master(seed: &ConnectionInfo) -> Option<RedisFailure> {
    let ConnectionAddr::TcpTls {
        insecure,
        tls_params,
        ..
    } = seed.addr().clone()
    else {
        return None;
    };

    let (host, port) = first_master(seed).await?;
    let master = ConnectionAddr::TcpTls {
        host,
        port,
        insecure,
        tls_params,
    };

    match connect(seed.clone().set_addr(master.clone())).await {
        Err(error) if error.to_string().contains("certificate") => {
            Some(RedisFailure::UnnamedAddress(master.to_string()))
        }
        _ => None,
    }
}

/// The host and port that the Cluster announces for its first range of slots.
async fn first_master(seed: &ConnectionInfo) -> Option<(String, u16)> {
    let mut connection = connect(seed.clone()).await.ok()?;
    let slots: Value = redis::cmd("CLUSTER")
        .arg("SLOTS")
        .query_async(&mut connection)
        .await
        .ok()?;

    // Each range is its first slot, its last, and then its master's host and port.
    let range = slots.as_sequence()?.first()?;
    let master = range.as_sequence()?.get(2)?;
    let [host, port, ..] = master.as_sequence()? else {
        return None;
    };

    let host = redis::from_redis_value_ref(host).ok()?;
    let port = redis::from_redis_value_ref(port).ok()?;
    Some((host, port))
}

async fn connect(info: ConnectionInfo) -> RedisResult<MultiplexedConnection> {
    Client::open(info)?.get_multiplexed_async_connection().await
}
