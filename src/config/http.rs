//! The listener and its limits.

use std::{
    net::{SocketAddr, ToSocketAddrs},
    time::Duration,
};

use url::{Position, Url};

use super::{error::ConfigError, source::Source};

#[cfg_attr(test, derive(Debug))]
pub struct HttpConfig {
    pub address: SocketAddr,
    pub request_timeout: Duration,
    pub keep_alive_timeout: Duration,
    /// How long it goes on serving after SIGTERM.
    pub shutdown_delay: Duration,
    pub max_in_flight: usize,
    /// As a browser sends them, or `*`.
    pub cors_origins: Vec<String>,
}

impl HttpConfig {
    pub fn address(source: &Source) -> Result<SocketAddr, ConfigError> {
        let host = source.text("HOST").unwrap_or("127.0.0.1");
        let host = host.trim_matches(['[', ']']);
        let port = source.number("PORT", 3000, 0..=u16::MAX)?;

        // Prefer IPv4 if the host has addresses of both families.
        if let Ok(addresses) = (host, port).to_socket_addrs()
            && let Some(address) = addresses.min_by_key(SocketAddr::is_ipv6)
        {
            return Ok(address);
        }

        Err(ConfigError::setting(
            "HOST",
            "must be an IP address or a host name, without a port",
        ))
    }

    pub fn read(
        source: &Source,
        address: SocketAddr,
        is_production: bool,
    ) -> Result<Self, ConfigError> {
        let default_delay = if is_production { 5000 } else { 0 };
        let origins = source.list("CORS_ORIGIN");

        Ok(Self {
            address,
            request_timeout: source.millis("REQUEST_TIMEOUT_MS", 8000, 100..=600_000)?,
            keep_alive_timeout: source.millis("KEEP_ALIVE_TIMEOUT_MS", 75_000, 100..=86_400_000)?,
            shutdown_delay: source.millis("SHUTDOWN_DELAY_MS", default_delay, 0..=600_000)?,
            max_in_flight: source.number("MAX_IN_FLIGHT", 512, 1..=4096)?,
            cors_origins: origins.into_iter().map(origin).collect::<Result<_, _>>()?,
        })
    }
}

/// A browser's `Origin` is compared as text, so anything that no browser sends would match nothing.
fn origin(text: &str) -> Result<String, ConfigError> {
    if text == "*" {
        return Ok(text.to_owned());
    }
    if text.contains('*') {
        let problem = "takes no wildcard inside an origin; list each origin, with commas";
        return Err(ConfigError::setting("CORS_ORIGIN", problem));
    }

    let is_bare = |url: &Url| {
        let login = &url[Position::BeforeUsername..Position::BeforeHost];
        url.has_host() && login.is_empty() && matches!(&url[Position::BeforePath..], "" | "/")
    };
    match Url::parse(text) {
        Ok(url) if is_bare(&url) => Ok(url[..Position::BeforePath].to_owned()),
        _ => Err(ConfigError::setting(
            "CORS_ORIGIN",
            "must list origins such as https://app.example.com, with commas and without paths",
        )),
    }
}
