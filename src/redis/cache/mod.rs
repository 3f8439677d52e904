//! Released and refunded escrows as JSON in Redis. Only reads use it, and every failure is a miss.

mod record;

use std::{sync::Arc, time::Duration};

use self::record::Record;
use super::{Redis, pool::Connection};
use crate::{
    domain::{Escrow, EscrowRef, Id, State},
    runtime::Metrics,
};

/// Stands in the place of an escrow that is being changed.
const CHANGING: &str = "changing";
/// Longer than any read takes.
const BAR_SECONDS: u64 = 600;
const FILL: &str =
    "if redis.call('GET', KEYS[1]) ~= ARGV[3] then redis.call('SET', KEYS[1], ARGV[1], 'EX', ARGV[2]) end";

pub struct Cache {
    redis: Redis,
    ttl: Duration,
    metrics: Arc<Metrics>,
}

impl Cache {
    pub fn new(redis: Redis, ttl: Duration, metrics: Arc<Metrics>) -> Self {
        Self { redis, ttl, metrics }
    }

    pub async fn get(&self, name: &EscrowRef) -> Option<Escrow> {
        let (key, mut connection) = self.key_and_connection(name).await?;
        let json: Option<Vec<u8>> = connection.run(redis::cmd("GET").arg(key)).await.unwrap_or_default();
        let escrow = json
            .and_then(|json| serde_json::from_slice::<Record>(&json).ok())
            .map(|Record(escrow)| escrow)
            .filter(|it| belongs(it, name));
        let result = if escrow.is_some() { "hit" } else { "miss" };
        self.metrics.cache_reads.get_or_create(&[("result", result)]).inc();
        escrow
    }

    pub async fn fill(&self, name: &EscrowRef, escrow: &Escrow) {
        if belongs(escrow, name)
            && let Some((key, mut connection)) = self.key_and_connection(name).await
            && let Ok(json) = serde_json::to_vec(&Record(escrow.clone()))
        {
            let mut fill = redis::cmd("EVAL");
            connection
                .run::<()>(fill.arg(FILL).arg(1).arg(key).arg(json).arg(self.ttl.as_secs()).arg(CHANGING))
                .await
                .ok();
        }
    }

    /// Drops the escrow on every node, and keeps a reader who has just read it from putting it back.
    /// Returns whether every node that is up has done so.
    pub async fn bar(&self, id: Id, delivery: Option<Id>) -> bool {
        let names = std::iter::once(EscrowRef::Id(id)).chain(delivery.map(EscrowRef::Delivery));
        let mut is_done = true;
        for key in names.filter_map(|name| self.key(&name)) {
            for node in self.redis.ready_nodes() {
                let mut bar = redis::cmd("SET");
                bar.arg(&key).arg(CHANGING).arg("EX").arg(BAR_SECONDS);
                is_done &= match node.connection().await {
                    Ok(mut connection) => connection.run::<()>(&bar).await.is_ok(),
                    Err(_) => false,
                };
            }
        }
        is_done
    }

    fn key(&self, name: &EscrowRef) -> Option<String> {
        match name {
            _ if self.ttl.is_zero() => None,
            EscrowRef::Id(id) => Some(format!("escrow:cache:{id}")),
            EscrowRef::Delivery(id) => Some(format!("escrow:cache:delivery:{id}")),
            // A contract can gain a second escrow, which changes the answer.
            EscrowRef::Contract(_) => None,
        }
    }

    async fn key_and_connection(&self, name: &EscrowRef) -> Option<(String, Connection)> {
        Some((self.key(name)?, self.redis.ready_nodes().next()?.connection().await.ok()?))
    }
}

fn belongs(escrow: &Escrow, name: &EscrowRef) -> bool {
    matches!(escrow.state, State::Released | State::Refunded)
        && escrow.corrections.is_empty()
        && match name {
            EscrowRef::Id(id) => escrow.id == *id,
            EscrowRef::Delivery(id) => escrow.delivery == Some(*id),
            EscrowRef::Contract(_) => false,
        }
}
