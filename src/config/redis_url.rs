//! One URL of `REDIS_URL`, read as the backend's ioredis reads it.
//!
//! ioredis takes options from the query too, unless the rest of the URL overrules them. Both
//! programs must lock in the same place, so an option that moves the lock is either honoured or
//! stops start-up.

use std::{collections::HashMap, net::SocketAddr};

use redis::{ConnectionInfo, IntoConnectionInfo};
use url::Url;

use super::error::ConfigError;

const DEFAULT_PORT: u16 = 6379;

/// Options that this service cannot follow, each with what to do instead.
const REFUSED_OPTIONS: [(&str, &str); 3] = [
    (
        "keyPrefix",
        "remove it here and in the backend, and use a database number instead",
    ),
    ("path", "name the server by its host and port"),
    ("sentinels", "list them as URLs, with REDIS_MODE=sentinel"),
];

type Options = HashMap<String, String>;

pub fn parse(text: &str) -> Result<ConnectionInfo, ConfigError> {
    let mut url = Url::parse(text).map_err(|_| malformed())?;
    // A socket's URL is not the backend's, and the client reads its query by itself.
    if !matches!(url.scheme(), "redis" | "rediss") {
        return url.into_connection_info().map_err(|_| malformed());
    }

    // If an option is repeated, the last value counts. A blank value counts as unset.
    let mut options: Options = url.query_pairs().into_owned().collect();
    options.retain(|_, value| !value.is_empty());

    if url.port().is_none()
        && let Some(port) = options.get("port")
    {
        let port = port
            .parse()
            .map_err(|_| bad_option("port", "give a whole number"))?;
        url.set_port(Some(port)).map_err(|()| malformed())?;
    }
    if matches!(url.path(), "" | "/")
        && let Some(db) = options.get("db")
    {
        let db: u32 = db
            .parse()
            .map_err(|_| bad_option("db", "give a whole number"))?;
        url.set_path(&format!("/{db}"));
    }
    check_followable(&url, &options)?;

    let has_login = !url.username().is_empty() || url.password().is_some();
    let server = url.into_connection_info().map_err(|_| malformed())?;
    if has_login {
        return Ok(server);
    }

    let mut settings = server.redis_settings().clone();
    if let Some(username) = options.get("username") {
        settings = settings.set_username(username);
    }
    if let Some(password) = options.get("password") {
        settings = settings.set_password(password);
    }
    Ok(server.set_redis_settings(settings))
}

fn check_followable(url: &Url, options: &Options) -> Result<(), ConfigError> {
    for (name, advice) in REFUSED_OPTIONS {
        if options.contains_key(name) {
            return Err(bad_option(name, advice));
        }
    }

    // Any value turns TLS on in ioredis, even `false`.
    if options.contains_key("tls") && url.scheme() == "redis" {
        return Err(bad_option("tls", "remove it, and write rediss:// for TLS"));
    }

    // This service tries every address of a host, so it keeps to a family only if the host has no
    // other.
    let is_other_family = match options.get("family").map(String::as_str) {
        Some("4") => SocketAddr::is_ipv6,
        Some("6") => SocketAddr::is_ipv4,
        _ => return Ok(()),
    };
    let addresses = url.socket_addrs(|| Some(DEFAULT_PORT)).unwrap_or_default();
    if addresses.iter().any(is_other_family) {
        return Err(bad_option(
            "family",
            "the host has addresses of the other family too, so name one address",
        ));
    }
    Ok(())
}

fn malformed() -> ConfigError {
    let problem = "must hold URLs such as redis://user:password@host:6379, with commas; \
                   percent-encode special characters in a password";
    ConfigError::setting("REDIS_URL", problem)
}

fn bad_option(name: &str, advice: &str) -> ConfigError {
    ConfigError::setting(
        "REDIS_URL",
        format!("has the option {name}, which cannot be followed as it is: {advice}"),
    )
}
