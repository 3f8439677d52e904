//! MongoDB, where every change is checked and recorded.
//!
//! Every method here runs its work in a task of its own, which ends by the deadline. A client that
//! hangs up therefore never interrupts the driver.

mod audit;
mod batches;
mod database;
mod discrepancies;
mod document;
mod error;
mod events;
mod facts;
mod indexes;
mod inspection;
mod lookup;
mod migration;
mod pool;
mod preview;
mod probe;
mod reaper;
mod search;
mod state;
mod statement;
mod uri;
mod webhooks;
mod write;

use std::{sync::Arc, time::Duration};

use tokio::{sync::Semaphore, time::Instant};

pub use self::{
    database::{Database, Topology},
    discrepancies::StoredDiscrepancy,
    error::{ConnectError, StoreError},
    events::{FeedPage, Position, StoredEvent},
    indexes::Features,
    inspection::{Inspection, Sample, escrows_in_contracts},
    lookup::Found,
    migration::Migration,
    search::{ListCursor, ListPage},
    state::FollowerPosition,
    webhooks::{LastError, ReceiverState, Retry},
    write::Applied,
};
use self::{error::DbError, pool::Pool, preview::Previewer, reaper::Reaper, write::Writer};
use crate::{
    domain::{Account, AuditEntry, AuditFilter, Command, Decision, Delivery, EscrowRef, Id, TxHash},
    metrics::Metrics,
    traffic::Traffic,
    worker::Workers,
};

/// Bounds the work that can pile up behind a database that has stopped answering.
const MAX_TASKS: usize = 8192;
const PROBE_TIMEOUT: Duration = Duration::from_millis(700);
/// Longer, or a moment of replication lag would take every instance out of service at once.
const WRITE_PROBE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Store {
    pool: Pool,
    writer: Writer,
    previewer: Previewer,
    task_permits: Arc<Semaphore>,
    pub traffic: Traffic,
}

impl Store {
    /// Creates the indexes that are missing and starts the background work.
    pub async fn open(
        db: Database,
        features: Features,
        metrics: Arc<Metrics>,
        workers: &Workers,
    ) -> Result<Self, ConnectError> {
        indexes::create_missing(&db, features).await?;
        let pool = Pool::new(db);
        workers.spawn("MongoDB reconnection", pool.clone());
        if let Some(reaper) = Reaper::new(pool.clone()).await {
            workers.spawn("transaction reaper", reaper);
        }
        let writer = Writer::start(pool.clone(), metrics, workers);
        let previewer = Previewer::start(pool.clone(), workers);
        Ok(Self {
            pool,
            writer,
            previewer,
            task_permits: Arc::new(Semaphore::new(MAX_TASKS)),
            traffic: Traffic::default(),
        })
    }

    /// Reads, decides and writes. The whole plan is durable when this returns.
    pub async fn apply(&self, command: Command, deadline: Instant) -> Result<Applied, StoreError> {
        let permit = Arc::clone(&self.task_permits).try_acquire_owned().map_err(|_| StoreError::backlog())?;
        let result = self.writer.apply(command, deadline, permit).await;
        match &result {
            Ok(Applied { is_replay: false, .. }) => self.traffic.note_success(),
            Ok(_) | Err(StoreError::Refused(_) | StoreError::Rejected(_)) => {}
            Err(StoreError::Unavailable(_) | StoreError::OutcomeUnknown(_)) => self.traffic.note_failure(),
        }
        result
    }

    /// What [`Store::apply`] would decide now. It only reads, and so needs no lock. There is no
    /// answer while the escrow has pending writes, since its state may not be on disk yet.
    pub async fn preview(&self, command: Command, deadline: Instant) -> Result<Option<Decision>, StoreError> {
        self.previewer.preview(command, deadline).await
    }

    /// On standalone MongoDB, writes whatever must still follow the last change to the command's escrow.
    pub async fn finish_pending_writes(&self, command: Command, deadline: Instant) -> Result<(), StoreError> {
        self.run(deadline, |db| async move { write::finish_then_read(&db, &command).await.map(drop) }).await
    }

