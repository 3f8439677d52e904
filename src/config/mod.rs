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

use std::{net::SocketAddr, time::Duration};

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

const DEFAULT_MONGODB_URI: &str = "mongodb://localhost:27017/swiftchain";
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
        let address = HttpConfig::address(source)?;
        let chain = ChainConfig::read(source)?;
        let is_production = is_production(source, address);
        let http = HttpConfig::read(source, address, is_production)?;
        let auth = AuthConfig::read(source)?;
        let mongodb_uri = source.text("MONGODB_URI").unwrap_or(DEFAULT_MONGODB_URI);

        let mut warnings = source.warnings.clone();
        let traces = TracesConfig::read(source, &mut warnings);
        if let Some(warning) = auth.warning() {
            warnings.push(warning.to_owned());
        }

        Ok(Self {
            is_production,
            http,
            auth,
            mongodb_uri: mongodb_uri.into(),
            redis: RedisConfig::read(source)?,
            events: EventsConfig::read(source)?,
            log: LogConfig::read(source, is_production)?,
            policy: policy(source, chain.is_some())?,
            probe_interval: probe_interval(source)?,
            chain,
            traces,
            warnings,
        })
    }

    pub fn check_safe_to_serve(&self) -> Result<(), ConfigError> {
        self.auth
            .check_safe_to_serve(self.is_production, self.http.address.ip())
    }
}

fn policy(source: &Source, has_full_proof: bool) -> Result<Policy, ConfigError> {
    let seconds = source.number("ESCROW_LOCK_TTL_SECONDS", 86_400, 0..=TEN_YEARS_IN_SECONDS)?;
    let escrow_lifetime = match seconds {
        0 => None,
        _ => Some(Duration::from_secs(seconds)),
    };
    let needs_proof_of_delivery = source.parsed("REQUIRE_PROOF_OF_DELIVERY", "true or false")?;
    let trusts_customers = source.parsed("TRUST_CUSTOMER_REPORTS", "true or false")?;

    Ok(Policy {
        needs_proof_of_delivery,
        trusts_customers: trusts_customers.unwrap_or(false),
        has_full_proof,
        escrow_lifetime,
    })
}

fn is_production(source: &Source, address: SocketAddr) -> bool {
    let is_lenient = |name: &str| matches!(name.to_lowercase().as_str(), "development" | "test");

    if let Some(environment) = source.text("APP_ENV") {
        return !is_lenient(environment);
    }

    // The backend's sample file says development, so NODE_ENV must not be enough to open the
    // service to a network.
    if !address.ip().is_loopback() {
        return true;
    }
    source
        .text("NODE_ENV")
        .is_some_and(|environment| !is_lenient(environment))
}

fn probe_interval(source: &Source) -> Result<Option<Duration>, ConfigError> {
    if source.text("PROBE_INTERVAL_MS").is_none() {
        return Ok(None);
    }

    let interval = source.millis("PROBE_INTERVAL_MS", 0, 10..=3_600_000)?;
    Ok(Some(interval))
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

    use super::*;

    #[test]
    fn every_value_in_the_example_is_the_default() {
        // With the optional parts on, so that their defaults count too.
        let optional = "STELLAR_RPC_URL=http://node\n\
            ESCROW_CONTRACT_ID=CCUEG6CDZLJO4FZ2CETCWQ65BDRESPMU32JQZPV32XWULAN73B2LUDJ5\n";

        let defaults = settings_in(optional);
        let example = settings_in(&format!("{EXAMPLE}{optional}"));

        assert_eq!(defaults, example);
    }

    fn settings_in(file: &str) -> String {
        let source = Source::of(file.as_bytes(), std::iter::empty()).unwrap();
        let config = Config::read(&source).unwrap();
        format!("{config:#?} {}", config.mongodb_uri.expose_secret())
    }
}
