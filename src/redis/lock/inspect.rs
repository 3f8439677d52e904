//! The operator's view: which locks are held, by anyone, and removing one by force.

use std::collections::BTreeMap;

use futures_util::{
    FutureExt, TryFutureExt,
    future::{join_all, try_join_all},
};
use redis::Cmd;
use tokio::time::{Instant, timeout_at};

use super::{KEY_PREFIX, Locks, quorum::LockError, unlock_command};
use crate::redis::pool::{Connection, RedisFailure};

const MAX_LISTED: usize = 1000;
const KEYS_PER_SCAN: usize = 2000;
const MAX_SCANS_PER_SERVER: usize = 250;
const READ: &str = "return {redis.call('GET', KEYS[1]), redis.call('PTTL', KEYS[1])}";

#[derive(Clone, Debug)]
pub struct ActiveLock {
    /// The end of the key. Other programs may put a contract id there.
    pub escrow_id: String,
    pub key: String,
    /// -1 for a lock that never expires.
    pub ttl_ms: i64,
    /// The lock's token. This service's begin with `escrow-release-`.
    pub holder: String,
    token: Vec<u8>,
}

#[derive(Debug)]
pub struct ActiveLocks {
    pub locks: Vec<ActiveLock>,
    /// Whether the scan stopped at its bound, so that there may be more.
    pub truncated: bool,
}

impl Locks {
    pub async fn list(&self, deadline: Instant) -> Result<ActiveLocks, LockError> {
        let scans = self.ask_all(deadline, scan).await?;
        let is_partial = scans.iter().any(|scan| scan.truncated);

        let mut locks = most_agreed(scans.into_iter().flat_map(|scan| scan.locks));
        let truncated = is_partial || locks.len() > MAX_LISTED;
        locks.truncate(MAX_LISTED);
        Ok(ActiveLocks { locks, truncated })
    }

    /// The lock whose key ends in exactly `name`.
    pub async fn find(
        &self,
        name: &str,
        deadline: Instant,
    ) -> Result<Option<ActiveLock>, LockError> {
        let key = format!("{KEY_PREFIX}{name}");
        let copies = self
            .ask_all(deadline, |connection| read(connection, key.clone()))
            .await?;
        Ok(most_agreed(copies.into_iter().flatten()).pop())
    }

    /// It checks the token as any unlock does, so a lock that has changed hands since is left
    /// alone. Returns whether it was still there.
    pub async fn force_unlock(
        &self,
        lock: &ActiveLock,
        deadline: Instant,
    ) -> Result<bool, LockError> {
        let removals = self
            .ask_all(deadline, |connection| remove(connection, lock.clone()))
            .await?;
        Ok(removals.contains(&true))
    }

    /// Every node's answer, provided that a majority gave one.
    async fn ask_all<T, F>(
        &self,
        deadline: Instant,
        ask: impl Fn(Connection) -> F,
    ) -> Result<Vec<T>, LockError>
    where
        F: Future<Output = Result<T, RedisFailure>>,
    {
        let calls = self.redis.nodes().iter().map(|node| {
            let call = timeout_at(deadline, node.connection().and_then(&ask));
            call.map(|answer| answer.unwrap_or(Err(RedisFailure::Timeout)))
        });
        let results = join_all(calls.collect::<Vec<_>>()).await;

        let answered = results.iter().filter(|result| result.is_ok()).count();
        let has_majority = answered >= self.redis.quorum();

        let mut answers = Vec::new();
        for result in results {
            match result {
                Ok(answer) => answers.push(answer),
                Err(_) if has_majority => {}
                Err(failure) => return Err(failure.into()),
            }
        }
        Ok(answers)
    }
}

fn scan_command(cursor: u64) -> Cmd {
    let mut scan = redis::cmd("SCAN");
    scan.arg(cursor);
    scan.arg("MATCH").arg(format!("{KEY_PREFIX}*"));
    scan.arg("COUNT").arg(KEYS_PER_SCAN);
    scan.arg("TYPE").arg("string");
    scan
}

async fn scan(mut connection: Connection) -> Result<ActiveLocks, RedisFailure> {
    let mut keys = Vec::new();
    let mut truncated = false;
    for shard in connection.shards().await? {
        let mut cursor = 0;
        for _ in 0..MAX_SCANS_PER_SERVER {
            let (next, found): (u64, Vec<Vec<u8>>) =
                connection.run_on(&shard, &scan_command(cursor)).await?;
            keys.extend(found.into_iter().flat_map(String::from_utf8));

            cursor = next;
            if cursor == 0 || keys.len() > MAX_LISTED {
                break;
            }
        }
        truncated |= cursor != 0;
    }
    truncated |= keys.len() > MAX_LISTED;

    let reads = keys
        .into_iter()
        .take(MAX_LISTED)
        .map(|key| read(connection.clone(), key));
    let locks = try_join_all(reads).await?.into_iter().flatten().collect();
    Ok(ActiveLocks { locks, truncated })
}

async fn read(mut connection: Connection, key: String) -> Result<Option<ActiveLock>, RedisFailure> {
    let (token, ttl_ms): (Option<Vec<u8>>, i64) = connection
        .run(redis::cmd("EVAL").arg(READ).arg(1).arg(&key))
        .await?;
    Ok(token.map(|token| ActiveLock {
        escrow_id: key.strip_prefix(KEY_PREFIX).unwrap_or(&key).to_owned(),
        holder: String::from_utf8_lossy(&token).into_owned(),
        key,
        ttl_ms,
        token,
    }))
}

async fn remove(mut connection: Connection, lock: ActiveLock) -> Result<bool, RedisFailure> {
    connection
        .run(&unlock_command(&lock.key, &lock.token))
        .await
}

/// One lock per key, in key order. Where Redlock's nodes disagree, the holder that most of them
/// name.
fn most_agreed(copies: impl Iterator<Item = ActiveLock>) -> Vec<ActiveLock> {
    let mut by_key: BTreeMap<String, Vec<ActiveLock>> = BTreeMap::new();
    for copy in copies {
        by_key.entry(copy.key.clone()).or_default().push(copy);
    }

    by_key
        .values()
        .filter_map(|copies| most_common(copies))
        .cloned()
        .collect()
}

fn most_common(copies: &[ActiveLock]) -> Option<&ActiveLock> {
    copies.iter().max_by_key(|lock| {
        let same_holder = copies.iter().filter(|copy| copy.token == lock.token);
        same_holder.count()
    })
}
