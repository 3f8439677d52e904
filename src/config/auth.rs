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
        let [jwt_secret, previous_secret] = ["JWT_SECRET", "JWT_SECRET_PREVIOUS"]
            .map(|name| source.verbatim(name).map(SecretString::from));
        if jwt_secret.is_none() && previous_secret.is_some() {
            return Err(ConfigError::setting(
                "JWT_SECRET_PREVIOUS",
                "needs JWT_SECRET",
            ));
        }
        Ok(Self {
            jwt_secret,
            previous_secret,
            rate_limit_per_minute: NonZeroU32::new(source.number(
                "RATE_LIMIT_PER_MINUTE",
                600,
                0..=1_000_000,
            )?),
        })
    }

    pub fn warning(&self) -> Option<&'static str> {
        let is_short =
            self.previous_secret.as_ref()?.expose_secret().trim().len() < MIN_SECRET_BYTES;
        is_short.then_some(
            "JWT_SECRET_PREVIOUS is shorter than 32 bytes; remove it once its tokens have expired",
        )
    }

    /// Whether a secret is one from an example, with which anyone can sign a token.
    pub fn has_sample_secret(&self) -> bool {
        self.jwt_secret
            .iter()
            .chain(&self.previous_secret)
            .any(|it| is_placeholder(it.expose_secret()))
    }

    /// Refuses to serve where strangers could move money.
    pub fn check_safe_to_serve(
        &self,
        is_production: bool,
        host: IpAddr,
    ) -> Result<(), ConfigError> {
        if is_production
            && self
                .previous_secret
                .as_ref()
                .is_some_and(|it| is_placeholder(it.expose_secret()))
        {
            return Err(ConfigError::setting(
                "JWT_SECRET_PREVIOUS",
                "is a placeholder from an example, with which anyone can sign a token",
            ));
        }
        let problem = match self.jwt_secret.as_ref().map(ExposeSecret::expose_secret) {
            None if is_production => "is required in production",
            None if !host.is_loopback() => "is required unless HOST is a loopback address",
            Some(secret) if is_production && is_placeholder(secret) => {
                "is a placeholder from an example"
            }
            Some(secret) if is_production && secret.trim().len() < MIN_SECRET_BYTES => {
                "must be at least 32 bytes long in production"
            }
            _ => return Ok(()),
        };
        let why = if is_production && !host.is_loopback() {
            ". A HOST beyond loopback means production, unless APP_ENV says otherwise"
        } else {
            ""
        };
        Err(ConfigError::setting(
            "JWT_SECRET",
            format!("{problem}; use the main backend's secret{why}"),
        ))
    }
}

fn is_placeholder(secret: &str) -> bool {
    let words = secret.to_lowercase().replace(['_', ' ', '.'], "-");
    PLACEHOLDER_MARKS.iter().any(|mark| words.contains(mark))
}
