//! MongoDB, where every change is checked and recorded.
//!
//! `driver` talks to the server, and `document` reads and writes the backend's documents. Each other
//! module holds one kind of record, and `write` is the path that every change to an escrow takes.

mod audit;
mod discrepancies;
mod document;
mod driver;
mod escrows;
mod events;
mod ledger;
mod maintenance;
mod numbers;
mod probe;
mod progress;
mod users;
mod waiting;
mod write;

use std::sync::Arc;

use self::{
    audit::AuditTrail,
    discrepancies::Discrepancies,
    driver::{ConnectError, Reconnecting, Runner},
    escrows::lookup::Escrows,
    events::{Events, ReceiverStates, RenderEvent, Retries},
    ledger::Ledger,
    maintenance::indexes,
    numbers::Numbers,
    probe::Probes,
    progress::{FollowerPositions, Leases, Reconciliations},
    users::Users,
    waiting::WaitingFundings,
    write::Writer,
};
pub use self::{
    discrepancies::StoredDiscrepancy,
    driver::{Database, StoreError},
    escrows::lookup::Found,
    events::{LastError, ReceiverState, Retry, StoredEvent},
    ledger::{Booked, Shelf},
    maintenance::{Inspection, Migration, Sample, indexes::Features, retire},
    numbers::NumberCursor,
    progress::{FollowerPosition, LastRound},
    users::revoke_tokens,
    write::Applied,
};
use crate::runtime::{Metrics, Traffic, Workers};

#[derive(Clone)]
pub struct Store {
    pub writer: Writer,
    pub escrows: Escrows,
    pub ledger: Ledger,
    pub users: Users,
    pub waiting: WaitingFundings,
    pub audit: AuditTrail,
    pub discrepancies: Discrepancies,
    pub events: Events,
    pub receivers: ReceiverStates,
    pub retries: Retries,
    pub follower: FollowerPositions,
    pub reconciliations: Reconciliations,
    pub leases: Leases,
    pub probes: Probes,
    pub traffic: Traffic,
}

/// What a comparison with the chain reads. Unlike a [`Store`], it starts no work and creates no index.
#[derive(Clone)]
pub struct Books {
    pub escrows: Escrows,
    pub discrepancies: Discrepancies,
    pub follower: FollowerPositions,
    pub numbers: Numbers,
}

impl Books {
    pub fn open(db: Database) -> Self {
        Self::on(&Runner::new(Reconnecting::new(db)))
    }

    fn on(runner: &Runner) -> Self {
        Self {
            escrows: Escrows(runner.clone()),
            discrepancies: Discrepancies(runner.clone()),
            follower: FollowerPositions(runner.clone()),
            numbers: Numbers(runner.clone()),
        }
    }
}

impl Store {
    pub fn books(&self) -> Books {
        Books::on(&self.escrows.0)
    }

    /// Creates the indexes that are missing and starts the background work.
    pub async fn open(
        db: Database,
        features: Features,
        render_event: RenderEvent,
        metrics: Arc<Metrics>,
        workers: &Workers,
    ) -> Result<Self, ConnectError> {
        // An old server may still work, so this only warns. It comes first, to explain any failure below.
        db.too_old().inspect(|problem| tracing::warn!("{problem}"));
        indexes::create_missing(&db, features).await?;
        let runner = Runner::new(Reconnecting::new(db));
        workers.spawn("MongoDB reconnection", runner.client.clone());
        Ok(Self {
            writer: Writer::start(runner.clone(), render_event, metrics, workers).await,
            escrows: Escrows(runner.clone()),
            ledger: Ledger(runner.clone()),
            users: Users(runner.clone()),
            waiting: WaitingFundings(runner.clone()),
            audit: AuditTrail(runner.clone()),
            discrepancies: Discrepancies(runner.clone()),
            events: Events(runner.clone()),
            receivers: ReceiverStates(runner.clone()),
            retries: Retries(runner.clone()),
            follower: FollowerPositions(runner.clone()),
            reconciliations: Reconciliations(runner.clone()),
            leases: Leases(runner.clone()),
            probes: Probes(runner.clone()),
            traffic: runner.traffic,
        })
    }
}
