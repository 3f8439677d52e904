//! Settings, checked once at start-up. `docs/configuration.md` describes each.

mod auth;
mod chain;
mod dotenv;
mod error;
mod events;
mod http;
mod log;
mod redis;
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
    /// None leaves each probe at its own.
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
        let environment = source.text("APP_ENV").or(source.text("NODE_ENV")).unwrap_or("development");
        let is_production = !matches!(environment.to_lowercase().as_str(), "development" | "test");
        let mut warnings = source.warnings.clone();
        let mut config = Self {
            is_production,
            http: HttpConfig::read(source, is_production)?,
            auth: AuthConfig::read(source)?,
            mongodb_uri: source.text("MONGODB_URI").unwrap_or("mongodb://localhost:27017/swiftchain").into(),
            redis: RedisConfig::read(source)?,
            chain: ChainConfig::read(source)?,
            events: EventsConfig::read(source)?,
            log: LogConfig::read(source, is_production)?,
            policy: policy(source)?,
            traces: TracesConfig::read(source, &mut warnings),
            probe_interval: source
                .text("PROBE_INTERVAL_MS")
                .map(|_| source.millis("PROBE_INTERVAL_MS", 0, 10..=3_600_000))
                .transpose()?,
            warnings,
        };
        config.warnings.extend(config.auth.warning().map(str::to_owned));
        if config.chain.is_none() && source.has_foreign("SOROBAN_RPC_URL") {
            let warning = "SOROBAN_RPC_URL is set and STELLAR_RPC_URL is not: the backend asks a Stellar node, and this service does not";
            config.warnings.push(warning.to_owned());
        }
        if config.chain.as_ref().is_some_and(|chain| !chain.contracts.is_empty() && chain.assets.is_empty()) {
            let warning = "STELLAR_ASSETS is not set, so staff can record a funding in any asset, and anyone can issue one called USDC";
            config.warnings.push(warning.to_owned());
        }
        if is_production {
            config.warnings.extend(config.protections_off().map(str::to_owned));
        }
        Ok(config)
    }

    fn protections_off(&self) -> impl Iterator<Item = &'static str> + use<> {
        [
            (
                self.chain.is_none(),
                "Chain verification is off, so any text passes as a transaction hash; set STELLAR_RPC_URL",
            ),
            (
                !self.policy.needs_proof_of_delivery,
                "Proof of delivery is off, so a release needs none; set REQUIRE_PROOF_OF_DELIVERY=true",
            ),
        ]
        .into_iter()
        .filter_map(|(is_off, warning)| is_off.then_some(warning))
    }
}

fn policy(source: &Source) -> Result<Policy, ConfigError> {
    let lifetime = source.number("ESCROW_LOCK_TTL_SECONDS", 86_400, 0..=TEN_YEARS_IN_SECONDS)?;
    Ok(Policy {
        needs_proof_of_delivery: source
            .parsed("REQUIRE_PROOF_OF_DELIVERY", "true or false")?
            .unwrap_or(false),
        has_full_proof: !source.list("STELLAR_CONTRACT_IDS").is_empty(),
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
        let optional = "STELLAR_RPC_URL=http://node\n";
        let [defaults, example] = [optional.to_owned(), format!("{EXAMPLE}{optional}")].map(|file| {
            let config = Config::read(&Source::of(file.as_bytes(), std::iter::empty()).unwrap()).unwrap();
            format!("{config:#?} {}", config.mongodb_uri.expose_secret())
        });
        assert_eq!(defaults, example);
    }
}
