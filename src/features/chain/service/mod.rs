//! Proof of what callers report, and the background work that keeps the books equal to the chain.

mod discrepancies;
mod error;
mod follow;
mod gauges;
mod matching;
mod payees;
mod preparer;
mod prover;
mod reconcile;
mod status;

use std::{sync::Arc, time::Duration};

use tokio::{sync::watch, time::Instant};
use tracing::warn;

pub use self::{
    error::WorkError,
    matching::{Reach, Search, unread_fundings},
    prover::{Prover, events_in},
    reconcile::{Comparison, MAX_STANDING, PAGE_SIZE},
};
use self::{gauges::ChainGauges, preparer::Preparer, status::ChainStatus};
use super::{
    rules::PrepareRequest,
    stellar::{Chain, StoredRecord},
    store::ChainStore,
};
use crate::{
    domain::{Escrow, Refusal},
    runtime::{ProbeSchedule, Traffic, Workers},
    service::{
        Admin, Call, ContractCall, Error, EscrowService, Services, start_probe, step_deadline,
    },
};

/// Most probes ask the node nothing.
const PROBE_INTERVAL: Duration = Duration::from_secs(3);

/// It exists with proof off too, since discrepancies from before can still be read.
pub struct ChainService {
    /// None unless payments are proved on chain.
    prover: Option<Arc<Prover>>,
    store: ChainStore,
    escrow_service: Arc<EscrowService>,
    admin: Arc<Admin>,
    gauges: ChainGauges,
}

impl ChainService {
    /// Starts the follower and reconciliation, if there is a chain to follow.
    pub async fn start(core: &Services, prover: Option<Arc<Prover>>) -> Arc<Self> {
        let service = Arc::new(Self {
            prover,
            store: ChainStore::new(&core.store.runner),
            escrow_service: Arc::clone(&core.escrow_service),
            admin: Arc::clone(&core.admin),
            gauges: ChainGauges::register(&core.metrics),
        });

        if let Err(error) = service
            .store
            .convert_old_discrepancies(step_deadline())
            .await
        {
            warn!(
                cause = error.to_string(),
                "Not all discrepancies of an earlier version were converted; run migrate"
            );
        }

        if let Some(prover) = &service.prover {
            follow::start(core, prover);
            reconcile::start(core, prover);
        }
        service
    }

    /// The usual service, with the preparing of this payment in place of the proof of one.
    pub fn service_for(&self, request: Option<&PrepareRequest>) -> Arc<EscrowService> {
        let (Some(prover), Some(request)) = (&self.prover, request) else {
            return Arc::clone(&self.escrow_service);
        };

        let preparer = Preparer {
            prover: Prover::clone(prover),
            request: request.clone(),
        };
        Arc::new(self.escrow_service.verified_by(Arc::new(preparer)))
    }

    /// The call that funds a prepared escrow.
    pub async fn funding_call(
        &self,
        escrow: &Escrow,
        deadline: Instant,
    ) -> Result<Option<ContractCall>, Error> {
        match &self.prover {
            Some(prover) => prover.funding_call(escrow, deadline).await,
            None => Ok(None),
        }
    }

    /// What a listed contract stores under this number now.
    pub async fn record_on_chain(
        &self,
        call: &Call,
        contract: &str,
        number: u64,
    ) -> Result<StoredRecord, Error> {
        let chain = match &self.prover {
            Some(prover) if prover.chain.config.lists(contract) => &prover.chain,
            _ => return Err(Refusal::EscrowNotFound.into()),
        };

        let record = chain.stored(contract, number, call.deadline).await?;
        Ok(record.ok_or(Refusal::EscrowNotFound)?)
    }

    /// None unless the chain is followed.
    pub async fn chain_status(&self, deadline: Instant) -> Result<Option<ChainStatus>, Error> {
        let Some(prover) = &self.prover else {
            return Ok(None);
        };

        let contracts = &prover.chain.config.contracts;
        let status = ChainStatus::read(&self.store, contracts, deadline).await?;
        Ok(Some(status))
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
