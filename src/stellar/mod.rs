//! What a Stellar RPC node says of the escrows' money.

mod contract;
mod error;
mod expected;
mod paging;
#[cfg(test)]
mod properties;
mod rpc;
mod storage;
mod token;
mod xdr;

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use tokio::{sync::OnceCell, time::Instant};

pub use self::error::{ChainError, Outage};
use self::{contract::Announcement, expected::Expected, rpc::Rpc, storage::OnChainEscrow, token::Network};
use crate::{
    config::ChainConfig,
    domain::{Action, ChainEvent, Escrow, Id, TxHash, Verified},
};

/// The node's limit for `getLedgerEntries`.
pub const MAX_KEYS: usize = 200;
/// A call may take half of its time.
const PROBE_TIME: Duration = Duration::from_secs(4);
/// A node that rations its requests counts as up until it has refused more probes in a row than this.
const TOLERATED_RATE_LIMITS: u32 = 2;
const BACKGROUND_TIME: Duration = Duration::from_secs(30);
const MAX_BACKOFF: Duration = Duration::from_secs(60);
const BACKOFF: ExponentialBuilder =
    ExponentialBuilder::new().with_max_delay(MAX_BACKOFF).with_max_times(8).with_jitter();

pub struct Chain {
    rpc: Rpc,
    pub config: ChainConfig,
    network: OnceCell<Network>,
    rate_limited_probes: AtomicU32,
}

impl Chain {
    pub fn new(config: ChainConfig) -> reqwest::Result<Self> {
        Ok(Self {
            rpc: Rpc::new(&config)?,
            config,
            network: OnceCell::new(),
            rate_limited_probes: AtomicU32::new(0),
        })
    }

    /// Basic verification of the transaction against `escrow`, as it will be after the action.
    pub async fn verify(
        &self,
        action: Action,
        hash: &TxHash,
        escrow: &Escrow,
        deadline: Instant,
    ) -> Result<Verified, ChainError> {
        let expected = Expected {
            contract: escrow
                .contract_id
                .as_deref()
                .ok_or(ChainError::mismatch("the escrow has no contractId"))?,
            event: match action {
                Action::Fund => &self.config.fund_event,
                Action::Release => &self.config.release_event,
                Action::Refund => &self.config.refund_event,
                Action::Resolve => contract::RESOLUTION_EVENT,
                Action::Dispute | Action::Link => return Err(ChainError::mismatch("this moves no money")),
            },
            on_chain_id: escrow.on_chain_id,
            amount: (action == Action::Fund).then_some(&escrow.amount),
        };
        expected.check(&self.rpc.successful_transaction(hash.key(), deadline).await?)
    }

    /// Full proof: everything that the transaction did to the listed contracts' escrows.
    pub async fn events_of(&self, hash: &TxHash, deadline: Instant) -> Result<Vec<ChainEvent>, ChainError> {
        let network = self.network(deadline).await?;
        let transaction = self.rpc.successful_transaction(hash.key(), deadline).await?;
        let closed_at = transaction.created_at.as_ref().and_then(|time| time.timestamp());
        let closed_at = closed_at.ok_or(Outage::Undecodable("the reply has no createdAt".to_owned()))?;
        let (events, inner_hash) = xdr::open(&transaction)?;
        let mut proved = Vec::new();
        for call in contract::calls(&events, &self.config, network) {
            let stored = match call.announcement {
                Announcement::Resolved { .. } => {
                    self.stored(&[(&call.contract, call.on_chain_id)], deadline).await?.pop().flatten()
                }
                _ => None,
            };
            proved.push(ChainEvent {
                effect: call.effect(stored.as_ref()),
                contract_id: call.contract,
                on_chain_id: call.on_chain_id,
                hash: hash.clone(),
                inner_hash: inner_hash.clone(),
                ledger: transaction.ledger,
                closed_at,
            });
        }
        Ok(proved)
    }

    /// Those of the escrows that their contract's storage lacks, or holds otherwise. At most [`MAX_KEYS`].
    pub async fn differing(&self, escrows: &[Escrow], deadline: Instant) -> Result<Vec<Id>, ChainError> {
        let (escrows, names): (Vec<&Escrow>, Vec<(&str, u64)>) = escrows
            .iter()
            .filter_map(|it| Some((it, it.contract_id.as_deref().zip(it.on_chain_id)?)))
            .unzip();
        let network = self.network(deadline).await?;
        let pairs = escrows.into_iter().zip(self.stored(&names, deadline).await?);
        Ok(pairs
            .filter(|(escrow, stored)| !stored.as_ref().is_some_and(|it| it.agrees_with(escrow, network)))
            .map(|(escrow, _)| escrow.id)
            .collect())
    }

    /// Fails with the cause.
    pub async fn probe(&self) -> Result<(), String> {
        let result = self.rpc.health(Instant::now() + PROBE_TIME).await;
        match &result {
            Ok(_) => self.rate_limited_probes.store(0, Ordering::Relaxed),
            Err(ChainError::Unavailable(Outage::RateLimited { .. }))
                if self.rate_limited_probes.fetch_add(1, Ordering::Relaxed) < TOLERATED_RATE_LIMITS =>
            {
                return Ok(());
            }
            Err(_) => {}
        }
        result.map(drop).map_err(|error| error.cause())
    }

    async fn network(&self, deadline: Instant) -> Result<&Network, ChainError> {
        // Not `get_or_try_init`, whose callers would queue behind each other's time-outs.
        if let Some(network) = self.network.get() {
            return Ok(network);
        }
        let network = Network::new(&self.rpc.passphrase(deadline).await?);
        Ok(self.network.get_or_init(async || network).await)
    }

    /// In the order of `names`, which are contract ids and numbers.
    async fn stored(
        &self,
        names: &[(&str, u64)],
        deadline: Instant,
    ) -> Result<Vec<Option<OnChainEscrow>>, ChainError> {
        let keys: Vec<String> =
            names.iter().map(|(contract, id)| storage::key(contract, *id)).collect::<Result<_, _>>()?;
        let entries =
            if keys.is_empty() { Vec::new() } else { self.rpc.ledger_entries(&keys, deadline).await? };
        let entry_for = |key: &String| entries.iter().find(|entry| entry.key == *key);
        keys.iter()
            .map(|key| entry_for(key).map(|entry| OnChainEscrow::decode(&entry.xdr)).transpose())
            .collect()
    }
}

/// For work that no caller waits for: after a 429 it waits, as long as the node asks, and tries again.
pub async fn with_backoff<T, F>(mut call: impl FnMut(Instant) -> F) -> Result<T, ChainError>
where
    F: Future<Output = Result<T, ChainError>>,
{
    let delay_for = |error: &ChainError, delay: Option<Duration>| match error {
        ChainError::Unavailable(Outage::RateLimited { retry_after }) => {
            delay.map(|delay| delay.max(retry_after.unwrap_or_default().min(MAX_BACKOFF)))
        }
        _ => None,
    };
    (|| call(Instant::now() + BACKGROUND_TIME)).retry(BACKOFF).adjust(delay_for).await
}