    /// The escrows that go by this name: none, one, or some of a contract's many.
    pub async fn find(&self, name: EscrowRef, deadline: Instant) -> Result<Vec<Found>, StoreError> {
        self.run(deadline, |db| async move { lookup::escrows(&db, &name).await }).await
    }

    /// Some of the escrows that list this hash.
    pub async fn find_by_hash(&self, hash: TxHash, deadline: Instant) -> Result<Vec<Found>, StoreError> {
        self.run(deadline, |db| async move { lookup::escrows_with_hash(&db, &hash).await }).await
    }

    /// The escrows that have these numbers in this contract.
    pub async fn find_on_chain(
        &self,
        contract: String,
        numbers: Vec<u64>,
        deadline: Instant,
    ) -> Result<Vec<Found>, StoreError> {
        self.run(deadline, |db| async move { lookup::escrows_on_chain(&db, &contract, &numbers).await }).await
    }

    /// The escrow whose change took, or reserved, this idempotency key.
    pub async fn key_owner(&self, key: String, deadline: Instant) -> Result<Option<Id>, StoreError> {
        self.run(deadline, |db| async move { audit::key_owner(&db, &key).await }).await
    }

    /// Whether the user is a customer or the driver of any of the contract's escrows.
    pub async fn is_party(
        &self,
        user_id: String,
        contract: String,
        deadline: Instant,
    ) -> Result<bool, StoreError> {
        self.run(deadline, |db| async move { lookup::is_party(&db, &user_id, &contract).await }).await
    }

    /// Those of the deliveries that exist.
    pub async fn deliveries(&self, ids: Vec<Id>, deadline: Instant) -> Result<Vec<Delivery>, StoreError> {
        self.run(deadline, |db| async move { Ok(facts::deliveries(&db, ids).await?.into_values().collect()) })
            .await
    }

    pub async fn account(&self, user_id: String, deadline: Instant) -> Result<Account, StoreError> {
        self.run(deadline, |db| async move { lookup::account(&db, &user_id).await }).await
    }

    /// Stores entries that belong to no change. Repeating it stores none of them twice.
    pub async fn record(&self, entries: Vec<AuditEntry>, deadline: Instant) -> Result<(), StoreError> {
        self.run(deadline, |db| async move { audit::record(&db, &entries).await }).await
    }

    /// Stores an entry that a later one with its id will replace. If it arrives late, it fails.
    pub async fn record_intent(&self, entry: AuditEntry, deadline: Instant) -> Result<(), StoreError> {
        self.run(deadline, |db| async move { audit::insert(&db, &entry).await }).await
    }

    pub async fn audit_page(
        &self,
        filter: AuditFilter,
        deadline: Instant,
    ) -> Result<Vec<AuditEntry>, StoreError> {
        self.run(deadline, |db| async move { audit::page(&db, &filter).await }).await
    }

    /// Whether the primary answers a query.
    pub async fn probe(&self) -> Result<(), StoreError> {
        self.run(Instant::now() + PROBE_TIMEOUT, |db| async move { probe::read(&db).await }).await
    }

    /// Whether a write would be confirmed: a primary without a majority still answers queries.
    pub async fn probe_writes(&self) -> Result<(), StoreError> {
        self.run(Instant::now() + WRITE_PROBE_TIMEOUT, |db| async move { probe::write(&db).await }).await
    }

    async fn run<T, F>(&self, deadline: Instant, work: impl FnOnce(Database) -> F) -> Result<T, StoreError>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, DbError>> + Send + 'static,
    {
        let permit = Arc::clone(&self.task_permits).try_acquire_owned().map_err(|_| StoreError::backlog())?;
        let work = Box::pin(work(self.pool.until(deadline)));
        match tokio::spawn(async move { (work.await, permit).0 }).await {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(error @ (DbError::Refused(_) | DbError::Rejected { .. }))) => Err(error.into()),
            // No plan is committed here, so even an unconfirmed write leaves no outcome open.
            Ok(Err(error)) => {
                self.traffic.note_failure();
                Err(StoreError::Unavailable(error.to_string()))
            }
            Err(panic) => Err(StoreError::Unavailable(panic.to_string())),
        }
    }
}
