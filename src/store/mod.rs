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
mod follower;
mod leases;
mod maintenance;
mod probe;
mod users;
mod write;

use std::sync::Arc;

use self::{
    audit::AuditTrail,
    discrepancies::Discrepancies,
    driver::{ConnectError, Reconnecting, Runner},
    escrows::lookup::Escrows,
    events::{Events, ReceiverStates, RenderEvent, Retries},
    follower::FollowerPositions,
    leases::Leases,
    maintenance::indexes,
    probe::Probes,
    users::Users,
    write::Writer,
};
pub use self::{
    discrepancies::StoredDiscrepancy,
    driver::{Database, StoreError},
    escrows::lookup::Found,
    events::{FeedPage, LastError, ReceiverState, Retry, StoredEvent},
    follower::FollowerPosition,
    maintenance::{Inspection, Migration, Sample, escrows_in_contracts, indexes::Features, retire},
    write::Applied,
};
use crate::runtime::{Metrics, Traffic, Workers};

#[derive(Clone)]
pub struct Store {
    pub writer: Writer,
    pub escrows: Escrows,
    pub users: Users,
    pub audit: AuditTrail,
    pub discrepancies: Discrepancies,
    pub events: Events,
    pub receivers: ReceiverStates,
    pub retries: Retries,
    pub follower: FollowerPositions,
    pub leases: Leases,
    pub probes: Probes,
    pub traffic: Traffic,
}

impl Store {
    /// Creates the indexes that are missing and starts the background work.
    pub async fn open(
        db: Database,
        features: Features,
        render_event: RenderEvent,
        metrics: Arc<Metrics>,
        workers: &Workers,
    ) -> Result<Self, ConnectError> {
        indexes::create_missing(&db, features).await?;
        let runner = Runner::new(Reconnecting::new(db));
        workers.spawn("MongoDB reconnection", runner.client.clone());
        Ok(Self {
            writer: Writer::start(runner.clone(), render_event, metrics, workers).await,
            escrows: Escrows(runner.clone()),
            users: Users(runner.clone()),
            audit: AuditTrail(runner.clone()),
            discrepancies: Discrepancies(runner.clone()),
            events: Events(runner.clone()),
            receivers: ReceiverStates(runner.clone()),
            retries: Retries(runner.clone()),
            follower: FollowerPositions(runner.clone()),
            leases: Leases(runner.clone()),
            probes: Probes(runner.clone()),
            traffic: runner.traffic,
        })
    }
}
