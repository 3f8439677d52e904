//! How bb8 opens a connection in each Redis mode.
//!
//! A single server, and so each Redlock node, is reached through bb8-redis's manager. That crate
//! has none for Sentinel or Cluster. [`Manager`] adds the same time-out and health checks to all
//! three.

use std::time::Duration;

use bb8_redis::{RedisConnectionManager, bb8::ManageConnection};
use redis::{
    Client, ConnectionAddr, ConnectionInfo, RedisResult, TlsCertificates, TlsMode,
    cluster::ClusterClient,
    io::tcp::TcpSettings,
    sentinel::{SentinelClient, SentinelClientBuilder, SentinelServerType},
};
use secrecy::ExposeSecret;
use tokio::{sync::Mutex, time::timeout};

use super::{
    connection::{Connection, Link, RESPONSE_TIMEOUT},
    error::RedisFailure,
};
use crate::{
    config::{ConfigError, RedisConfig, RedisTopology},
    runtime::Traffic,
};

/// Long enough to pass over a silent sentinel or seed, which takes the client a second.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(2500);
/// Enough to follow `MOVED` and then `ASK`. The client's own default is 16.
const CLUSTER_RETRIES: u32 = 3;
const CLUSTER_RETRY_WAIT_MS: (u64, u64) = (10, 50);

pub struct Manager {
    client: Target,
    pub traffic: Traffic,
    /// The first URL of a Cluster.
    pub seed: Option<ConnectionInfo>,
}

impl Manager {
    fn new(client: Target) -> Self {
        Self {
            client,
            traffic: Traffic::default(),
            seed: None,
        }
    }
}

enum Target {
    Server(RedisConnectionManager),
    Sentinel(Mutex<SentinelClient>),
    Cluster(ClusterClient),
}

impl Target {
    async fn connect(&self) -> RedisResult<Link> {
        match self {
            Self::Server(server) => server.connect().await.map(Link::Server),
            Self::Sentinel(client) => {
                let mut client = client.lock().await;
                client.get_async_connection().await.map(Link::Server)
            }
            Self::Cluster(client) => client.get_async_connection().await.map(Link::Cluster),
        }
    }
}

impl ManageConnection for Manager {
    type Connection = Connection;
    type Error = RedisFailure;

    async fn connect(&self) -> Result<Connection, RedisFailure> {
        let link = timeout(CONNECT_TIMEOUT, self.client.connect())
            .await
            .map_err(|_| RedisFailure::Timeout)??;
        Ok(Connection::new(link, self.traffic.clone()))
    }

    // bb8-redis would send a PING here. That doubles the round trips, and a demoted master passes
    // it.
    async fn is_valid(&self, connection: &mut Connection) -> Result<(), RedisFailure> {
        if connection.is_broken() {
            Err(RedisFailure::Pool)
        } else {
            Ok(())
        }
    }

    fn has_broken(&self, connection: &mut Connection) -> bool {
        connection.is_broken()
    }
}

/// Each node's manager, under a name that holds no password.
pub fn for_each_node(config: &RedisConfig) -> Result<Vec<(String, Manager)>, ConfigError> {
    let certificates = config.ca_pem.clone().map(|pem| TlsCertificates {
        client_tls: None,
        root_cert: Some(pem),
    });

    let servers = &config.servers;
    let nodes = match &config.topology {
        RedisTopology::Independent => servers
            .iter()
            .map(|info| server(info, certificates.clone()))
            .collect(),
        RedisTopology::Cluster => cluster(servers, certificates).map(|node| vec![node]),
        RedisTopology::Sentinel {
            master,
            username,
            password,
        } => {
            let login = password
                .as_ref()
                .map(|password| (username.as_deref(), password.expose_secret()));
            sentinel(servers, master, login, certificates).map(|node| vec![node])
        }
    };

    nodes.map_err(|error| {
        ConfigError::setting(
            "REDIS_URL",
            format!("or REDIS_CA_FILE cannot be used: {error}"),
        )
    })
}

fn no_delay() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}

fn direct(
    info: &ConnectionInfo,
    certificates: Option<TlsCertificates>,
) -> RedisResult<ConnectionInfo> {
    let info = info.clone().set_tcp_settings(no_delay());
    let Some(certificates) = certificates else {
        return Ok(info);
    };

    let client = Client::build_with_tls(info, certificates)?;
    Ok(client.get_connection_info().clone())
}

fn server(
    info: &ConnectionInfo,
    certificates: Option<TlsCertificates>,
) -> RedisResult<(String, Manager)> {
    let info = direct(info, certificates)?;
    let name = info.addr().to_string();
    let target = Target::Server(RedisConnectionManager::new(info)?);
    Ok((name, Manager::new(target)))
}

fn cluster(
    seeds: &[ConnectionInfo],
    certificates: Option<TlsCertificates>,
) -> RedisResult<(String, Manager)> {
    let seed = seeds
        .first()
        .and_then(|seed| direct(seed, certificates.clone()).ok());

    let mut builder = ClusterClient::builder(seeds.to_vec())
        .retries(CLUSTER_RETRIES)
        .min_retry_wait(CLUSTER_RETRY_WAIT_MS.0)
        .max_retry_wait(CLUSTER_RETRY_WAIT_MS.1)
        .response_timeout(RESPONSE_TIMEOUT)
        .tcp_settings(no_delay());
    if let Some(certificates) = certificates {
        builder = builder.certs(certificates);
    }

    let target = Target::Cluster(builder.build()?);
    let manager = Manager {
        seed,
        ..Manager::new(target)
    };
    Ok(("cluster".to_owned(), manager))
}

/// The first URL's login serves the sentinels and, unless it has one of its own, the master.
fn sentinel(
    sentinels: &[ConnectionInfo],
    master: &str,
    master_login: Option<(Option<&str>, &str)>,
    certificates: Option<TlsCertificates>,
) -> RedisResult<(String, Manager)> {
    let addresses = sentinels.iter().map(|info| info.addr().clone());
    let mut builder = SentinelClientBuilder::new(addresses, master, SentinelServerType::Master)?
        .set_client_to_redis_tcp_settings(no_delay());

    let settings = sentinels
        .first()
        .map(|info| info.redis_settings().clone())
        .unwrap_or_default();
    let login = settings
        .password()
        .map(|password| (settings.username(), password));
    if let Some((username, password)) = login {
        builder = builder.set_client_to_sentinel_password(password);
        if let Some(username) = username {
            builder = builder.set_client_to_sentinel_username(username);
        }
    }
    if let Some((username, password)) = master_login.or(login) {
        builder = builder.set_client_to_redis_password(password);
        if let Some(username) = username {
            builder = builder.set_client_to_redis_username(username);
        }
    }

    let uses_tls = sentinels
        .iter()
        .any(|info| matches!(info.addr(), ConnectionAddr::TcpTls { .. }));
    if uses_tls {
        builder = builder.set_client_to_redis_tls_mode(TlsMode::Secure);
    }
    if let Some(certificates) = certificates {
        builder = builder
            .set_client_to_sentinel_certificates(certificates.clone())
            .set_client_to_redis_certificates(certificates);
    }

    let client = builder.set_client_to_redis_db(settings.db()).build()?;
    let manager = Manager::new(Target::Sentinel(Mutex::new(client)));
    Ok((format!("sentinel master {master}"), manager))
}
