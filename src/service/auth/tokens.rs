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
/// A revocation ends the tokens that were issued before it, so one from the future would outlive it.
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
    /// One that is not text is a role that we do not know.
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
        (
            validation.leeway,
            validation.validate_nbf,
            validation.validate_aud,
        ) = (LEEWAY_SECONDS, true, false);
        Ok(Self {
            signing_key: EncodingKey::from_secret(secret).map_err(unusable)?,
            verifying_key: DecodingKey::from_secret(secret).map_err(unusable)?,
            previous_key: previous
                .map(|it| DecodingKey::from_secret(it.expose_secret().as_bytes()))
                .transpose()
                .map_err(unusable)?,
            validation,
        })
    }

    pub fn verify(&self, token: &str) -> Result<Identity, TokenError> {
        let decode = |key| {
            jsonwebtoken::decode::<Claims>(token, key, &self.validation).map(|data| data.claims)
        };
        let claims = match (decode(&self.verifying_key), &self.previous_key) {
            (Err(error), Some(previous)) if matches!(error.kind(), ErrorKind::InvalidSignature) => {
                decode(previous)
            }
            (claims, _) => claims,
        };
        let latest_issue = (get_current_timestamp() + MAX_SECONDS_AHEAD) as f64;
        match claims {
            Ok(Claims {
                iat: Some(issued), ..
            }) if issued > latest_issue => Err(TokenError::IssuedInFuture),
            Ok(Claims { user_id, role, iat })
                if (1..=MAX_USER_ID_BYTES).contains(&user_id.len()) =>
            {
                Ok(Identity {
                    caller: Caller {
                        user_id,
                        role: Role::or_user(&role),
                    },
                    issued_at: iat.map(|seconds| Timestamp::from_millis((seconds * 1000.0) as i64)),
                })
            }
            Err(error) if matches!(error.kind(), ErrorKind::ExpiredSignature) => {
                Err(TokenError::Expired)
            }
            _ => Err(TokenError::Invalid),
        }
    }

    pub fn issue(&self, caller: &Caller, lifetime: Duration) -> Result<String, Error> {
        let now = get_current_timestamp();
        let expiry = now.saturating_add(lifetime.as_secs());
        let claims =
            json!({ "userId": caller.user_id, "role": caller.role, "iat": now, "exp": expiry });
        jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &self.signing_key)
    }
}
