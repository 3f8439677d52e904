//! Proof of what callers report, and the background work that keeps the books equal to the chain.

mod discrepancies;
mod follow;
mod gauges;
mod matching;
mod prover;
mod reconcile;
mod status;
mod waiting;

use std::{sync::Arc, time::Duration};

use tokio::{sync::watch, time::Instant};

use self::{gauges::ChainGauges, status::ChainStatus};
pub use self::{
    matching::{Ties, unread_fundings},
    prover::{Prover, events_in},
    reconcile::{Comparison, PAGE_SIZE},
    waiting::Submitted,
};
use super::{
    stellar::{Chain, StoredRecord},
    store::ChainStore,
};
use crate::{
    domain::Refusal,
    runtime::{ProbeSchedule, Traffic, Workers},
    service::{Admin, Call, Error, EscrowService, Services, start_probe},
};

/// Public nodes ration their requests.
const PROBE_INTERVAL: Duration = Duration::from_secs(3);

/// It exists with proof off too, since discrepancies from before can still be read.
pub struct ChainService {
    /// None unless payments are proved on chain.
    prover: Option<Arc<Prover>>,
    store: ChainStore,
    pub escrow_service: Arc<EscrowService>,
    admin: Arc<Admin>,
    gauges: ChainGauges,
}

impl ChainService {
    /// Starts the follower and reconciliation, if there is a chain to follow.
    pub fn start(core: &Services, prover: Option<Arc<Prover>>) -> Arc<Self> {
        let service = Arc::new(Self {
            prover,
            store: ChainStore::new(&core.store.runner),
            escrow_service: Arc::clone(&core.escrow_service),
            admin: Arc::clone(&core.admin),
            gauges: ChainGauges::register(&core.metrics),
        });

        if let Some(prover) = &service.prover {
            follow::start(core, prover);
            reconcile::start(core, prover);
        }
        service
    }

    /// What a listed contract stores under this number now.
    pub async fn record_on_chain(
        &self,
        call: &Call,
        contract: &str,
        number: u64,
    ) -> Result<StoredRecord, Error> {
        let record = match &self.prover {
            Some(prover) if prover.chain.config.lists(contract) => {
                prover.chain.stored(contract, number, call.deadline).await?
            }
            _ => None,
        };
        Ok(record.ok_or(Refusal::EscrowNotFound)?)
    }

    /// None unless the chain is followed.
    pub async fn chain_status(&self, deadline: Instant) -> Result<Option<ChainStatus>, Error> {
        let Some(prover) = &self.prover else {
            return Ok(None);
        };
        Ok(Some(
            ChainStatus::read(&self.store, &prover.chain.config.contracts, deadline).await?,
        ))
    }
}

/// Returns after the node's first probe, and goes on probing for `/health`.
pub async fn probe_node(
    chain: &Arc<Chain>,
    idle_interval: Option<Duration>,
    workers: &Workers,
) -> watch::Receiver<bool> {
    let idle_interval = idle_interval.max(Some(PROBE_INTERVAL));
    let schedule = ProbeSchedule::new(&Traffic::default(), PROBE_INTERVAL, idle_interval);
    start_probe(
        workers,
        ("Stellar probe", "Stellar RPC"),
        schedule,
        chain,
        |chain| async move { chain.probe().await },
    )
    .await
}
