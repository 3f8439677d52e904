//! One node's part in a lock: the three commands, and their order.

use std::{sync::Arc, time::Duration};

use redis::Cmd;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::redis::pool::{Connection, Node, RedisFailure};

// The scripts are sent whole with EVAL, so a restart or `SCRIPT FLUSH` cannot take them away.

const UNLOCK: &str =
    "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end return 0";
const EXTEND: &str = "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('PEXPIRE', KEYS[1], ARGV[2]) end return 0";

/// Whether a node did as it was asked.
pub type Vote = Result<bool, RedisFailure>;

/// What every node is asked to vote on, in one attempt to take a lock.
pub struct Ballot {
    pub key: String,
    pub token: String,
    pub ttl: Duration,
    /// Cancelled when the lock is no longer wanted, whether or not it was won.
    pub ended: CancellationToken,
}

impl Ballot {
    /// Sets the key, waits until the lock is no longer wanted, and frees the key. It runs as a task of its
    /// own, so a slow node holds nobody up and an abandoned request still unlocks.
    pub async fn lock_then_unlock(
        self: Arc<Self>,
        node: Arc<Node>,
        taken: mpsc::Sender<Vote>,
        freed: mpsc::Sender<Vote>,
    ) {
        let mut connection = node.connection().await;
        let vote = match &mut connection {
            Ok(connection) => connection.run(&self.set()).await.inspect(|_| node.traffic.note_success()),
            Err(failure) => Err(failure.clone()),
        };

        // Nobody listens once a majority has answered.
        taken.try_send(vote).ok();
        drop(taken);
        // The key is freed whatever the vote was. A SET whose reply was lost may have taken the key, and
        // when the Cluster client repeats that SET, it is told that the key is taken.
        if let Ok(connection) = connection {
            self.ended.cancelled().await;
            freed.try_send(self.free(&node, connection).await).ok();
        }
    }

    pub async fn extend(&self, node: &Node) -> Vote {
        node.connection().await?.run(script(EXTEND, &self.key, &self.token).arg(self.ttl_ms())).await
    }

    /// Tries the connection that carried the SET first, so that a frozen node later runs the two in order.
    async fn free(&self, node: &Node, mut connection: Connection) -> Vote {
        let unlock = unlock(&self.key, &self.token);
        match connection.run(&unlock).await {
            Err(_) => node.connection().await?.run(&unlock).await,
            vote => vote,
        }
    }

    fn set(&self) -> Cmd {
        let mut set = redis::cmd("SET");
        set.arg(&self.key).arg(&self.token).arg("NX").arg("PX").arg(self.ttl_ms());
        set
    }

    fn ttl_ms(&self) -> u64 {
        u64::try_from(self.ttl.as_millis()).unwrap_or(u64::MAX)
    }
}

pub fn unlock(key: &str, token: impl AsRef<[u8]>) -> Cmd {
    script(UNLOCK, key, token)
}

fn script(source: &str, key: &str, token: impl AsRef<[u8]>) -> Cmd {
    let mut eval = redis::cmd("EVAL");
    eval.arg(source).arg(1).arg(key).arg(token.as_ref());
    eval
}
