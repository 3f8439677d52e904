//! What a Stellar RPC node says of the escrows' money.

mod announcement;
mod error;
mod paging;
#[cfg(test)]
mod properties;
mod reading;
mod record;
mod rpc;
mod shares;
mod storage;
mod token;
mod xdr;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering},
    },
    time::Duration,
};

use backon::{ExponentialBuilder, Retryable};
use stellar_xdr::ScAddress;
use tokio::{sync::watch, time::Instant};

pub use self::{
    error::{ChainError, Outage},
    paging::{EventPage, PageRequest, ledger_of},
    record::Status,
    storage::{MAX_KEYS, StoredRecord},
};
use self::{
    rpc::{Rpc, UnixTime},
    token::Network,
};
use crate::{
    config::ChainConfig,
    domain::{ChainEvent, Effect, TxHash},
};

/// A call may take half of its time.
const PROBE_TIME: Duration = Duration::from_secs(4);
/// A node that rations its requests counts as up until it has refused more probes in a row than
/// this.
const TOLERATED_RATE_LIMITS: u32 = 2;
const BACKGROUND_TIME: Duration = Duration::from_secs(30);
const MAX_BACKOFF: Duration = Duration::from_secs(60);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_max_delay(MAX_BACKOFF)
    .with_max_times(8)
    .with_jitter();

pub struct Chain {
    rpc: Rpc,
    pub config: ChainConfig,
    contracts: Vec<ScAddress>,
    network: watch::Sender<Option<Arc<Network>>>,
    /// Which shape of key found a record last.
    is_key_wrapped: AtomicBool,
    rate_limited_probes: AtomicU32,
}

impl Chain {
    pub fn new(config: ChainConfig) -> reqwest::Result<Self> {
        let rpc = Rpc::new(&config)?;
        Ok(Self::with(rpc, config, watch::Sender::new(None)))
    }

    /// The same node, for work that no caller waits for. Its calls get all the time that a node
    /// allows them.
    pub fn for_background(&self) -> Self {
        Self::with(
            self.rpc.for_background(),
            self.config.clone(),
            self.network.clone(),
        )
    }

    fn with(rpc: Rpc, config: ChainConfig, network: watch::Sender<Option<Arc<Network>>>) -> Self {
        let contracts = config.contracts.iter().flat_map(|id| id.parse()).collect();
        Self {
            rpc,
            config,
            contracts,
            network,
            is_key_wrapped: true.into(),
            rate_limited_probes: 0.into(),
        }
    }

    /// Everything that the transaction did to the listed contracts' escrows.
    pub async fn events_of(
        &self,
        hash: &TxHash,
        deadline: Instant,
    ) -> Result<Vec<ChainEvent>, ChainError> {
        let network = self.network(deadline).await?;
        let transaction = self
            .rpc
            .successful_transaction(hash.key(), deadline)
            .await?;

        let Some(closed_at) = transaction
            .created_at
            .as_ref()
            .and_then(UnixTime::timestamp)
        else {
            return Err(Outage::Undecodable("the reply has no createdAt".to_owned()).into());
        };
        let meta = xdr::open(&transaction)?;

        // A fee bump has two hashes, and the caller may have named either.
        let other_hash = match &meta.inner_hash {
            Some(inner) if inner.key() == hash.key() => xdr::outer_hash(&transaction, &network.id)?,
            inner => inner.clone(),
        };

        let mut proved = Vec::new();
        for (contract, contract_id) in self.contracts.iter().zip(&self.config.contracts) {
            for (on_chain_id, mut effect) in reading::effects(&meta, contract, &network) {
                if let Effect::Settled(Ok(payout)) = &mut effect {
                    payout.is_to_platform = payout.driver == self.config.payout_address;
                }
                proved.push(ChainEvent {
                    contract_id: contract_id.clone(),
                    on_chain_id,
                    hash: hash.clone(),
                    other_hash: other_hash.clone(),
                    ledger: transaction.ledger,
                    closed_at,
                    effect,
                });
            }
        }
        Ok(proved)
    }

    /// Asks whether the node is healthy. The error says why it is not.
    pub async fn probe(&self) -> Result<(), String> {
        let Err(error) = self.rpc.health(Instant::now() + PROBE_TIME).await else {
            self.rate_limited_probes.store(0, Ordering::Relaxed);
            return Ok(());
        };

        if let ChainError::Unavailable(Outage::RateLimited { .. }) = error {
            let refused_before = self.rate_limited_probes.fetch_add(1, Ordering::Relaxed);
            if refused_before < TOLERATED_RATE_LIMITS {
                return Ok(());
            }
        }
        Err(error.cause())
    }

    /// Asks the node which network it is on now.
    pub async fn passphrase(&self, deadline: Instant) -> Result<String, ChainError> {
        Ok(self.ask_for_network(deadline).await?.passphrase.clone())
    }

    /// The passphrase as the node last gave it.
    pub async fn known_passphrase(&self, deadline: Instant) -> Result<String, ChainError> {
        Ok(self.network(deadline).await?.passphrase.clone())
    }

    async fn network(&self, deadline: Instant) -> Result<Arc<Network>, ChainError> {
        let known = self.network.borrow().clone();
        if let Some(network) = known {
            Ok(network)
        } else {
            self.ask_for_network(deadline).await
        }
    }

    async fn ask_for_network(&self, deadline: Instant) -> Result<Arc<Network>, ChainError> {
        let passphrase = self.rpc.passphrase(deadline).await?;

        // Keep the same network if it has not changed, since it remembers its tokens.
        let known = self.network.borrow().clone();
        let network = match known {
            Some(known) if known.passphrase == passphrase => known,
            _ => Arc::new(Network::new(&passphrase)),
        };

        self.network.send_replace(Some(Arc::clone(&network)));
        Ok(network)
    }
}

/// For work that no caller waits for: after a 429 it waits, as long as the node asks, and tries
/// again.
pub async fn with_backoff<T, F>(mut call: impl FnMut(Instant) -> F) -> Result<T, ChainError>
where
    F: Future<Output = Result<T, ChainError>>,
{
    let delay_for = |error: &ChainError, delay: Option<Duration>| match error {
        ChainError::Unavailable(Outage::RateLimited { retry_after }) => {
            let asked_for = retry_after.unwrap_or_default().min(MAX_BACKOFF);
            delay.map(|delay| delay.max(asked_for))
        }
        _ => None,
    };

    let attempt = || call(Instant::now() + BACKGROUND_TIME);
    attempt.retry(BACKOFF).adjust(delay_for).await
}
