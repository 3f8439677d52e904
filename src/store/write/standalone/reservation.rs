//! Reserving a plan's idempotency key before the commit, by taking its audit entry's `_id`.

use bson::{doc, rawdoc};

use super::pending::finish_then_read;
use crate::{
    domain::{Command, Decision, Plan},
    store::{
        driver::{
            AUDIT, Database, DbError, Queue, UpdateMode, Write,
            commands::{self, Durability},
        },
        write::job::WriteJob,
    },
};

/// Repeats of one request share a reservation, and each adds itself to its `writers`. A writer
/// removes only itself, and only once it can no longer commit, so a paused one never loses its key.
pub async fn reserve(
    db: &Database,
    writes: &Queue<Write, ()>,
    job: &WriteJob,
    plan: &Plan,
) -> Result<(), DbError> {
    let Some(key) = plan.idempotency_key.as_deref() else {
        return Ok(());
    };
    let escrow = plan.escrow.id.0;
    let action = plan.audit.action.as_str();
    let writer = plan.audit.id.0;

    // An insert costs MongoDB far less than an upsert, and nearly every key is new.
    let first = rawdoc! { "_id": key, "escrowId": escrow, "action": action, "writers": [writer] };
    let mut reserved = writes.ask(Write::Insert(first), job.deadline).await;
    if matches!(reserved, Err(DbError::DuplicateKey)) {
        let ours = rawdoc! {
            "_id": key,
            "escrowId": escrow,
            "action": action,
            "outcome": { "$exists": false },
        };
        let add_writer = rawdoc! { "$addToSet": { "writers": writer } };
        let join = Write::update(UpdateMode::UpsertById, ours, add_writer);
        reserved = writes.ask(join, job.deadline).await;
    }

    match reserved {
        Ok(()) => Ok(()),
        Err(DbError::DuplicateKey) => {
            if Box::pin(is_taken_by_repeat(db, &job.request.command, plan, key)).await? {
                Err(DbError::Changed)
            } else {
                Err(DbError::DuplicateKey)
            }
        }
        Err(error) => {
            // The reservation may have been made, and only its reply lost.
            if !error.is_outage() {
                Box::pin(withdraw(db, plan)).await.ok();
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
    let Some(entry) = db.find_one(AUDIT, same).await? else {
        return Ok(false);
    };
    let is_only_reserved = entry.get("outcome")?.is_none();
    if is_only_reserved {
        return Ok(true);
    }

    // If the escrow does not show that change, someone has since reset or removed the escrow.
    let decision = finish_then_read(db, command).await?.decide(command);
    Ok(!matches!(decision, Ok(Decision::Apply(_))))
}

/// Takes this writer off the reservation, and deletes the reservation if no other is left.
pub async fn withdraw(db: &Database, plan: &Plan) -> Result<(), DbError> {
    let Some(key) = plan.idempotency_key.as_deref() else {
        return Ok(());
    };
    let db = &db.for_cleanup();

    let leave = Write::by_id(key, rawdoc! { "$pull": { "writers": plan.audit.id.0 } });
    commands::send(db, Durability::Buffered, AUDIT, vec![leave]).await?;
    db.delete_one(AUDIT, doc! { "_id": key, "writers": { "$size": 0 } })
        .await
}
