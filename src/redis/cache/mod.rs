//! Released and refunded escrows as JSON in Redis. Only reads use it, and every failure is a miss.
//!
//! The backend edits escrows without telling anyone, so it is the short TTL that keeps an entry true.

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
        let (key, node) = self.key(name).zip(self.redis.ready_nodes().next())?;
        let json: Option<Vec<u8>> = run(node, Cmd::get(key)).await.flatten();
        let escrow = json
            .and_then(|json| serde_json::from_slice(&json).ok())
            .map(|Record(escrow)| escrow)
            .filter(|it| belongs(it, name));
        let result = if escrow.is_some() { "hit" } else { "miss" };
        self.metrics
            .cache_reads
            .get_or_create(&[("result", result)])
            .inc();
        escrow
    }

    pub async fn fill(&self, name: &EscrowRef, escrow: &Escrow) {
        if belongs(escrow, name)
            && let Some((key, node)) = self.key(name).zip(self.redis.ready_nodes().next())
            && let Ok(json) = serde_json::to_string(&Record(escrow.clone()))
        {
            let expiring = SetOptions::default().with_expiration(SetExpiry::EX(self.ttl.as_secs()));
            run::<()>(node, Cmd::set_options(key, json, expiring)).await;
        }
    }

    /// Clears every node, because each instance reads from the first node that it finds ready.
    pub async fn clear(&self, escrow: &Escrow) {
        let names = std::iter::once(EscrowRef::Id(escrow.id))
            .chain(escrow.delivery.map(EscrowRef::Delivery));
        for key in names.filter_map(|name| self.key(&name)) {
            join_all(
                self.redis
                    .ready_nodes()
                    .map(|node| run::<()>(node, Cmd::del(&key))),
            )
            .await;
        }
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
}

async fn run<T: FromRedisValue>(node: &Node, command: Cmd) -> Option<T> {
    node.connection().await.ok()?.run(&command).await.ok()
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
