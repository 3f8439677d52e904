//! The rest of a committed plan, which waits inside the escrow until it has been written.

use std::collections::HashMap;

use bson::{RawArrayBuf, RawDocument, RawDocumentBuf, rawdoc};
use serde::{Deserialize, Serialize};

use crate::{
    domain::{
        AuditEntry, Command, Decision, DeliveryChange, DeliveryStep, Discrepancy, Facts, Id, Plan,
        Stamp, Timestamp, decide,
    },
    store::{
        audit::{self, StoredEntry},
        discrepancy,
        document::delivery,
        driver::{
            AUDIT, DELIVERIES, DISCREPANCIES, Database, DbError, ESCROWS, EVENTS, UpdateMode,
            Write,
            commands::{self, Durability},
        },
        escrows::FactsBatch,
        outbox::{StoredEvent, batch_of},
    },
};

/// Each read may find another change's pending writes. One escrow hardly ever has this many changes.
const MAX_READS: usize = 5;

/// This is stored in the escrow's `owedWrites` field.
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
    /// The number of corrections that the escrow has after this change.
    #[serde(default)]
    corrections: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    event: Option<StoredEvent>,
    #[serde(skip_serializing_if = "Option::is_none")]
    discrepancy: Option<Discrepancy>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    more_discrepancies: Vec<Discrepancy>,
}

impl PendingWrites {
    pub fn of(plan: &Plan, event: Option<StoredEvent>) -> Self {
        let Plan {
            escrow,
            delivery,
            audit,
            idempotency_key,
            discrepancies,
            ..
        } = plan;
        Self {
            event,
            since: audit.at,
            escrow_id: escrow.id,
            idempotency_key: idempotency_key.clone(),
            entry: audit.clone(),
            delivery: delivery.clone(),
            corrections: escrow.correction_count(),
            discrepancy: discrepancies.first().cloned(),
            more_discrepancies: discrepancies.iter().skip(1).cloned().collect(),
        }
    }
}

/// Changes each escrow only while it holds these very writes. An entry's id belongs to one escrow.
fn update_holders(all: &[&PendingWrites], change: RawDocumentBuf) -> Write {
    let ids = |id: fn(&PendingWrites) -> Id| rawdoc! { "$in": RawArrayBuf::from_iter(all.iter().map(|it| id(it).0)) };
    let filter =
        rawdoc! { "_id": ids(|it| it.escrow_id), "owedWrites.entry.id": ids(|it| it.entry.id) };
    Write::update(UpdateMode::ManyById, filter, change)
}

/// One command's facts, after finishing any pending writes of its escrow.
pub async fn finish_then_read(db: &Database, command: &Command) -> Result<FactsBatch, DbError> {
    for _ in 0..MAX_READS {
        let batch = FactsBatch::read(db, None, &[command]).await?;
        match batch.pending_writes(command) {
            Some(pending) => match take_over(db, pending).await {
                // The change is durable, though its delivery must wait. Only a further change has to wait too.
                Err(DbError::Rejected { .. } | DbError::TooLarge)
                    if is_answered_by_record(command, &batch.facts(command)?) =>
                {
                    return Ok(batch);
                }
                finished => finished?,
            },
            None => return Ok(batch),
        }
    }
    Err(DbError::Changed)
}

fn is_answered_by_record(command: &Command, facts: &Facts) -> bool {
    !matches!(decide(command, facts, Stamp::now()), Ok(Decision::Apply(_)))
}

/// Finishes someone else's change. A commit can be read before it is on disk, and then be lost
/// in a crash. So this first writes to the escrow durably, which matches nothing if the commit is gone.
pub async fn take_over(db: &Database, stored: &RawDocument) -> Result<(), DbError> {
    let pending: PendingWrites = bson::deserialize_from_slice(stored.as_bytes())?;
    let touch = update_holders(
        &[&pending],
        rawdoc! { "$inc": { "owedWrites.takeovers": 1 } },
    );
    match commands::send_one(db, ESCROWS, touch).await? {
        0 => Ok(()),
        _ => finish(db, &[&pending]).await,
    }
}

pub async fn finish(db: &Database, all: &[&PendingWrites]) -> Result<(), DbError> {
    let (mut steps, mut entries) = (HashMap::<(&DeliveryStep, i32), Vec<Id>>::new(), Vec::new());
    let found = all
        .iter()
        .flat_map(|it| it.discrepancy.iter().chain(&it.more_discrepancies));
    let raised = found.map(discrepancy::raising).collect::<Result<_, _>>()?;
    let mut batches = Vec::new();
    for pending in all {
        // Each event gets a batch of its own, so it is stored once even if it is finished again with others.
        batches.extend(batch_of(pending.event.as_slice())?);
        if let Some(delivery) = &pending.delivery {
            steps
                .entry((&delivery.step, pending.corrections))
                .or_default()
                .push(delivery.id);
        }
        entries.push(audit::upsert(
            &pending.entry,
            pending.idempotency_key.as_deref(),
        )?);
    }
    let latest = all
        .iter()
        .map(|it| it.since)
        .max()
        .unwrap_or_else(Timestamp::now);
    let repair = delivery::version_repair(&steps.values().flatten().copied().collect::<Vec<_>>());
    let mut deliveries = Vec::from_iter(repair);
    for ((step, corrections), ids) in &steps {
        deliveries.extend(delivery::writes(step, ids, latest, Some(*corrections)));
    }
    // Side by side, so that a delivery that MongoDB rejects does not cost the change its entry.
    let (delivered, recorded, announced, raised) = tokio::join!(
        commands::send(db, Durability::Durable, DELIVERIES, deliveries),
        commands::send(db, Durability::Durable, AUDIT, entries),
        commands::insert_missing(db, Durability::Durable, EVENTS, batches),
        commands::send(db, Durability::Durable, DISCREPANCIES, raised),
    );
    delivered.and(recorded).and(raised).and(announced)?;
    let removal = update_holders(all, rawdoc! { "$unset": { "owedWrites": "" } });
    commands::send(db, Durability::Buffered, ESCROWS, vec![removal])
        .await
        .map(drop)
}
