//! MongoDB: the only judge of whether money has moved.
//!
//! The driver's futures must not be dropped midway, so every method here runs its work in a task
//! of its own and lets the deadline end only the wait for that task.

mod audit;
mod database;
mod document;
mod error;
mod facts;
mod indexes;
mod lookup;
mod migration;
mod probe;
mod statement;
mod survey;
mod uri;
mod write;

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::Semaphore,
    time::{Instant, timeout_at},
};

pub use self::{
    database::{Database, Topology},
    error::{ConnectError, StoreError},
    lookup::Found,
    migration::Migration,
    survey::{Sample, Survey},
    write::{Applied, Verdict},
};
use self::{error::Fault, write::Writer};
use crate::{
    domain::{
        Account, AuditEntry, AuditFilter, Command, Decision, Delivery, EscrowRef, Id, Refusal, Timestamp,
        decide,
    },
    metrics::Metrics,
};

/// Bounds the work that can pile up behind a database that has stopped answering.
const MAX_TASKS: usize = 8192;
const PROBE_TIMEOUT: Duration = Duration::from_millis(700);
/// Longer, or a moment of replication lag would take every instance out of service at once.
const WRITE_PROBE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Store {
    db: Database,
    writer: Writer,
    task_permits: Arc<Semaphore>,
}

impl Store {
    /// Creates the indexes that are missing and starts the writer.
    pub async fn open(db: Database, metrics: Arc<Metrics>) -> Result<Self, ConnectError> {
        indexes::create_missing(&db).await?;
        let writer = Writer::start(db.clone(), metrics);
        Ok(Self { db, writer, task_permits: Arc::new(Semaphore::new(MAX_TASKS)) })
    }

    /// Reads, decides and writes. A change is durable, with its audit entry, when this returns.
    pub async fn apply(&self, command: Command, entry: AuditEntry, deadline: Instant) -> Verdict {
        let permit = Arc::clone(&self.task_permits).try_acquire_owned().map_err(|_| StoreError::backlog())?;
        self.writer.apply(command, entry, deadline, permit).await
    }

    /// What [`Store::apply`] would decide now. It needs no lock, since it makes no change of its
    /// own; on standalone MongoDB it first finishes one that is committed and still owes writes.
    pub async fn preview(
        &self,
        command: Command,
        deadline: Instant,
    ) -> Result<Result<Decision, Refusal>, StoreError> {
        self.detach(deadline, |db| async move {
            let loaded = write::load_current(&db, &command).await?;
            Ok(decide(&command, loaded.facts, Timestamp::now()))
        })
        .await
    }

    /// The escrows that go by this name: none, one, or some of a contract's many.
    pub async fn find(&self, name: EscrowRef, deadline: Instant) -> Result<Vec<Found>, StoreError> {
        self.detach(deadline, |db| async move { lookup::escrows(&db, &name).await }).await
    }

    /// Those of the deliveries that exist and can be read.
    pub async fn deliveries(&self, ids: Vec<Id>, deadline: Instant) -> Result<Vec<Delivery>, StoreError> {
        self.detach(deadline, |db| async move {
            Ok(facts::deliveries(&db, None, ids).await?.into_values().flatten().collect())
        })
        .await
    }

    pub async fn account(&self, user_id: String, deadline: Instant) -> Result<Account, StoreError> {
        self.detach(deadline, |db| async move { lookup::account(&db, &user_id).await }).await
    }

    /// Stores entries that belong to no change. Repeating it stores none of them twice.
    pub async fn record(&self, entries: Vec<AuditEntry>, deadline: Instant) -> Result<(), StoreError> {
        self.detach(deadline, |db| async move { audit::record(&db, &entries).await }).await
    }

    pub async fn audit_page(
        &self,
        filter: AuditFilter,
        deadline: Instant,
    ) -> Result<Vec<AuditEntry>, StoreError> {
        self.detach(deadline, |db| async move { audit::page(&db, &filter).await }).await
    }

    /// Whether the primary answers a query.
    pub async fn probe(&self) -> Result<(), StoreError> {
        self.detach(Instant::now() + PROBE_TIMEOUT, |db| async move { probe::read(&db).await }).await
    }

    /// Whether a write would be confirmed: a primary without a majority still answers queries.
    pub async fn probe_writes(&self) -> Result<(), StoreError> {
        self.detach(Instant::now() + WRITE_PROBE_TIMEOUT, |db| async move { probe::write(&db).await }).await
    }

    async fn detach<T, F>(&self, deadline: Instant, work: impl FnOnce(Database) -> F) -> Result<T, StoreError>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Fault>> + Send + 'static,
    {
        let permit = Arc::clone(&self.task_permits).try_acquire_owned().map_err(|_| StoreError::backlog())?;
        let work = Box::pin(work(self.db.clone()));
        let task = tokio::spawn(async move { (work.await, permit).0 });
        match timeout_at(deadline, task).await {
            Ok(Ok(result)) => result.map_err(|fault| StoreError::Unavailable(fault.to_string())),
            Ok(Err(panic)) => Err(StoreError::Unavailable(panic.to_string())),
            Err(_) => Err(StoreError::Unavailable("no answer in time".to_owned())),
        }
    }
}
