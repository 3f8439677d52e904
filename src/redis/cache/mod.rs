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

/// The generation, a space, and the highest number that was taken in it.
const CLOCK_KEY: &str = "escrow:cache:clock";
const TICK: &str =
    "local generation, highest = string.match(redis.call('GET', KEYS[1]) or '', '^(%d+) (%d+)$')
if not generation or ARGV[2] == '1' then generation, highest = ARGV[3], ARGV[1] end
if tonumber(ARGV[1]) > tonumber(highest) then highest = ARGV[1] end
redis.call('SET', KEYS[1], generation .. ' ' .. highest, 'EX', ARGV[4])
return generation";

pub struct Cache {
    redis: Redis,
    ttl: Duration,
    metrics: Arc<Metrics>,
}

impl Cache {
    pub fn new(redis: Redis, ttl: Duration, metrics: Arc<Metrics>) -> Self {
        Self { redis, ttl, metrics }
    }

    /// Only an entry of this generation counts.
    pub async fn get(&self, name: &EscrowRef, generation: &str) -> Option<Escrow> {
        let (key, mut connection) = self.key_and_connection(name).await?;
        let json: Option<Vec<u8>> = connection.run(redis::cmd("GET").arg(key)).await.unwrap_or_default();
        let escrow = json
            .filter(|json| json.starts_with(opening(generation).as_bytes()))
            .and_then(|json| serde_json::from_slice::<Record>(&json).ok())
            .map(|Record(escrow)| escrow)
            .filter(|it| belongs(it, name));
        let result = if escrow.is_some() { "hit" } else { "miss" };
        self.metrics.cache_reads.get_or_create(&[("result", result)]).inc();
        escrow
    }

    pub async fn fill(&self, name: &EscrowRef, escrow: &Escrow, generation: &str) {
        if belongs(escrow, name)
            && let Some((key, mut connection)) = self.key_and_connection(name).await
            && let Ok(json) = serde_json::to_string(&Record(escrow.clone()))
        {
            let json = json.replacen('{', &opening(generation), 1);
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

    pub fn would_keep(&self, name: &EscrowRef, escrow: &Escrow) -> bool {
        self.may_hold(name) && belongs(escrow, name)
    }

    pub fn may_hold(&self, name: &EscrowRef) -> bool {
        self.key(name).is_some()
    }

    /// Takes the next number from a counter in the database, and returns the generation. That is a new one
    /// if the number is no higher than one that was taken before.
    pub async fn generation(&self, next_number: impl Future<Output = Option<i64>>) -> Option<String> {
        let node = self.redis.ready_nodes().next()?;
        let before: Option<String> =
            node.connection().await.ok()?.run(redis::cmd("GET").arg(CLOCK_KEY)).await.ok()?;
        let highest: Option<i64> = before.and_then(|text| text.split_once(' ')?.1.parse().ok());
        let number = next_number.await?;
        let mut tick = redis::cmd("EVAL");
        tick.arg(TICK)
            .arg(1)
            .arg(CLOCK_KEY)
            .arg(number)
            .arg(highest.is_some_and(|highest| number <= highest))
            .arg(fastrand::u64(..))
            .arg(self.ttl.as_secs());
        node.connection().await.ok()?.run(&tick).await.ok()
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

fn opening(generation: &str) -> String {
    format!(r#"{{"generation":"{generation}","#)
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
