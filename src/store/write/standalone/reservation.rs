//! Holding a hash before the commit, by taking its audit entry's `_id`.

use bson::{doc, rawdoc};

use super::owed::{Owed, load_current};
use crate::{
    domain::{Command, Decision, Timestamp, decide},
    store::{
        Database, Fault,
        database::AUDIT,
        document::{Reach, Write},
        statement::{self, Via},
    },
};

/// Repeats of one request share a reservation, and each signs it. A signature is removed only by
/// its own writer, once that can no longer commit, so a paused writer never loses its hash.
pub async fn reserve(db: &Database, command: &Command, owed: &Owed) -> Result<(), Fault> {
    let (key, action) = (owed.hash_key.as_str(), command.action().name());
    let ours = rawdoc! { "_id": key, "escrowId": owed.escrow_id.0, "action": action, "outcome": { "$exists": false } };
    let sign = Write::update(Reach::OneOrNew, ours, rawdoc! { "$addToSet": { "writers": owed.entry.id.0 } });
    match statement::send(db, Via::Durable, AUDIT, vec![sign]).await {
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

pub async fn withdraw(db: &Database, owed: &Owed) -> Result<(), Fault> {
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
