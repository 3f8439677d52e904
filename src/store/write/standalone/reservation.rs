//! Reserving a plan's idempotency key before the commit, by taking its audit entry's `_id`.

use bson::{doc, rawdoc};

use super::pending::finish_then_read;
use crate::{
    domain::{Command, Decision, Plan, Stamp, decide},
    store::{
        Database, DbError,
        database::AUDIT,
        document::{UpdateMode, Write},
        statement::{self, Durability},
    },
};

/// Repeats of one request share a reservation, and each adds itself to its `writers`. A writer
/// removes only itself, and only once it can no longer commit, so a paused one never loses its key.
pub async fn reserve(db: &Database, command: &Command, plan: &Plan) -> Result<(), DbError> {
    let Some(key) = plan.idempotency_key.as_deref() else { return Ok(()) };
    let ours = rawdoc! {
        "_id": key, "escrowId": plan.escrow.id.0, "action": plan.audit.action.as_str(), "outcome": { "$exists": false },
    };
    let join =
        Write::update(UpdateMode::Upsert, ours, rawdoc! { "$addToSet": { "writers": plan.audit.id.0 } });
    match statement::send(db, Durability::Durable, AUDIT, vec![join]).await {
        Ok(_) => Ok(()),
        Err(DbError::DuplicateKey) if is_taken_by_repeat(db, command, plan, key).await? => {
            Err(DbError::Stale)
        }
        Err(DbError::DuplicateKey) => Err(DbError::DuplicateKey),
        Err(error) => {
            // The reservation may have been made, and only its reply lost.
            if !error.is_outage() {
                withdraw(db, plan).await.ok();
            }
            Err(error)
        }
    }
}

/// Whether a repeat of this very command has just reserved, or used, the key.
async fn is_taken_by_repeat(
    db: &Database,
    command: &Command,
    plan: &Plan,
    key: &str,
) -> Result<bool, DbError> {
    let same = doc! { "_id": key, "escrowId": plan.escrow.id.0, "action": &plan.audit.action };
    match db.bounded(db.collection(AUDIT).find_one(same)).await? {
        None => Ok(false),
        Some(entry) if entry.get("outcome")?.is_none() => Ok(true),
        // If the escrow does not show that change, someone has since reset or removed the escrow.
        Some(_) => {
            let (facts, _) = finish_then_read(db, command).await?.for_command(command);
            Ok(!matches!(decide(command, &facts, Stamp::now()), Ok(Decision::Apply(_))))
        }
    }
}

pub async fn withdraw(db: &Database, plan: &Plan) -> Result<(), DbError> {
    let Some(key) = plan.idempotency_key.as_deref() else { return Ok(()) };
    let db = &db.for_cleanup();
    let leave = Write::update(
        UpdateMode::One,
        rawdoc! { "_id": key },
        rawdoc! { "$pull": { "writers": plan.audit.id.0 } },
    );
    statement::send(db, Durability::Buffered, AUDIT, vec![leave]).await?;
    db.bounded(db.collection(AUDIT).delete_one(doc! { "_id": key, "writers": { "$size": 0 } })).await?;
    Ok(())
}
