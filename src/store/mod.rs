//! MongoDB, where every change is checked and recorded.
//!
//! `driver` talks to the server, and `document` reads and writes the backend's documents. Each
//! other module holds one kind of record, and `write` is the path that every change to an escrow
//! takes.

pub mod audit;
pub mod discrepancy;
pub mod document;
pub mod driver;
mod escrows;
mod leases;
mod maintenance;
mod outbox;
pub mod probe;
pub mod users;
mod write;

use std::sync::Arc;

use self::{
    audit::AuditTrail,
    driver::{ConnectError, Database, Reconnecting, Runner},
    outbox::RenderEvent,
    probe::Probes,
    users::Users,
};
pub use self::{
    escrows::{
        deliveries_of,
        lookup::{Escrows, Found, escrows, listing_any, matching},
        references_to,
    },
    leases::Leases,
    maintenance::{
        Inspection, Level, Line, Migration, Sample, counted,
        indexes::{self, Index},
    },
    outbox::StoredEvent,
    write::{Applied, Writer},
};
use crate::runtime::{Metrics, Traffic, Workers};

#[derive(Clone)]
pub struct Store {
    pub writer: Writer,
    pub escrows: Escrows,
    pub users: Users,
    pub audit: AuditTrail,
    pub leases: Leases,
    pub probes: Probes,
    pub traffic: Traffic,
    /// Features build their own stores on this, and so share the connections and their bounds.
    pub runner: Runner,
}

impl Store {
    /// Creates the indexes that are missing and starts the background work.
    pub async fn open(
        db: Database,
        needed: Vec<Index>,
        render_event: RenderEvent,
        metrics: Arc<Metrics>,
        workers: &Workers,
    ) -> Result<Self, ConnectError> {
        // An old server may still work, so this only warns. It comes first, to explain any failure
        // below.
        if let Some(problem) = db.too_old() {
            tracing::warn!("{problem}");
        }
        indexes::create_missing(&db, &needed).await?;

        let runner = Runner::new(Reconnecting::new(db));
        workers.spawn("MongoDB reconnection", runner.client.clone());

        Ok(Self {
            writer: Writer::start(runner.clone(), render_event, metrics, workers).await,
            escrows: Escrows(runner.clone()),
            users: Users(runner.clone()),
            audit: AuditTrail(runner.clone()),
            leases: Leases(runner.clone()),
            probes: Probes(runner.clone()),
            traffic: runner.traffic.clone(),
            runner,
        })
    }
}
