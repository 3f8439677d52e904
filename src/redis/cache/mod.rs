//! Released and refunded escrows as JSON in Redis. Only reads use it, and every failure is a miss.
//!
//! The backend edits escrows without telling anyone, so only the short TTL keeps an entry fresh.

mod record;

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use redis::{Cmd, FromRedisValue, SetExpiry, SetOptions};

use self::record::Record;
use super::pool::{Node, Redis};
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
        Self {
            redis,
            ttl,
            metrics,
        }
    }

    pub async fn get(&self, name: &EscrowRef) -> Option<Escrow> {
        let key = self.key(name)?;
        let node = self.redis.ready_nodes().next()?;

        let escrow = read(node, key)
            .await
            .filter(|escrow| is_cacheable(escrow, name));

        let result = if escrow.is_some() { "hit" } else { "miss" };
        self.metrics
            .cache_reads
            .get_or_create(&[("result", result)])
            .inc();
        escrow
    }

    pub async fn fill(&self, name: &EscrowRef, escrow: &Escrow) {
        if is_cacheable(escrow, name)
            && let Some(key) = self.key(name)
            && let Some(node) = self.redis.ready_nodes().next()
            && let Ok(json) = serde_json::to_string(&Record(escrow.clone()))
        {
            let expiring = SetOptions::default().with_expiration(SetExpiry::EX(self.ttl.as_secs()));
            run::<()>(node, Cmd::set_options(key, json, expiring)).await;
        }
    }

    /// Clears every node, because each instance reads from the first node that it finds ready.
    pub async fn clear(&self, escrow: &Escrow) {
        self.delete(&EscrowRef::Id(escrow.id)).await;
        if let Some(delivery) = escrow.delivery {
            self.delete(&EscrowRef::Delivery(delivery)).await;
        }
    }

    async fn delete(&self, name: &EscrowRef) {
        let Some(key) = self.key(name) else {
            return;
        };
        let nodes = self.redis.ready_nodes();
        join_all(nodes.map(|node| run::<()>(node, Cmd::del(&key)))).await;
    }

    /// None if the cache is off, or if nothing is cached under such a name.
    fn key(&self, name: &EscrowRef) -> Option<String> {
        if self.ttl.is_zero() {
            return None;
        }
        match name {
            EscrowRef::Id(id) => Some(format!("escrow:cache:{id}")),
            EscrowRef::Delivery(id) => Some(format!("escrow:cache:delivery:{id}")),
            // A contract can gain a second escrow, which changes the answer.
            EscrowRef::Contract(_) => None,
        }
    }
}

async fn run<T: FromRedisValue>(node: &Node, command: Cmd) -> Option<T> {
    node.connection().await.ok()?.run(&command).await.ok()
}

async fn read(node: &Node, key: String) -> Option<Escrow> {
    let json: Option<Vec<u8>> = run(node, Cmd::get(key)).await?;
    let Record(escrow) = serde_json::from_slice(&json?).ok()?;
    Some(escrow)
}

/// Whether the escrow may be cached under this name.
fn is_cacheable(escrow: &Escrow, name: &EscrowRef) -> bool {
    let has_name = match name {
        EscrowRef::Id(id) => escrow.id == *id,
        EscrowRef::Delivery(id) => escrow.delivery == Some(*id),
        EscrowRef::Contract(_) => false,
    };
    let is_final = matches!(escrow.state, State::Released | State::Refunded);
    has_name && is_final && escrow.corrections.is_empty()
}
