//! Aborts the transactions that an instance of this service has left open.
//!
//! A transaction whose process was killed, or whose commit never arrived, holds its escrows and
//! deliveries until MongoDB's own limit, a minute by default. That blocks the backend's writes too.
//! Aborting one that is only slow is safe: its commit fails, and its commands are tried again.

use std::time::Duration;

use bson::{Bson, Document, doc};
use futures_util::TryStreamExt;
use tokio::time::Instant;
use tracing::warn;

use crate::{
    runtime::{Round, Worker},
    store::driver::{CLIENT_NAME, Database, DbError, Reconnecting, Topology, has_code},
};

const INTERVAL: Duration = Duration::from_millis(500);
/// A live transaction is idle for one network round trip at a time.
const MAX_IDLE: Duration = Duration::from_secs(2);
/// Short enough that a round lost on a silent connection still leaves an orphan under 5 s.
const QUICK_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_PER_ROUND: i32 = 500;
/// Unauthorized, and what Atlas answers for a command that its tier lacks.
const REFUSALS: [i32; 2] = [13, 8000];

pub struct Reaper {
    client: Reconnecting,
    /// Through `mongos`, whether to ask the router for its own sessions and not the shards for all.
    is_local: bool,
    /// After a failed round, calls get longer, so that a server that is merely slow is still swept.
    is_patient: bool,
}

impl Reaper {
    /// None if there are no transactions, or the server will not show them.
    pub async fn new(client: Reconnecting) -> Option<Self> {
        let mut reaper = Self {
            client,
            is_local: false,
            is_patient: true,
        };
        let topology = reaper.client.background().topology;
        if topology == Topology::Standalone {
            return None;
        }

        let mut refusal = reaper.refusal().await;
        // Asking the shards needs the `inprog` privilege, which `readWrite` lacks.
        if refusal.is_some() && topology == Topology::Sharded {
            reaper.is_local = true;
            refusal = reaper.refusal().await;
        }

        let Some(cause) = refusal else {
            return Some(reaper);
        };
        warn!(
            cause,
            "MongoDB refuses $currentOp or killSessions, so a killed instance's transaction will \
             hold its escrows until transactionLifetimeLimitSeconds runs out"
        );
        None
    }

    fn database(&self) -> Database {
        if self.is_patient {
            self.client.background()
        } else {
            self.client.until(Instant::now() + QUICK_TIMEOUT)
        }
    }

    /// Tries both commands, and returns the server's reason if it refuses them.
    async fn refusal(&self) -> Option<String> {
        // An empty list would kill every session of this user, so name one that does not exist.
        let nobody = doc! { "id": bson::Uuid::new() };
        let listed = self.open_transactions().await;
        let aborted = self.abort(vec![nobody]).await;

        match listed.and(aborted) {
            Err(DbError::Driver(error)) if REFUSALS.iter().any(|code| has_code(&error, *code)) => {
                Some(error.kind.to_string())
            }
            _ => None,
        }
    }

    async fn open_transactions(&self) -> Result<Vec<Document>, DbError> {
        let is_orphan = doc! { "$and": [
            { "$not": "$active" },
            { "$gt": ["$transaction.timeInactiveMicros", MAX_IDLE.as_micros() as i64] },
        ] };
        let pipeline = [
            doc! { "$currentOp": {
                "allUsers": false,
                "idleSessions": true,
                "localOps": self.is_local,
            } },
            doc! { "$match": {
                "transaction.timeInactiveMicros": { "$exists": true },
                "clientMetadata.driver.name": { "$regex": format!(r"\|{CLIENT_NAME}$") },
            } },
            doc! { "$sort": { "transaction.timeInactiveMicros": -1 } },
            doc! { "$limit": MAX_PER_ROUND },
            doc! { "$project": { "id": "$lsid.id", "isOrphan": is_orphan } },
        ];

        let db = self.database();
        let admin = db.handle.client().database("admin");
        // `$currentOp` takes no other read concern.
        let list = admin
            .aggregate(pipeline)
            .read_concern(mongodb::options::ReadConcern::local());
        db.bounded(async { list.await?.try_collect().await }).await
    }

    async fn abort(&self, sessions: Vec<Document>) -> Result<(), DbError> {
        let db = self.database();
        let admin = db.handle.client().database("admin");
        db.bounded(admin.run_command(doc! { "killSessions": Bson::from(sessions) }))
            .await
            .map(drop)
    }

    /// Aborts the orphans, and returns how many transactions were open.
    async fn sweep(&self) -> Result<usize, DbError> {
        let open = self.open_transactions().await?;
        let orphans: Vec<Document> = open
            .iter()
            .filter(|session| session.get_bool("isOrphan").unwrap_or_default())
            .map(|session| doc! { "id": session.get("id") })
            .collect();

        if !orphans.is_empty() {
            let transactions = orphans.len();
            self.abort(orphans).await?;
            warn!(
                transactions,
                "Aborted transactions that an instance had left open"
            );
        }
        Ok(open.len())
    }
}

impl Worker for Reaper {
    async fn round(&mut self) -> Round {
        let swept = self.sweep().await;
        self.is_patient = swept.is_err();

        // If none is open, none can have been idle for too long until `MAX_IDLE` has passed.
        let open = swept?;
        Ok(if open > 0 { INTERVAL } else { MAX_IDLE })
    }
}
