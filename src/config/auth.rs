//! Tokens and the rate limit.

use std::{net::IpAddr, num::NonZeroU32};

use secrecy::{ExposeSecret, SecretString};

use super::{error::ConfigError, source::Source};

/// RFC 7518 asks for an HS256 key at least as long as the hash.
const MIN_SECRET_BYTES: usize = 32;
/// Words that mark an example secret, such as this repository's and the backend's public ones.
const PLACEHOLDER_MARKS: [&str; 8] = [
    "change-me",
    "changeme",
    "change-this",
    "change-in-production",
    "replace-me",
    "dev-only",
    "your-secret",
    "your-super-secret",
];

#[cfg_attr(test, derive(Debug))]
pub struct AuthConfig {
    pub jwt_secret: Option<SecretString>,
    /// Accepted during a rotation, and never used to sign.
    pub previous_secret: Option<SecretString>,
    pub rate_limit_per_minute: Option<NonZeroU32>,
}

impl AuthConfig {
    pub fn read(source: &Source) -> Result<Self, ConfigError> {
        let jwt_secret = source.verbatim("JWT_SECRET").map(SecretString::from);
        let previous_secret = source
            .verbatim("JWT_SECRET_PREVIOUS")
            .map(SecretString::from);
        if jwt_secret.is_none() && previous_secret.is_some() {
            return Err(ConfigError::setting(
                "JWT_SECRET_PREVIOUS",
                "needs JWT_SECRET",
            ));
        }

        let rate_limit = source.number("RATE_LIMIT_PER_MINUTE", 600, 0..=1_000_000)?;
        Ok(Self {
            jwt_secret,
            previous_secret,
            rate_limit_per_minute: NonZeroU32::new(rate_limit),
        })
    }

    pub fn warning(&self) -> Option<&'static str> {
        if !is_short(self.previous_secret.as_ref()?) {
            return None;
        }
        Some("JWT_SECRET_PREVIOUS is shorter than 32 bytes; remove it once its tokens have expired")
    }

    /// Whether a secret is one from an example, with which anyone can sign a token.
    pub fn has_sample_secret(&self) -> bool {
        self.jwt_secret.as_ref().is_some_and(is_placeholder)
            || self.previous_secret.as_ref().is_some_and(is_placeholder)
    }

    /// Refuses to serve where strangers could move money.
    pub fn check_safe_to_serve(
        &self,
        is_production: bool,
        host: IpAddr,
    ) -> Result<(), ConfigError> {
        if is_production && self.previous_secret.as_ref().is_some_and(is_placeholder) {
            return Err(ConfigError::setting(
                "JWT_SECRET_PREVIOUS",
                "is a placeholder from an example, with which anyone can sign a token",
            ));
        }

        let problem = match &self.jwt_secret {
            None if is_production => "is required in production",
            None if !host.is_loopback() => "is required unless HOST is a loopback address",
            Some(secret) if is_production && is_placeholder(secret) => {
                "is a placeholder from an example"
            }
            Some(secret) if is_production && is_short(secret) => {
                "must be at least 32 bytes long in production"
            }
            _ => return Ok(()),
        };

        let hint = if is_production && !host.is_loopback() {
            ". A HOST beyond loopback means production, unless APP_ENV says otherwise"
        } else {
            ""
        };
        Err(ConfigError::setting(
            "JWT_SECRET",
            format!("{problem}; use the main backend's secret{hint}"),
        ))
    }
}

fn is_placeholder(secret: &SecretString) -> bool {
    let lower_case = secret.expose_secret().to_lowercase();
    let words = lower_case.replace(['_', ' ', '.'], "-");
    PLACEHOLDER_MARKS.iter().any(|mark| words.contains(mark))
}

fn is_short(secret: &SecretString) -> bool {
    secret.expose_secret().trim().len() < MIN_SECRET_BYTES
}
