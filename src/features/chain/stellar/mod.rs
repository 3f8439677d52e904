//! What a Stellar RPC node says of the escrows' money.

mod announcement;
mod answers;
mod budget;
mod error;
mod lookup;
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
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use stellar_xdr::ScAddress;
use tokio::{
    sync::{Mutex, watch},
    time::{Instant, timeout_at},
};

pub use self::{
    answers::Answers,
    error::{ChainError, Outage},
    paging::{EventPage, PageRequest, ledger_of},
    record::Status,
    storage::{MAX_KEYS, StoredRecord},
};
use self::{budget::Priority, lookup::Misses, rpc::Rpc, token::Network};
use crate::config::ChainConfig;

/// A call may take half of its time.
const PROBE_TIME: Duration = Duration::from_secs(4);
/// A node that fails no other call is asked about its health only this often.
const HEALTHY_FOR: Duration = Duration::from_secs(30);
const BACKGROUND_TIME: Duration = Duration::from_secs(120);

/// One node, as one kind of caller may use it. All of its copies share one budget of calls.
#[derive(Clone)]
pub struct Chain {
    rpc: Rpc,
    pub config: Arc<ChainConfig>,
    contracts: Arc<[ScAddress]>,
    network: watch::Sender<Option<Arc<Network>>>,
    /// Held while the network is first asked for, so that the calls at start-up ask only once.
    asking_for_network: Arc<Mutex<()>>,
    /// None on the command line.
    answers: Option<Answers>,
    /// The user id of the customer for whom this copy asks.
    customer: Option<String>,
    misses: Misses,
    /// Which shape of key found a record last.
    is_key_wrapped: Arc<AtomicBool>,
    healthy_at: Arc<Mutex<Option<Instant>>>,
}

impl Chain {
    /// Its calls have the priority of staff.
    pub fn new(config: ChainConfig, answers: Option<Answers>) -> reqwest::Result<Self> {
        Ok(Self {
            rpc: Rpc::new(&config)?,
            contracts: config.contracts.iter().flat_map(|id| id.parse()).collect(),
            config: Arc::new(config),
            network: watch::Sender::new(None),
            asking_for_network: Arc::default(),
            answers,
            customer: None,
            misses: Misses::new(),
            is_key_wrapped: Arc::new(AtomicBool::new(true)),
            healthy_at: Arc::default(),
        })
    }

    /// For work that no caller waits for. Its calls get all the time that a node allows them.
    pub fn for_background(&self) -> Self {
        Self {
            rpc: self.rpc.for_background(),
            customer: None,
            ..self.clone()
        }
    }

    /// Whether the node has refused a call lately, so that calls take turns.
    pub fn is_rationed(&self) -> bool {
        self.rpc.is_rationed()
    }

    pub fn for_customer(&self, user_id: &str) -> Self {
        Self {
            rpc: self.rpc.with_priority(Priority::Other),
            customer: Some(user_id.to_owned()),
            ..self.clone()
        }
    }

    /// Whether the node is healthy. The error says why it is not. A node that rations its calls is healthy.
    pub async fn probe(&self) -> Result<(), String> {
        let mut healthy_at = self.healthy_at.lock().await;
        let has_failed = self.rpc.take_failure();
        if !has_failed && healthy_at.is_some_and(|at| at.elapsed() < HEALTHY_FOR) {
            return Ok(());
        }

        let rpc = self.rpc.with_priority(Priority::Other);
        match rpc.health(Instant::now() + PROBE_TIME).await {
            Ok(_)
            | Err(ChainError::Unavailable(Outage::RateLimited { .. } | Outage::BudgetSpent)) => {
                *healthy_at = Some(Instant::now());
                Ok(())
            }
            Err(error) => {
                *healthy_at = None;
                Err(error.cause())
            }
        }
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
        if let Some(network) = self.network.borrow().clone() {
            return Ok(network);
        }

        let Ok(_asking) = timeout_at(deadline, self.asking_for_network.lock()).await else {
            return Err(Outage::Other("the node has not named its network".to_owned()).into());
        };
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

/// For a call that no caller waits for. It may have to queue behind theirs.
pub fn background_deadline() -> Instant {
    Instant::now() + BACKGROUND_TIME
}
