//! From a token to a caller who may go on: verified, not blocked, and within their rate.

use std::{sync::Arc, time::Duration};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter, clock::Clock};
use moka::future::Cache;
use tokio::time::{Instant, timeout};

use super::tokens::{Identity, TokenError, Tokens};
use crate::{
    config::AuthConfig,
    domain::{Account, Caller, Refusal, Role},
    service::{call::Call, error::Error},
    store::Store,
};

/// With the look-up itself, a change to a user takes effect within three seconds.
const ACCOUNT_MAX_AGE: Duration = Duration::from_secs(2);
/// Concurrent requests share one look-up. If that stalls, each makes its own after this long.
const SHARED_LOOKUP_WAIT: Duration = Duration::from_millis(500);
/// A limiter that has been idle this long is full again, so forgetting it changes nothing.
const LIMITER_IDLE_TIME: Duration = Duration::from_secs(60);
const OUTAGE_WAIT: Duration = Duration::from_secs(2);
const MAX_REMEMBERED_CALLERS: u64 = 50_000;

pub struct Access {
    /// None in development without a secret, where everyone is an admin.
    tokens: Option<Tokens>,
    /// Whether anyone could pass for an admin, because there is no secret or everyone knows it.
    pub is_unguarded: bool,
    store: Store,
    accounts: Cache<String, Account>,
    /// The last account read of each caller who may read locks. Used while MongoDB is away.
    last_known_operators: Cache<String, Account>,
    quota: Option<Quota>,
    limiters: Cache<String, Arc<DefaultDirectRateLimiter>>,
}

impl Access {
    pub fn new(config: &AuthConfig, tokens: Option<Tokens>, store: Store) -> Self {
        Self {
            is_unguarded: tokens.is_none() || config.has_sample_secret(),
            tokens,
            store,
            accounts: Cache::builder()
                .max_capacity(MAX_REMEMBERED_CALLERS)
                .time_to_live(ACCOUNT_MAX_AGE)
                .build(),
            last_known_operators: Cache::new(MAX_REMEMBERED_CALLERS),
            quota: config.rate_limit_per_minute.map(Quota::per_minute),
            limiters: Cache::builder()
                .max_capacity(MAX_REMEMBERED_CALLERS)
                .time_to_idle(LIMITER_IDLE_TIME)
                .build(),
        }
    }

    pub fn identify(&self, token: Option<&str>) -> Result<Identity, TokenError> {
        match &self.tokens {
            Some(tokens) => tokens.verify(token.ok_or(TokenError::Missing)?),
            None => Ok(Identity {
                caller: Caller {
                    user_id: "anonymous".to_owned(),
                    role: Role::Admin,
                },
                issued_at: None,
            }),
        }
    }

    /// The caller as `users` has them now, which overrules their token.
    pub async fn admit(&self, call: &Call) -> Result<Caller, Error> {
        self.admit_identity(&call.claimed, call.deadline).await
    }

    pub async fn admit_identity(
        &self,
        claimed: &Identity,
        deadline: Instant,
    ) -> Result<Caller, Error> {
        if self.tokens.is_none() {
            return Ok(claimed.caller.clone());
        }

        let user_id = &claimed.caller.user_id;
        let account = self.account(user_id, deadline).await?;
        if claimed.caller.may_read_locks().is_ok()
            && self.last_known_operators.get(user_id).await != Some(account)
        {
            self.last_known_operators
                .insert(user_id.clone(), account)
                .await;
        }

        self.admit_as(claimed, account).await
    }

    async fn admit_as(&self, claimed: &Identity, account: Account) -> Result<Caller, Error> {
        if account.is_gone {
            return Err(Error::Unauthenticated("The token's user no longer exists"));
        }
        if claimed.issued_at < account.valid_from {
            return Err(Error::Unauthenticated("The token has been revoked"));
        }

        let caller = Caller {
            role: account.role.unwrap_or(claimed.caller.role),
            ..claimed.caller.clone()
        };
        self.check_rate(&caller).await?;

        if account.is_blocked {
            let message = "This account is suspended, banned, inactive or deleted";
            return Err(Refusal::Forbidden(message).into());
        }
        Ok(caller)
    }

    /// Counts one request against the caller's rate limit. Staff have none.
    async fn check_rate(&self, caller: &Caller) -> Result<(), Error> {
        let Some(quota) = self.quota else {
            return Ok(());
        };
        if caller.is_staff() {
            return Ok(());
        }

        let new_limiter = async { Arc::new(RateLimiter::direct(quota)) };
        let limiter = Box::pin(self.limiters.get_with_by_ref(&caller.user_id, new_limiter)).await;

        limiter.check().map_err(|not_until| Error::RateLimited {
            retry_after: not_until.wait_time_from(limiter.clock().now()),
        })
    }

    /// For the routes that operators need most in an outage. If MongoDB does not answer, the
    /// caller's last known account is used.
    pub async fn admit_despite_outage(&self, call: &Call) -> Result<Caller, Error> {
        match timeout(OUTAGE_WAIT, self.admit(call)).await {
            Err(_) | Ok(Err(Error::Database(_))) => {
                let user_id = &call.claimed.caller.user_id;
                let last_known = self.last_known_operators.get(user_id).await;
                self.admit_as(&call.claimed, last_known.unwrap_or_default())
                    .await
            }
            Ok(admitted) => admitted,
        }
    }

    async fn account(&self, user_id: &String, deadline: Instant) -> Result<Account, Error> {
        let lookup = || Box::pin(self.store.users.account(user_id.clone(), deadline));

        let shared_lookup = self.accounts.try_get_with_by_ref(user_id, lookup());
        if let Ok(shared) = timeout(SHARED_LOOKUP_WAIT, shared_lookup).await {
            return Ok(shared.map_err(Arc::unwrap_or_clone)?);
        }

        let account = lookup().await?;
        self.accounts.insert(user_id.clone(), account).await;
        Ok(account)
    }
}
