//! The rest of a committed plan, which waits inside the escrow until it has been written.

use std::{collections::HashMap, sync::Arc};

use bson::{RawArrayBuf, RawDocument, RawDocumentBuf, rawdoc};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

use crate::{
    domain::{AuditEntry, Command, DeliveryChange, DeliveryStep, Discrepancy, Id, Plan, Timestamp},
    store::{
        Database, DbError, MAX_TASKS,
        audit::{self, StoredEntry},
        batches::{BatchPermit, Batcher},
        database::{AUDIT, DELIVERIES, DISCREPANCIES, ESCROWS, EVENTS},
        discrepancies,
        document::{UpdateMode, Write, delivery},
        events::{self, StoredEvent},
        facts::FactsBatch,
        pool::Pool,
        statement::{self, Durability},
    },
    telemetry::TraceContext,
    worker::Workers,
};

/// More changes than one escrow has in its life.
const MAX_READS: usize = 5;

/// Stored as `owedWrites`. Version 0.1 can finish a fund, a release or a refund from it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PendingWrites {
    since: Timestamp,
    escrow_id: Id,
    #[serde(rename = "hashKey")]
    idempotency_key: Option<String>,
    #[serde(with = "StoredEntry")]
    entry: AuditEntry,
    delivery: Option<DeliveryChange>,
    #[serde(skip_serializing_if = "Option::is_none")]
    event: Option<StoredEvent>,
    #[serde(skip_serializing_if = "Option::is_none")]
    discrepancy: Option<Discrepancy>,
}

impl PendingWrites {
    pub fn of(plan: &Plan, trace: &TraceContext) -> Result<Self, DbError> {
        let Plan { escrow, delivery, audit, idempotency_key, event: _, is_hash_shared: _, discrepancy } =
            plan;
        Ok(Self {
            event: StoredEvent::of(plan, trace)?,
            since: audit.at,
            escrow_id: escrow.id,
            idempotency_key: idempotency_key.clone(),
            entry: audit.clone(),
            delivery: delivery.clone(),
            discrepancy: discrepancy.clone(),
        })
    }
}

/// Changes each escrow only while it holds these very writes. An entry's id belongs to one escrow.
fn update_holders(all: &[&PendingWrites], change: RawDocumentBuf) -> Write {
    let ids = |id: fn(&PendingWrites) -> Id| rawdoc! { "$in": RawArrayBuf::from_iter(all.iter().map(|it| id(it).0)) };
    let filter = rawdoc! { "_id": ids(|it| it.escrow_id), "owedWrites.entry.id": ids(|it| it.entry.id) };
    Write::update(UpdateMode::ManyById, filter, change)
}

/// The sender is told once the writes are done.
type Queued = (Arc<PendingWrites>, oneshot::Sender<()>);

/// Finishes this process's own changes in batches.
#[derive(Clone)]
pub struct Finisher {
    pool: Pool,
    queue: mpsc::Sender<Queued>,
}

impl Finisher {
    pub fn start(pool: Pool, workers: &Workers) -> Self {
        let (queue, queued) = mpsc::channel(MAX_TASKS);
        let finisher = Self { pool: pool.clone(), queue };
        workers.spawn(
            "finisher",
            Batcher::new(queued, move |batch, permit| finish_batch(pool.background(), batch, permit)),
        );
        finisher
    }

    pub async fn finish(&self, pending: Arc<PendingWrites>) -> Result<(), DbError> {
        let (done, is_done) = oneshot::channel();
        if self.queue.try_send((Arc::clone(&pending), done)).is_ok() && is_done.await.is_ok() {
            return Ok(());
        }
        // The batch may have failed because of another escrow's writes.
        Box::pin(finish(&self.pool.background(), &[&pending])).await
    }
}

async fn finish_batch(db: Database, batch: Vec<Queued>, mut permit: BatchPermit) {
    let all: Vec<&PendingWrites> = batch.iter().map(|(pending, _)| pending.as_ref()).collect();
    if permit.hold_during(finish(&db, &all)).await.is_ok() {
        for (_, done) in batch {
            done.send(()).ok();
        }
    }
}

/// One command's facts, after finishing any pending writes of its escrow.
pub async fn finish_then_read(db: &Database, command: &Command) -> Result<FactsBatch, DbError> {
    for _ in 0..MAX_READS {
        let batch = FactsBatch::read(db, None, &[command]).await?;
        match batch.pending_writes(command) {
            Some(pending) => take_over(db, pending).await?,
            None => return Ok(batch),
        }
    }
    Err(DbError::Stale)
}

/// Finishes someone else's change. A commit can be read before it is on disk, and then be lost
/// in a crash. So this first writes to the escrow durably, which matches nothing if the commit is gone.
pub async fn take_over(db: &Database, stored: &RawDocument) -> Result<(), DbError> {
    let pending: PendingWrites = bson::deserialize_from_slice(stored.as_bytes())?;
    let touch = update_holders(&[&pending], rawdoc! { "$inc": { "owedWrites.takeovers": 1 } });
    match statement::send(db, Durability::Durable, ESCROWS, vec![touch]).await? {
        0 => Ok(()),
        _ => finish(db, &[&pending]).await,
    }
}

async fn finish(db: &Database, all: &[&PendingWrites]) -> Result<(), DbError> {
    let (mut steps, mut entries) = (HashMap::<&DeliveryStep, Vec<Id>>::new(), Vec::new());
    let raised = all
        .iter()
        .filter_map(|it| it.discrepancy.as_ref())
        .map(discrepancies::raising)
        .collect::<Result<_, _>>()?;
    let mut batches = Vec::new();
    for pending in all {
        // A batch for each event, so that finishing twice, in any company, stores it once.
        batches.extend(events::batch(pending.event.as_slice())?);
        if let Some(delivery) = &pending.delivery {
            steps.entry(&delivery.step).or_default().push(delivery.id);
        }
        entries.push(audit::upsert(&pending.entry, pending.idempotency_key.as_deref())?);
    }
    let latest = all.iter().map(|it| it.since).max().unwrap_or_else(Timestamp::now);
    let repair = delivery::version_repair(&steps.values().flatten().copied().collect::<Vec<_>>());
    let deliveries = repair
        .into_iter()
        .chain(steps.iter().flat_map(|(step, ids)| delivery::writes(step, ids, latest)))
        .collect();
    // Side by side, so that a delivery that MongoDB rejects does not cost the change its entry.
    let (delivered, recorded, announced, raised) = tokio::join!(
        statement::send(db, Durability::Durable, DELIVERIES, deliveries),
        statement::send(db, Durability::Durable, AUDIT, entries),
        statement::insert_missing(db, EVENTS, batches),
        statement::send(db, Durability::Durable, DISCREPANCIES, raised),
    );
    delivered.and(recorded).and(raised).and(announced)?;
    let removal = update_holders(all, rawdoc! { "$unset": { "owedWrites": "" } });
    statement::send(db, Durability::Buffered, ESCROWS, vec![removal]).await.map(drop)
}
