//! The event feed and webhooks.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use secrecy::SecretSlice;
use url::Url;

use super::{
    error::ConfigError,
    source::{Source, web_url},
};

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
        let receivers = receivers(source)?;

        // Without a receiver, WEBHOOK_SECRET may be the backend's own.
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

fn receivers(source: &Source) -> Result<Vec<Url>, ConfigError> {
    let listed = source.list("WEBHOOK_URL");
    if listed.iter().any(|text| holds_several_urls(text)) {
        return Err(ConfigError::setting(
            "WEBHOOK_URL",
            "has URLs with only a space or a semicolon between them; use commas",
        ));
    }

    let urls: Option<Vec<Url>> = listed.into_iter().map(web_url).collect();
    match urls {
        Some(urls) if urls.len() <= MAX_RECEIVERS => Ok(urls),
        _ => Err(ConfigError::setting(
            "WEBHOOK_URL",
            "must list up to 16 http:// or https:// URLs, with commas",
        )),
    }
}

fn holds_several_urls(text: &str) -> bool {
    text.split([' ', '\t', '\r', '\n', ';'])
        .skip(1)
        .any(|rest| rest.contains("://"))
}

fn signing_keys(
    source: &Source,
    receivers: usize,
) -> Result<Vec<Vec<SecretSlice<u8>>>, ConfigError> {
    let text = source.text("WEBHOOK_SECRET").unwrap_or_default();
    let lists: Vec<&str> = text.trim_end_matches(';').split(';').collect();

    let parts = lists.len();
    if parts != 1 && parts != receivers {
        let problem = format!(
            "has {parts} parts between semicolons, and WEBHOOK_URL has {receivers} receivers"
        );
        return Err(ConfigError::setting("WEBHOOK_SECRET", problem));
    }

    lists.into_iter().map(keys_in).collect()
}

fn keys_in(list: &str) -> Result<Vec<SecretSlice<u8>>, ConfigError> {
    let keys: Option<Vec<_>> = list
        .split(',')
        .map(str::trim)
        .filter(|secret| !secret.is_empty())
        .map(decode_key)
        .collect();

    match keys {
        Some(keys) if !keys.is_empty() => Ok(keys),
        _ => Err(ConfigError::setting(
            "WEBHOOK_SECRET",
            "is required with WEBHOOK_URL, as whsec_ and at least 24 bytes in base64. \
             Make one with: echo whsec_$(openssl rand -base64 32)",
        )),
    }
}

fn decode_key(secret: &str) -> Option<SecretSlice<u8>> {
    let encoded = secret.strip_prefix("whsec_").unwrap_or(secret);
    match BASE64_STANDARD.decode(encoded) {
        Ok(key) if key.len() >= MIN_KEY_BYTES => Some(SecretSlice::from(key)),
        _ => None,
    }
}
