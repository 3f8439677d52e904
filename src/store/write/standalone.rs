//! The write path where there are no transactions.
//!
//! 1. Reserve the hash: take the audit entry's `_id`.
//! 2. Commit: one journaled write to the escrow, conditional on the state that was read. It also
//!    notes in the escrow what is still owed.
//! 3. Finish: write the delivery and the audit entry, then remove the note. All three can be
//!    repeated, so the next command on that escrow, or the sweep, does them if this process cannot.

use std::{sync::Arc, time::Duration};

use bson::{doc, rawdoc};
use mongodb::options::FindOptions;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};
use tracing::{info, warn};

use super::{Applied, Context, Job};
use crate::{
    domain::{AuditEntry, Command, Decision, DeliveryChange, Id, Refusal, Timestamp, decide},
    store::{
        Database, Fault, audit,
        database::{AUDIT, DELIVERIES, ESCROWS},
        document::{Reach, Write, change, delivery, escrow},
        facts::{Loaded, Reading},
        statement::{self, Via},
    },
};

const SWEEP_INTERVAL: Duration = Duration::from_secs(2);
const MAX_SWEPT_AT_ONCE: i64 = 10_000;

/// The note in the escrow.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Owed {
    since: Timestamp,
    escrow_id: Id,
    hash_key: String,
    entry: AuditEntry,
    delivery: Option<DeliveryChange>,
}

pub(super) async fn serve(context: Arc<Context>, mut queue: mpsc::Receiver<Job>) {
    tokio::spawn(keep_sweeping(context.db.clone()));
    while let Some(job) = queue.recv().await {
        tokio::spawn(carry_out(Arc::clone(&context), job));
    }
}

/// One command's facts, once anything that its escrow still owes has been written.
pub async fn load_current(db: &Database, command: &Command) -> Result<Loaded, Fault> {
    let mut reading = Reading::take(db, None, &[command]).await?;
    // A note that is there on the second reading is a newer change's. An escrow has at most two.
    for _ in 0..2 {
        if let Some(note) = reading.stored(command).and_then(|stored| stored.owed.as_deref()) {
            finish(db, &bson::deserialize_from_slice(note.as_bytes())?).await?;
            reading = Reading::take(db, None, &[command]).await?;
        }
    }
    Ok(reading.for_command(command))
}

async fn carry_out(context: Arc<Context>, mut job: Job) {
    loop {
        match attempt(&context, &mut job).await {
            Ok(result) => return job.answer(Ok(result)),
            Err(fault) if job.waits_to_retry(&fault).await => {}
            Err(fault) => return job.fail(&fault),
        }
    }
}

async fn attempt(context: &Context, job: &mut Job) -> Result<Result<Applied, Refusal>, Fault> {
    let (db, command, now) = (&context.db, &job.command, Timestamp::now());
    let Loaded { facts, shape } = load_current(db, command).await?;
    let change = match decide(command, facts, now) {
        Ok(Decision::Change(change)) => change,
        Ok(Decision::Replay(escrow)) => return Ok(Ok(Applied { escrow, is_replay: true })),
        Err(refusal) => return Ok(Err(refusal)),
    };
    job.entry.restamp();
    let owed = Owed {
        since: now,
        escrow_id: command.escrow_id,
        hash_key: command.hash_key().to_owned(),
        entry: job.entry.clone(),
        delivery: change.delivery.clone(),
    };
    let write =
        change::if_unchanged(command.action(), &change, shape, &bson::serialize_to_raw_document_buf(&owed)?);

    reserve(db, command, &owed).await?;
    let began = Instant::now();
    let committed = if job.may_commit() { commit(db, write).await } else { Err(Fault::Stale) };
    match committed {
        Ok(()) => context.count_commit(began, 1),
        Err(fault @ (Fault::Driver(_) | Fault::Bson(_) | Fault::Unconfirmed(_))) => {
            return Err(Fault::Unconfirmed(fault.to_string()));
        }
        Err(fault) => return withdraw(db, &owed).await.and(Err(fault)),
    }
    if let Err(fault) = finish(db, &owed).await {
        warn!(escrow_id = %owed.escrow_id, cause = %fault, "Committed; the sweep will write the delivery and the audit entry");
    }
    Ok(Ok(Applied { escrow: change.escrow, is_replay: false }))
}

