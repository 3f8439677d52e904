//! Finds out whether a TLS Cluster announces addresses that its certificate does not name. The Cluster
//! client reports only that it has no connections.

use std::time::Duration;

use redis::{Client, ConnectionAddr, ConnectionInfo, Value};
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
    let connect = async |info| Client::open(info)?.get_multiplexed_async_connection().await;
    let slots: Value = redis::cmd("CLUSTER")
        .arg("SLOTS")
        .query_async(&mut connect(seed.clone()).await.ok()?)
        .await
        .ok()?;
    // Each range is its first slot, its last, and then its master's host and port.
    let [host, port, ..] = slots
        .as_sequence()?
        .first()?
        .as_sequence()?
        .get(2)?
        .as_sequence()?
    else {
        return None;
    };
    let (host, port) = (
        redis::from_redis_value_ref(host).ok()?,
        redis::from_redis_value_ref(port).ok()?,
    );
    let master = ConnectionAddr::TcpTls {
        host,
        port,
        insecure,
        tls_params,
    };
    let error = connect(seed.clone().set_addr(master.clone())).await.err()?;
    error
        .to_string()
        .contains("certificate")
        .then(|| RedisFailure::UnnamedAddress(master.to_string()))
}
