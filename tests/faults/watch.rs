//! Samples, for the length of a run, what the final state cannot show.

use std::time::Duration;

use futures_util::{TryStreamExt, future::join_all};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::{rig::Rig, support::*};

/// Keeps the longest of its samples.
pub struct Watch {
    stop: CancellationToken,
    task: JoinHandle<Duration>,
}

impl Watch {
    fn start<F: Future<Output = Option<Duration>> + Send>(
        sample: impl Fn() -> F + Send + 'static,
    ) -> Self {
        let stop = CancellationToken::new();
        let is_over = stop.clone();
        let task = tokio::spawn(async move {
            let mut longest = Duration::ZERO;
            while !is_over.is_cancelled() {
                longest = longest.max(sample().await.unwrap_or_default());
                pause(100).await;
            }
            longest
        });
        Self { stop, task }
    }

    /// The time that any lock has left.
    pub async fn locks(rig: &Rig) -> Self {
        const LONGEST: &str = "local longest = 0
            for _, key in ipairs(redis.call('KEYS', 'escrow:release:*')) do
                local ttl = redis.call('PTTL', key)
                longest = math.max(longest, ttl == -1 and 1e12 or ttl)
            end
            return longest";
        let client = ::redis::Client::open(rig.redis[0].lock().await.url()).unwrap();
        Self::start(move || {
            let client = client.clone();
            async move {
                let mut redis = client.get_multiplexed_async_connection().await.ok()?;
                ::redis::cmd("EVAL")
                    .arg(LONGEST)
                    .arg(0)
                    .query_async(&mut redis)
                    .await
                    .ok()
                    .map(Duration::from_millis)
            }
        })
    }

    /// How long any transaction has been left idle, holding its escrows.
    pub async fn transactions(rig: &Rig) -> Self {
        let members = join_all(
            rig.mongo
                .lock()
                .await
                .members
                .iter()
                .map(mongo::Member::admin),
        )
        .await;
        let idle = async |admin: mongodb::Database| {
            let pipeline = [
                doc! { "$currentOp": { "idleSessions": true } },
                doc! { "$match": { "type": "idleSession" } },
            ];
            let sessions: Vec<Document> = admin
                .aggregate(pipeline)
                .await
                .ok()?
                .try_collect()
                .await
                .ok()?;
            let micros = |it: &Document| {
                it.get_document("transaction")
                    .ok()?
                    .get_i64("timeInactiveMicros")
                    .ok()
            };
            sessions
                .iter()
                .filter_map(micros)
                .max()
                .map(|micros| Duration::from_micros(micros as u64))
        };
        Self::start(move || {
            let samples = join_all(members.iter().cloned().map(idle));
            async { samples.await.into_iter().flatten().max() }
        })
    }

    pub async fn finish(self) -> Duration {
        self.stop.cancel();
        self.task.await.unwrap()
    }
}
