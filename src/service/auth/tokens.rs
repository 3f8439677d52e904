//! The main backend's tokens: HS256, with `userId`, `role` and `exp`.

use std::time::Duration;

use jsonwebtoken::{
    Algorithm, DecodingKey, EncodingKey, Header, Validation,
    errors::{Error, ErrorKind},
    get_current_timestamp,
};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::json;
use serde_with::{As, DefaultOnError};

use crate::{
    config::ConfigError,
    domain::{Caller, Role, Timestamp},
};

/// For clocks that differ a little. The library's default is a minute.
const LEEWAY_SECONDS: u64 = 3;
/// A revocation ends the tokens that were issued before it, so one from the future would outlive
/// it.
const MAX_SECONDS_AHEAD: u64 = 60;
const MAX_USER_ID_BYTES: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error("Authentication is required: send Authorization: Bearer <token>")]
    Missing,
    #[error("The token has expired")]
    Expired,
    #[error(
        "The token's iat lies in the future; it must be in seconds, from a clock that is right"
    )]
    IssuedInFuture,
    #[error("The token is not valid")]
    Invalid,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Claims {
    user_id: String,
    /// A value that is not text is read as an unknown role.
    #[serde(default, with = "As::<DefaultOnError>")]
    role: String,
    iat: Option<f64>,
}

/// What a valid token says.
#[derive(Clone)]
pub struct Identity {
    pub caller: Caller,
    pub issued_at: Option<Timestamp>,
}

pub struct Tokens {
    signing_key: EncodingKey,
    verifying_key: DecodingKey,
    previous_key: Option<DecodingKey>,
    validation: Validation,
}

impl Tokens {
    pub fn new(
        secret: &SecretString,
        previous: Option<&SecretString>,
    ) -> Result<Self, ConfigError> {
        let secret = secret.expose_secret().as_bytes();
        let unusable =
            |error: Error| ConfigError::setting("JWT_SECRET", format!("cannot be used: {error}"));

        // Pins the algorithm and requires `exp`.
        let mut validation = Validation::new(Algorithm::HS256);
        validation.leeway = LEEWAY_SECONDS;
        validation.validate_nbf = true;
        validation.validate_aud = false;

        let signing_key = EncodingKey::from_secret(secret).map_err(unusable)?;
        let verifying_key = DecodingKey::from_secret(secret).map_err(unusable)?;
        let previous_key = previous
            .map(|previous| DecodingKey::from_secret(previous.expose_secret().as_bytes()))
            .transpose()
            .map_err(unusable)?;

        Ok(Self {
            signing_key,
            verifying_key,
            previous_key,
            validation,
        })
    }

    pub fn verify(&self, token: &str) -> Result<Identity, TokenError> {
        let claims = self.decode(token).map_err(|error| match error.kind() {
            ErrorKind::ExpiredSignature => TokenError::Expired,
            _ => TokenError::Invalid,
        })?;

        let latest_issue = (get_current_timestamp() + MAX_SECONDS_AHEAD) as f64;
        if claims.iat.is_some_and(|issued| issued > latest_issue) {
            return Err(TokenError::IssuedInFuture);
        }
        if !(1..=MAX_USER_ID_BYTES).contains(&claims.user_id.len()) {
            return Err(TokenError::Invalid);
        }

        let caller = Caller {
            user_id: claims.user_id,
            role: Role::or_user(&claims.role),
        };
        let issued_at = claims
            .iat
            .map(|seconds| Timestamp::from_millis((seconds * 1000.0) as i64));
        Ok(Identity { caller, issued_at })
    }

    /// Tries the previous secret if the current one did not sign the token.
    fn decode(&self, token: &str) -> Result<Claims, Error> {
        let decode_with = |key| jsonwebtoken::decode::<Claims>(token, key, &self.validation);

        let mut decoded = decode_with(&self.verifying_key);
        if let Err(error) = &decoded
            && matches!(error.kind(), ErrorKind::InvalidSignature)
            && let Some(previous_key) = &self.previous_key
        {
            decoded = decode_with(previous_key);
        }
        Ok(decoded?.claims)
    }

    pub fn issue(&self, caller: &Caller, lifetime: Duration) -> Result<String, Error> {
        let now = get_current_timestamp();
        let expiry = now.saturating_add(lifetime.as_secs());
        let claims =
            json!({ "userId": caller.user_id, "role": caller.role, "iat": now, "exp": expiry });

        jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &self.signing_key)
    }
}
