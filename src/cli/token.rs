//! `token`: issues a token, or revokes those of a name.

use std::time::Duration;

use tokio::time::sleep;

use super::{Exit, output::print};
use crate::{
    config::{AuthConfig, Config, ConfigError, Source},
    domain::{AuditEntry, Caller, Timestamp},
    service::Tokens,
    store::users::revoke_tokens,
};

pub fn issue(caller: &Caller, lifetime: Duration) -> Exit {
    let auth = AuthConfig::read(&Source::load()?)?;
    let Some(secret) = auth.jwt_secret else {
        let problem = "is not set, so there is nothing to sign with";
        return Err(ConfigError::setting("JWT_SECRET", problem).into());
    };

    let token = Tokens::new(&secret, None)?.issue(caller, lifetime)?;
    print(&token)
}

pub async fn revoke(config: Config, name: String) -> Exit {
    let database = super::connect(&config).await?;

    // A token says only in which second it was issued. So this whole second is revoked, and then
    // waited out.
    let this_second = Timestamp::now().0.timestamp_millis() / 1000;
    let valid_from = Timestamp::from_millis((this_second + 1) * 1000);
    let entry = AuditEntry::by_operator("revoke_tokens", name.clone());
    revoke_tokens(&database, &name, valid_from, &entry).await?;
    sleep(valid_from.0.saturating_duration_since(Timestamp::now().0)).await;

    print(&format!(
        "Every token that was issued to {name} until now ends within 3 s."
    ))
}
