//! The event feed and webhooks.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use secrecy::SecretSlice;
use url::Url;

use super::{error::ConfigError, source::Source};

const MAX_RECEIVERS: usize = 16;
/// The specification asks for 24 to 64.
const MIN_KEY_BYTES: usize = 24;

#[cfg_attr(test, derive(Debug))]
pub struct EventsConfig {
    pub retention: Duration,
    /// These may hold credentials, so they are never shown whole.
    pub receivers: Vec<Url>,
    /// One list for all receivers, or one for each.
    pub signing_keys: Vec<Vec<SecretSlice<u8>>>,
}

impl EventsConfig {
    pub fn read(source: &Source) -> Result<Self, ConfigError> {
        let runs_on = |text: &&str| {
            text.split([' ', '\t', '\r', '\n', ';'])
                .skip(1)
                .any(|rest| rest.contains("://"))
        };
        if source.list("WEBHOOK_URL").iter().any(runs_on) {
            return Err(ConfigError::setting(
                "WEBHOOK_URL",
                "has URLs with only a space or a semicolon between them; use commas",
            ));
        }
        let is_web = |url: &Url| matches!(url.scheme(), "http" | "https");
        let receivers: Option<Vec<Url>> = source
            .list("WEBHOOK_URL")
            .into_iter()
            .map(|text| Url::parse(text).ok().filter(is_web))
            .collect();
        let receivers = receivers.filter(|all| all.len() <= MAX_RECEIVERS);
        let receivers = receivers.ok_or_else(|| {
            ConfigError::setting(
                "WEBHOOK_URL",
                "must list up to 16 http:// or https:// URLs, with commas",
            )
        })?;
        // Without a receiver, the variable may be the backend's own.
        let signing_keys = if receivers.is_empty() {
            Vec::new()
        } else {
            signing_keys(source, receivers.len())?
        };
        let days: u64 = source.number("EVENT_RETENTION_DAYS", 30, 1..=3650)?;
        Ok(Self {
            retention: Duration::from_secs(days * 24 * 60 * 60),
            receivers,
            signing_keys,
        })
    }
}

fn signing_keys(
    source: &Source,
    receivers: usize,
) -> Result<Vec<Vec<SecretSlice<u8>>>, ConfigError> {
    let lists: Vec<&str> = source
        .text("WEBHOOK_SECRET")
        .unwrap_or_default()
        .trim_end_matches(';')
        .split(';')
        .collect();
    if ![1, receivers].contains(&lists.len()) {
        return Err(ConfigError::setting(
            "WEBHOOK_SECRET",
            format!(
                "has {} parts between semicolons, and WEBHOOK_URL has {receivers} receivers",
                lists.len()
            ),
        ));
    }
    lists.into_iter().map(keys_in).collect()
}

fn keys_in(list: &str) -> Result<Vec<SecretSlice<u8>>, ConfigError> {
    let decode = |secret: &str| {
        BASE64_STANDARD
            .decode(secret.strip_prefix("whsec_").unwrap_or(secret))
            .ok()
            .filter(|key| key.len() >= MIN_KEY_BYTES)
    };
    let keys: Option<Vec<_>> = list
        .split(',')
        .map(str::trim)
        .filter(|secret| !secret.is_empty())
        .map(|secret| decode(secret).map(SecretSlice::from))
        .collect();
    keys.filter(|keys| !keys.is_empty()).ok_or_else(|| {
        let problem = "is required with WEBHOOK_URL, as whsec_ and at least 24 bytes in base64. Make one with: echo whsec_$(openssl rand -base64 32)";
        ConfigError::setting("WEBHOOK_SECRET", problem)
    })
}
