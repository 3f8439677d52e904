//! Settings, checked once at start-up. `docs/configuration.md` describes each.

mod auth;
mod chain;
mod dotenv;
mod error;
mod events;
mod http;
mod log;
mod redis;
mod redis_url;
mod secret_files;
mod source;
mod traces;

use std::time::Duration;

use secrecy::SecretString;

pub use self::{
    auth::AuthConfig,
    chain::ChainConfig,
    error::ConfigError,
    events::EventsConfig,
    http::HttpConfig,
    log::{LogConfig, LogFormat},
    redis::{LockConfig, RedisConfig, RedisTopology},
    source::{EXAMPLE, Source},
    traces::TracesConfig,
};
use crate::domain::Policy;

const TEN_YEARS_IN_SECONDS: u64 = 315_360_000;

#[cfg_attr(test, derive(Debug))]
pub struct Config {
    pub is_production: bool,
    pub http: HttpConfig,
    pub auth: AuthConfig,
    pub mongodb_uri: SecretString,
    pub redis: RedisConfig,
    pub chain: Option<ChainConfig>,
    pub events: EventsConfig,
    pub log: LogConfig,
    pub traces: Option<TracesConfig>,
    /// Without it, each probe keeps its own interval.
    pub probe_interval: Option<Duration>,
    pub policy: Policy,
    /// What is allowed but probably not meant, to be logged at start.
    pub warnings: Vec<String>,
}

impl Config {
    pub fn load() -> Result<Self, ConfigError> {
        Self::read(&Source::load()?)
    }

    fn read(source: &Source) -> Result<Self, ConfigError> {
        let (address, chain) = (HttpConfig::address(source)?, ChainConfig::read(source)?);
        let is_lenient =
            |name: &str| matches!(name.to_lowercase().as_str(), "development" | "test");
        // The backend's sample file says development, so NODE_ENV cannot open the service to a network.
        let is_production = match source.text("APP_ENV") {
            Some(environment) => !is_lenient(environment),
            None => !address.ip().is_loopback() || !source.text("NODE_ENV").is_none_or(is_lenient),
        };
        let mut warnings = source.warnings.clone();
        let mut config = Self {
            is_production,
            http: HttpConfig::read(source, address, is_production)?,
            auth: AuthConfig::read(source)?,
            mongodb_uri: source
                .text("MONGODB_URI")
                .unwrap_or("mongodb://localhost:27017/swiftchain")
                .into(),
            redis: RedisConfig::read(source)?,
            events: EventsConfig::read(source)?,
            log: LogConfig::read(source, is_production)?,
            policy: policy(source, chain.is_some())?,
            chain,
            traces: TracesConfig::read(source, &mut warnings),
            probe_interval: source
                .text("PROBE_INTERVAL_MS")
                .map(|_| source.millis("PROBE_INTERVAL_MS", 0, 10..=3_600_000))
                .transpose()?,
            warnings,
        };
        config
            .warnings
            .extend(config.auth.warning().map(str::to_owned));
        Ok(config)
    }

    pub fn check_safe_to_serve(&self) -> Result<(), ConfigError> {
        self.auth
            .check_safe_to_serve(self.is_production, self.http.address.ip())
    }
}

fn policy(source: &Source, has_full_proof: bool) -> Result<Policy, ConfigError> {
    let lifetime = source.number("ESCROW_LOCK_TTL_SECONDS", 86_400, 0..=TEN_YEARS_IN_SECONDS)?;
    Ok(Policy {
        needs_proof_of_delivery: source.parsed("REQUIRE_PROOF_OF_DELIVERY", "true or false")?,
        trusts_customers: source
            .parsed("TRUST_CUSTOMER_REPORTS", "true or false")?
            .unwrap_or(false),
        has_full_proof,
        escrow_lifetime: (lifetime > 0).then(|| Duration::from_secs(lifetime)),
    })
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

    use super::*;

    #[test]
    fn every_value_in_the_example_is_the_default() {
        // With the optional parts on, so that their defaults count too.
        let optional = "STELLAR_RPC_URL=http://node\nESCROW_CONTRACT_ID=CCUEG6CDZLJO4FZ2CETCWQ65BDRESPMU32JQZPV32XWULAN73B2LUDJ5\n";
        let [defaults, example] =
            [optional.to_owned(), format!("{EXAMPLE}{optional}")].map(|file| {
                let config =
                    Config::read(&Source::of(file.as_bytes(), std::iter::empty()).unwrap())
                        .unwrap();
                format!("{config:#?} {}", config.mongodb_uri.expose_secret())
            });
        assert_eq!(defaults, example);
    }
}
