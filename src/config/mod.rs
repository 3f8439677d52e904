//! Settings, checked once at start-up. `docs/configuration.md` describes each.

mod auth;
mod chain;
mod http;
mod log;
mod redis;
mod source;

use secrecy::SecretString;

pub use self::{
    auth::AuthConfig,
    chain::ChainConfig,
    http::HttpConfig,
    log::{LogConfig, LogFormat},
    redis::{LockConfig, RedisConfig, RedisTopology},
    source::{ConfigError, Source},
};

pub struct Config {
    pub is_production: bool,
    pub http: HttpConfig,
    pub auth: AuthConfig,
    pub mongodb_uri: SecretString,
    pub redis: RedisConfig,
    pub chain: Option<ChainConfig>,
    pub log: LogConfig,
    pub require_proof_of_delivery: bool,
}

impl Config {
    pub fn load() -> Result<Self, ConfigError> {
        let source = Source::load()?;
        let environment = source.text("APP_ENV").or(source.text("NODE_ENV")).unwrap_or("development");
        let is_production = !matches!(environment.to_lowercase().as_str(), "development" | "test");
        Ok(Self {
            is_production,
            http: HttpConfig::read(&source)?,
            auth: AuthConfig::read(&source)?,
            mongodb_uri: source.text("MONGODB_URI").unwrap_or("mongodb://localhost:27017/swiftchain").into(),
            redis: RedisConfig::read(&source)?,
            chain: ChainConfig::read(&source)?,
            log: LogConfig::read(&source, is_production)?,
            require_proof_of_delivery: source
                .parsed("REQUIRE_PROOF_OF_DELIVERY", "true or false")?
                .unwrap_or(false),
        })
    }
}
