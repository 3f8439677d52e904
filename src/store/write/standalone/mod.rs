//! The write path where there are no transactions.
//!
//! 1. Reserve the hash: take the audit entry's `_id`.
//! 2. Commit: one write to the escrow, conditional on the state that was read. It also
//!    notes in the escrow what is still owed.
//! 3. Finish: write the delivery and the audit entry, then remove the note. All three can be
//!    repeated, so the next command on that escrow, or the sweep, does them if this process cannot.
//!
//! Each step is on disk before the next begins, since the server may restart between any two.
//!
//! Concurrent commands share their reads and step 3. Each has steps 1 and 2 to itself, since a
//! batch's reply would not say which of its conditional writes matched.

mod owed;
mod reservation;

use std::sync::Arc;

use tokio::{sync::mpsc, time::Instant};
use tracing::warn;

pub use self::owed::load_current;
use self::{
    owed::{Finisher, Owed},
    reservation::{reserve, withdraw},
};
use super::{
    Applied, Context, Job,
    batches::{self, Slot},
};
use crate::{
    domain::{Command, Decision, Refusal, Timestamp, decide},
    store::{
        Database, Fault,
        database::ESCROWS,
        document::{Write, change},
        facts::{Loaded, Reading},
        statement::{self, Via},
    },
};

pub(super) async fn serve(context: Arc<Context>, queue: mpsc::Receiver<Job>) {
    let finisher = Finisher::start(context.db.clone());
    batches::serve(queue, |batch, slot| read_together(Arc::clone(&context), finisher.clone(), batch, slot))
        .await;
}

async fn read_together(context: Arc<Context>, finisher: Finisher, batch: Vec<Job>, mut slot: Slot) {
    let commands: Vec<&Command> = batch.iter().map(|job| &job.command).collect();
    let reading = match slot.hold_during(Reading::take(&context.db, None, &commands)).await {
        Err(fault) if fault.is_outage() => return batch.into_iter().for_each(|job| job.fail(&fault)),
        reading => reading.ok(),
    };
    for job in batch {
        let usable = reading.as_ref().filter(|reading| reading.owed(&job.command).is_none());
        let loaded = usable.map(|reading| reading.for_command(&job.command));
        tokio::spawn(carry_out(Arc::clone(&context), finisher.clone(), job, loaded));
    }
}

/// An attempt without facts from the shared reading reads its own.
async fn carry_out(context: Arc<Context>, finisher: Finisher, mut job: Job, mut loaded: Option<Loaded>) {
    loop {
        match attempt(&context, &finisher, &mut job, loaded.take()).await {
            Ok(result) => return job.answer(Ok(result)),
            Err(fault) if job.waits_to_retry(&fault).await => {}
            Err(fault) => return job.fail(&fault),
        }
    }
}

async fn attempt(
    context: &Context,
    finisher: &Finisher,
    job: &mut Job,
    loaded: Option<Loaded>,
) -> Result<Result<Applied, Refusal>, Fault> {
    let (db, command, now) = (&context.db, &job.command, Timestamp::now());
    let Loaded { facts, stored } = match loaded {
        Some(loaded) => loaded,
        None => load_current(db, command).await?,
    };
    let change = match decide(command, facts, now) {
        Ok(Decision::Change(change)) => change,
        Ok(Decision::Replay(escrow)) => return Ok(Ok(Applied { escrow: *escrow, is_replay: true })),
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
        change::if_unchanged(stored.as_ref(), &change.escrow, &bson::serialize_to_raw_document_buf(&owed)?);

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
    if let Err(fault) = finisher.finish(db, Arc::new(owed)).await {
        warn!(escrow_id = %command.escrow_id, cause = %fault, "Committed; the sweep will write the delivery and the audit entry");
    }
    Ok(Ok(Applied { escrow: change.escrow, is_replay: false }))
}

async fn commit(db: &Database, write: Write) -> Result<(), Fault> {
    match statement::send(db, Via::Durable, ESCROWS, vec![write]).await? {
        1 => Ok(()),
        _ => Err(Fault::Stale),
    }
}
