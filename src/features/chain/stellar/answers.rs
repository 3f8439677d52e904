//! What the node has said of each transaction, in Redis, so that all instances together ask once.
//!
//! Every failure of Redis is a miss. Entries are signed, because Redis is shared with other
//! programs, and nothing that is written there may count as proof of a payment.

use std::time::Duration;

use hmac::{Hmac, KeyInit, Mac, digest::InvalidLength};
use redis::{Cmd, ExistenceCheck, FromRedisValue, SetExpiry, SetOptions};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{
    config::ChainConfig,
    domain::{ChainEvent, TxHash},
    redis::Redis,
};

/// Long enough for a follower that has fallen behind in a burst.
const KEEP_KNOWN: Duration = Duration::from_secs(15 * 60);
/// Less than the five seconds between ledgers, so that a caller who obeys `Retry-After` gets a
/// fresh answer.
const KEEP_UNKNOWN: Duration = Duration::from_secs(4);
/// The others wait this long at most for the one who is asking.
pub const CLAIM_TIME: Duration = Duration::from_secs(2);
const SIGNATURE_BYTES: usize = 32;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Answer {
    /// What the transaction did to the listed contracts' escrows.
    Succeeded(Vec<ChainEvent>),
    Failed,
    /// The node did not have it when this was its latest ledger.
    Unknown(u32),
}

pub enum Entry {
    Missing,
    /// Somebody else is asking the node now.
    Claimed,
    Answered(Answer),
}

#[derive(Clone)]
pub struct Answers {
    redis: Redis,
    signer: Hmac<Sha256>,
    /// It stands for the settings on which an answer depends.
    settings: String,
}

impl Answers {
    /// `secret` must be the same on all instances.
    pub fn new(redis: Redis, secret: &[u8], config: &ChainConfig) -> Result<Self, InvalidLength> {
        // A key of its own, so that nothing which is signed here can pass for a token.
        let key = Sha256::new()
            .chain_update("chain answers")
            .chain_update(secret)
            .finalize();

        let settings = format!(
            "{} {:?} {:?}",
            config.rpc_url, config.contracts, config.payout_address
        );
        let mut settings = hex::encode(Sha256::digest(settings));
        settings.truncate(16);
        Ok(Self {
            redis,
            signer: Hmac::new_from_slice(&key)?,
            settings,
        })
    }

    pub async fn get(&self, hash: &TxHash) -> Entry {
        let key = self.key(hash);
        match self.run::<Option<Vec<u8>>>(Cmd::get(&key)).await.flatten() {
            None => Entry::Missing,
            Some(value) if value.is_empty() => Entry::Claimed,
            Some(value) => self
                .open(&key, &value)
                .map_or(Entry::Missing, Entry::Answered),
        }
    }

    /// As [`Self::get`], but if the answer is missing, others now wait for ours.
    pub async fn get_or_claim(&self, hash: &TxHash) -> Entry {
        let if_missing = expiring(CLAIM_TIME).conditional_set(ExistenceCheck::NX);
        match self
            .run::<bool>(Cmd::set_options(self.key(hash), "", if_missing))
            .await
        {
            Some(false) => self.get(hash).await,
            Some(true) | None => Entry::Missing,
        }
    }

    /// Stores the answer, or without one ends the claim. Nobody waits for that.
    pub fn finish(&self, hash: &TxHash, answer: Option<&Answer>) {
        let mut commands = vec![self.storing(hash, answer)];
        // A report may name a fee bump's inner hash, and the follower its outer one.
        if let Some(Answer::Succeeded(events)) = answer
            && let Some(other_hash) = events.first().and_then(|event| event.other_hash.as_ref())
        {
            commands.push(self.storing(other_hash, answer));
        }

        let answers = self.clone();
        tokio::spawn(async move {
            for command in commands {
                answers.run::<()>(command).await;
            }
        });
    }

    fn storing(&self, hash: &TxHash, answer: Option<&Answer>) -> Cmd {
        let key = self.key(hash);
        let Some(json) = answer.and_then(|answer| serde_json::to_vec(answer).ok()) else {
            return Cmd::del(key);
        };

        let lifetime = match answer {
            Some(Answer::Unknown(_)) => KEEP_UNKNOWN,
            _ => KEEP_KNOWN,
        };
        let mut value = self.sign(&key, &json).finalize().into_bytes().to_vec();
        value.extend(json);
        Cmd::set_options(key, value, expiring(lifetime))
    }

    fn open(&self, key: &str, value: &[u8]) -> Option<Answer> {
        let (signature, json) = value.split_at_checked(SIGNATURE_BYTES)?;
        self.sign(key, json).verify_slice(signature).ok()?;
        serde_json::from_slice(json).ok()
    }

    fn sign(&self, key: &str, json: &[u8]) -> Hmac<Sha256> {
        self.signer.clone().chain_update(key).chain_update(json)
    }

    fn key(&self, hash: &TxHash) -> String {
        format!("escrow:chain:{}:{}", self.settings, hash.key())
    }

    async fn run<T: FromRedisValue>(&self, command: Cmd) -> Option<T> {
        let node = self.redis.ready_nodes().next()?;
        node.connection().await.ok()?.run(&command).await.ok()
    }
}

fn expiring(lifetime: Duration) -> SetOptions {
    SetOptions::default().with_expiration(SetExpiry::EX(lifetime.as_secs()))
}
