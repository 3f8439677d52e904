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

/// Each read may find another change's pending writes. One escrow hardly ever has this many
/// changes.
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
    let escrow_ids = RawArrayBuf::from_iter(all.iter().map(|pending| pending.escrow_id.0));
    let entry_ids = RawArrayBuf::from_iter(all.iter().map(|pending| pending.entry.id.0));
    let filter = rawdoc! {
        "_id": { "$in": escrow_ids },
        "owedWrites.entry.id": { "$in": entry_ids },
    };
    Write::update(UpdateMode::ManyById, filter, change)
}

/// One command's facts, after finishing any pending writes of its escrow.
pub async fn finish_then_read(db: &Database, command: &Command) -> Result<FactsBatch, DbError> {
    for _ in 0..MAX_READS {
        let batch = FactsBatch::read(db, None, &[command]).await?;
        let Some(pending) = batch.pending_writes(command) else {
            return Ok(batch);
        };

        match take_over(db, pending).await {
            Ok(()) => {}
            // The change is durable, though its delivery cannot be written yet. A replay or a
            // refusal can be answered all the same; only a further change has to wait.
            Err(DbError::Rejected { .. } | DbError::TooLarge)
                if is_answered_by_record(command, &batch.facts(command)?) =>
            {
                return Ok(batch);
            }
            Err(error) => return Err(error),
        }
    }
    Err(DbError::Changed)
}

fn is_answered_by_record(command: &Command, facts: &Facts) -> bool {
    !matches!(decide(command, facts, Stamp::now()), Ok(Decision::Apply(_)))
}

/// Finishes someone else's change. A commit can be read before it is on disk, and then be lost
/// in a crash. So this first writes to the escrow durably, which matches nothing if the commit is
/// gone.
pub async fn take_over(db: &Database, stored: &RawDocument) -> Result<(), DbError> {
    let pending: PendingWrites = bson::deserialize_from_slice(stored.as_bytes())?;

    let count_takeover = rawdoc! { "$inc": { "owedWrites.takeovers": 1 } };
    let touch = update_holders(&[&pending], count_takeover);
    let matched = commands::send_one(db, ESCROWS, touch).await?;
    if matched == 0 {
        return Ok(());
    }

    finish(db, &[&pending]).await
}

/// Makes the pending writes, and then removes them from their escrows. It can be repeated.
pub async fn finish(db: &Database, all: &[&PendingWrites]) -> Result<(), DbError> {
    let discrepancies = all
        .iter()
        .flat_map(|pending| {
            pending
                .discrepancy
                .iter()
                .chain(&pending.more_discrepancies)
        })
        .map(discrepancy::raising)
        .collect::<Result<_, _>>()?;

    let mut events = Vec::new();
    let mut entries = Vec::new();
    for pending in all {
        events.extend(pending.event.clone());
        let key = pending.idempotency_key.as_deref();
        entries.push(audit::upsert(&pending.entry, key)?);
    }
    let deliveries = delivery_writes(all);

    // Side by side, so that a delivery that MongoDB rejects does not cost the change its entry.
    let (delivered, recorded, announced, raised) = tokio::join!(
        commands::send(db, Durability::Durable, DELIVERIES, deliveries),
        commands::send(db, Durability::Durable, AUDIT, entries),
        store_events(db, &events),
        commands::send(db, Durability::Durable, DISCREPANCIES, discrepancies),
    );
    delivered?;
    recorded?;
    raised?;
    announced?;

    let removal = update_holders(all, rawdoc! { "$unset": { "owedWrites": "" } });
    commands::send(db, Durability::Buffered, ESCROWS, vec![removal]).await?;
    Ok(())
}

/// Stores each event once, even if it is finished again with others. They share a batch, which a
/// unique index refuses if one of them is stored already. Each then gets a batch of its own.
async fn store_events(db: &Database, events: &[StoredEvent]) -> Result<(), DbError> {
    let bytes: usize = events.iter().map(|event| event.body.len()).sum();
    if bytes <= commands::MAX_BATCH_BYTES
        && let Some(shared) = batch_of(events)?
    {
        match commands::send_one(db, EVENTS, Write::Insert(shared)).await {
            Ok(_) => return Ok(()),
            Err(DbError::AlreadyExists) => {}
            Err(error) => return Err(error),
        }
    }

    let mut batches = Vec::new();
    for alone in events.chunks(1) {
        batches.extend(batch_of(alone)?);
    }
    commands::insert_missing(db, Durability::Durable, EVENTS, batches).await
}

/// Deliveries share a write if they take the same step after the same number of corrections.
fn delivery_writes(all: &[&PendingWrites]) -> Vec<Write> {
    let mut steps: HashMap<(&DeliveryStep, i32), Vec<Id>> = HashMap::new();
    for pending in all {
        if let Some(delivery) = &pending.delivery {
            let key = (&delivery.step, pending.corrections);
            steps.entry(key).or_default().push(delivery.id);
        }
    }
    let latest = all
        .iter()
        .map(|pending| pending.since)
        .max()
        .unwrap_or_else(Timestamp::now);

    let all_ids: Vec<Id> = steps.values().flatten().copied().collect();
    let mut writes = Vec::from_iter(delivery::version_repair(&all_ids));
    for ((step, corrections), ids) in &steps {
        writes.extend(delivery::writes(step, ids, latest, Some(*corrections)));
    }
    writes
}
