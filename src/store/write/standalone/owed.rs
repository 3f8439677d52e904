//! What a committed change still owes: its delivery's update and its audit entry.

use std::{sync::Arc, time::Duration};

use bson::{RawDocumentBuf, doc, rawdoc};
use mongodb::options::FindOptions;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{mpsc, oneshot},
    time::sleep,
};
use tracing::{info, warn};

use crate::{
    domain::{AuditEntry, Command, DeliveryChange, Id, Timestamp},
    store::{
        Database, Fault, MAX_TASKS, audit,
        database::{AUDIT, DELIVERIES, ESCROWS},
        document::{Reach, Write, delivery, escrow},
        facts::{Loaded, Reading},
        statement::{self, Via},
        write::batches::{self, Slot},
    },
};

const SWEEP_INTERVAL: Duration = Duration::from_secs(2);
const MAX_SWEPT_AT_ONCE: i64 = 10_000;
/// It is funded, and it is settled.
const MAX_CHANGES_PER_ESCROW: usize = 2;

/// The note in the escrow.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Owed {
    pub since: Timestamp,
    pub escrow_id: Id,
    pub hash_key: String,
    pub entry: AuditEntry,
    pub delivery: Option<DeliveryChange>,
}

impl Owed {
    /// Changes the escrow only while it holds this note.
    fn update(&self, change: RawDocumentBuf) -> Write {
        let this_note = rawdoc! { "_id": self.escrow_id.0, "owedWrites.entry.id": self.entry.id.0 };
        Write::update(Reach::AmongIds, this_note, change)
    }
}

/// A note, and whom to tell once it is finished.
type Waiting = (Arc<Owed>, oneshot::Sender<()>);

/// Finishes this process's own changes in batches, and sweeps up those that anyone left behind.
#[derive(Clone)]
pub struct Finisher(mpsc::Sender<Waiting>);

impl Finisher {
    pub fn start(db: Database) -> Self {
        let (queue, waiting) = mpsc::channel(MAX_TASKS);
        tokio::spawn(keep_sweeping(db.clone()));
        tokio::spawn(batches::serve(waiting, move |batch, slot| finish_together(db.clone(), batch, slot)));
        Self(queue)
    }

    pub async fn finish(&self, db: &Database, owed: Arc<Owed>) -> Result<(), Fault> {
        let (done, is_done) = oneshot::channel();
        if self.0.try_send((Arc::clone(&owed), done)).is_ok() && is_done.await.is_ok() {
            return Ok(());
        }
        // The batch may have failed over someone else's note.
        finish(db, &[&owed]).await
    }
}

async fn finish_together(db: Database, batch: Vec<Waiting>, mut slot: Slot) {
    let notes: Vec<&Owed> = batch.iter().map(|(owed, _)| owed.as_ref()).collect();
    if slot.hold_during(finish(&db, &notes)).await.is_ok() {
        for (_, done) in batch {
            done.send(()).ok();
        }
    }
}

/// One command's facts, once anything that its escrow still owes has been written.
pub async fn load_current(db: &Database, command: &Command) -> Result<Loaded, Fault> {
    for _ in 0..=MAX_CHANGES_PER_ESCROW {
        let reading = Reading::take(db, None, &[command]).await?;
        match reading.owed(command) {
            Some(note) => take_over(db, &bson::deserialize_from_slice(note.as_bytes())?).await?,
            None => return Ok(reading.for_command(command)),
        }
    }
    Err(Fault::Stale)
}

/// Finishes someone else's change. A commit can be read before it is on disk, and then be lost
/// in a crash, so this first writes to the note durably, which fails if it is gone.
async fn take_over(db: &Database, owed: &Owed) -> Result<(), Fault> {
    let touch = owed.update(rawdoc! { "$inc": { "owedWrites.takeovers": 1 } });
    match statement::send(db, Via::Durable, ESCROWS, vec![touch]).await? {
        0 => Ok(()),
        _ => finish(db, &[owed]).await,
    }
}

async fn finish(db: &Database, notes: &[&Owed]) -> Result<(), Fault> {
    let (mut deliveries, mut entries, mut removals) = (Vec::new(), Vec::new(), Vec::new());
    for owed in notes {
        deliveries
            .extend(owed.delivery.iter().flat_map(|it| delivery::writes(&it.step, &[it.id], owed.since)));
        entries.push(audit::upsert(owed.hash_key.as_str(), &owed.entry)?);
        removals.push(owed.update(rawdoc! { "$unset": { "owedWrites": "" } }));
    }
    // Side by side, so that a delivery that MongoDB rejects does not cost the change its entry.
    let (delivered, recorded) = tokio::join!(
        statement::send(db, Via::Durable, DELIVERIES, deliveries),
        statement::send(db, Via::Durable, AUDIT, entries)
    );
    delivered.and(recorded)?;
    statement::send(db, Via::Buffered, ESCROWS, removals).await.map(drop)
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
            take_over(db, &owed)
                .await
                .map(|()| info!(escrow_id = %owed.escrow_id, "Finished an interrupted change"))
        };
        // One note that cannot be finished must not hold up the rest.
        result = result.and(finished.await);
    }
    result
}
