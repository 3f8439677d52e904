//! Where Redis is, and how the lock and the cache use it.

use std::{fs, time::Duration};

use redis::ConnectionInfo;
use secrecy::SecretString;
use strum::{EnumString, VariantNames};

use super::{error::ConfigError, redis_url, source::Source};

#[cfg_attr(test, derive(Debug))]
pub struct RedisConfig {
    /// Never empty.
    pub servers: Vec<ConnectionInfo>,
    pub topology: RedisTopology,
    pub ca_pem: Option<Vec<u8>>,
    pub lock: LockConfig,
    /// Zero turns the cache off.
    pub cache_ttl: Duration,
}

#[cfg_attr(test, derive(Debug))]
pub enum RedisTopology {
    /// One server, or several that do not replicate (Redlock).
    Independent,
    Sentinel {
        master: String,
        username: Option<String>,
        password: Option<SecretString>,
    },
    Cluster,
}

#[derive(Clone, Copy)]
#[cfg_attr(test, derive(Debug))]
pub struct LockConfig {
    pub ttl: Duration,
    pub retry_count: usize,
    pub retry_delay: Duration,
}

#[derive(EnumString, VariantNames)]
#[strum(serialize_all = "lowercase")]
enum Mode {
    Single,
    Redlock,
    Sentinel,
    Cluster,
}

impl RedisConfig {
    pub fn read(source: &Source) -> Result<Self, ConfigError> {
        let servers = servers(source)?;
        let topology = topology(source, servers.len())?;
        let ca_pem = ca_pem(source)?;
        let lock = LockConfig {
            ttl: source.millis("REDIS_LOCK_TTL_MS", 10_000, 10..=3_600_000)?,
            retry_count: source.number("REDIS_LOCK_RETRY_COUNT", 3, 0..=1000)?,
            retry_delay: source.millis("REDIS_LOCK_RETRY_DELAY_MS", 200, 0..=60_000)?,
        };
        let cache_seconds = source.number("REDIS_CACHE_TTL_SECONDS", 2, 0..=31_536_000)?;

        Ok(Self {
            servers,
            topology,
            ca_pem,
            lock,
            cache_ttl: Duration::from_secs(cache_seconds),
        })
    }
}

fn servers(source: &Source) -> Result<Vec<ConnectionInfo>, ConfigError> {
    let mut urls = source.list("REDIS_URL");
    if urls.is_empty() {
        urls.push("redis://localhost:6379");
    }

    let mut servers: Vec<ConnectionInfo> = Vec::new();
    for url in urls {
        let server = redis_url::parse(url)?;
        // One server with two votes would fake a majority.
        if servers.iter().any(|known| known.addr() == server.addr()) {
            return Err(ConfigError::setting(
                "REDIS_URL",
                format!("names {} twice", server.addr()),
            ));
        }
        servers.push(server);
    }
    Ok(servers)
}

fn topology(source: &Source, server_count: usize) -> Result<RedisTopology, ConfigError> {
    match source.choice("REDIS_MODE")? {
        Some(Mode::Single) if server_count > 1 => Err(ConfigError::setting(
            "REDIS_MODE",
            "is single, but REDIS_URL names several servers",
        )),
        None | Some(Mode::Single | Mode::Redlock) => Ok(RedisTopology::Independent),
        Some(Mode::Cluster) => Ok(RedisTopology::Cluster),
        Some(Mode::Sentinel) => sentinel(source),
    }
}

fn sentinel(source: &Source) -> Result<RedisTopology, ConfigError> {
    let Some(master) = source.text("REDIS_SENTINEL_MASTER") else {
        return Err(ConfigError::setting(
            "REDIS_SENTINEL_MASTER",
            "is required when REDIS_MODE is sentinel",
        ));
    };
    let username = source.text("REDIS_SENTINEL_MASTER_USERNAME");
    let password = source.verbatim("REDIS_SENTINEL_MASTER_PASSWORD");

    Ok(RedisTopology::Sentinel {
        master: master.to_owned(),
        username: username.map(str::to_owned),
        password: password.map(SecretString::from),
    })
}

fn ca_pem(source: &Source) -> Result<Option<Vec<u8>>, ConfigError> {
    let Some(path) = source.text("REDIS_CA_FILE") else {
        return Ok(None);
    };

    match fs::read(path) {
        Ok(pem) => Ok(Some(pem)),
        Err(error) => Err(ConfigError::setting(
            "REDIS_CA_FILE",
            format!("cannot be read: {error}"),
        )),
    }
}