/// Repeats of one request share a reservation, and each signs it. A signature is removed only by
/// its own writer, once that can no longer commit, so a paused writer never loses its hash.
async fn reserve(db: &Database, command: &Command, owed: &Owed) -> Result<(), Fault> {
    let (key, action) = (owed.hash_key.as_str(), command.action().name());
    let ours = rawdoc! { "_id": key, "escrowId": owed.escrow_id.0, "action": action, "outcome": { "$exists": false } };
    let sign = Write::update(Reach::OneOrNew, ours, rawdoc! { "$addToSet": { "writers": owed.entry.id.0 } });
    match statement::send(db, Via::Buffered, AUDIT, vec![sign]).await {
        Ok(_) => Ok(()),
        Err(Fault::HashTaken) if is_overtaken(db, command).await? => Err(Fault::Stale),
        Err(Fault::HashTaken) => Err(Fault::HashTaken),
        Err(fault) => {
            // Only the reply may have been lost.
            if !fault.is_outage() {
                withdraw(db, owed).await.ok();
            }
            Err(fault)
        }
    }
}

/// Whether it is a repeat of this very command that has just reserved, or used, the hash.
async fn is_overtaken(db: &Database, command: &Command) -> Result<bool, Fault> {
    let same = doc! { "_id": command.hash_key(), "escrowId": command.escrow_id.0, "action": command.action().name() };
    match db.collection(AUDIT).find_one(same).await? {
        None => Ok(false),
        Some(entry) if entry.get("outcome")?.is_none() => Ok(true),
        // A change that the escrow does not show is from before someone reset or removed it.
        Some(_) => {
            let facts = load_current(db, command).await?.facts;
            Ok(!matches!(decide(command, facts, Timestamp::now()), Ok(Decision::Change(_))))
        }
    }
}

async fn withdraw(db: &Database, owed: &Owed) -> Result<(), Fault> {
    let key = owed.hash_key.as_str();
    let unsign = Write::update(
        Reach::One,
        rawdoc! { "_id": key },
        rawdoc! { "$pull": { "writers": owed.entry.id.0 } },
    );
    statement::send(db, Via::Buffered, AUDIT, vec![unsign]).await?;
    db.collection(AUDIT).delete_one(doc! { "_id": key, "writers": { "$size": 0 } }).await?;
    Ok(())
}

async fn commit(db: &Database, write: Write) -> Result<(), Fault> {
    match statement::send(db, Via::Durable, ESCROWS, vec![write]).await? {
        1 => Ok(()),
        _ => Err(Fault::Stale),
    }
}

async fn finish(db: &Database, owed: &Owed) -> Result<(), Fault> {
    let writes = owed.delivery.iter().flat_map(|it| delivery::writes(&it.step, &[it.id], owed.since));
    let delivered = statement::send(db, Via::Buffered, DELIVERIES, writes.collect()).await;
    // Durable, so that an escrow without a note is known to be on disk.
    let entry = audit::upsert(owed.hash_key.as_str(), &owed.entry)?;
    statement::send(db, Via::Durable, AUDIT, vec![entry]).await?;
    // Only now, so that a delivery that MongoDB rejects does not cost the change its entry.
    delivered?;

    let this_note = rawdoc! { "_id": owed.escrow_id.0, "owedWrites.entry.id": owed.entry.id.0 };
    let remove = Write::update(Reach::AmongIds, this_note, rawdoc! { "$unset": { "owedWrites": "" } });
    statement::send(db, Via::Buffered, ESCROWS, vec![remove]).await.map(drop)
}

async fn keep_sweeping(db: Database) {
    // Notes younger than a round belong to requests that are still at work.
    let mut older_than = bson::DateTime::MAX;
    loop {
        let began = bson::DateTime::now();
        if let Err(fault) = sweep(&db, older_than).await {
            warn!(cause = %fault, "The sweep failed; it will run again");
        }
        older_than = began;
        sleep(SWEEP_INTERVAL).await;
    }
}

async fn sweep(db: &Database, older_than: bson::DateTime) -> Result<(), Fault> {
    let mut notes = Vec::new();
    let filter = doc! { "owedWrites.since": { "$lt": older_than } };
    let options = FindOptions::builder().limit(MAX_SWEPT_AT_ONCE).build();
    db.visit(None, ESCROWS, filter, options, |document| notes.extend(escrow::read(document).owed)).await?;
    let mut result = Ok(());
    for note in notes {
        let finished = async {
            let owed: Owed = bson::deserialize_from_slice(note.as_bytes())?;
            finish(db, &owed)
                .await
                .map(|()| info!(escrow_id = %owed.escrow_id, "Finished an interrupted change"))
        };
        // One note that cannot be finished must not hold up the rest.
        result = result.and(finished.await);
    }
    result
}
