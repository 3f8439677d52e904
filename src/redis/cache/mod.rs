//! Released and refunded escrows as JSON in Redis. Only reads use it, and every failure is a miss.

mod record;

use std::{sync::Arc, time::Duration};

use self::record::Record;
use super::{Redis, pool::Connection};
use crate::{
    domain::{Escrow, EscrowRef, State},
    runtime::Metrics,
};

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
            connection
                .run::<()>(redis::cmd("SET").arg(key).arg(json).arg("EX").arg(self.ttl.as_secs()))
                .await
                .ok();
        }
    }

    /// The chain can add a hash or a number to an escrow that is already settled.
    pub async fn forget(&self, escrow: &Escrow) {
        for name in std::iter::once(EscrowRef::Id(escrow.id)).chain(escrow.delivery.map(EscrowRef::Delivery))
        {
            if let Some((key, mut connection)) = self.key_and_connection(&name).await {
                connection.run::<()>(redis::cmd("DEL").arg(key)).await.ok();
            }
        }
    }

    async fn key_and_connection(&self, name: &EscrowRef) -> Option<(String, Connection)> {
        let key = match name {
            _ if self.ttl.is_zero() => return None,
            EscrowRef::Id(id) => format!("escrow:cache:{id}"),
            EscrowRef::Delivery(id) => format!("escrow:cache:delivery:{id}"),
            // A contract can gain a second escrow, which changes the answer.
            EscrowRef::Contract(_) => return None,
        };
        Some((key, self.redis.ready_nodes().next()?.connection().await.ok()?))
    }
}

fn belongs(escrow: &Escrow, name: &EscrowRef) -> bool {
    matches!(escrow.state, State::Released | State::Refunded)
        && match name {
            EscrowRef::Id(id) => escrow.id == *id,
            EscrowRef::Delivery(id) => escrow.delivery == Some(*id),
            EscrowRef::Contract(_) => false,
        }
}
