//! Sets a contract's records aside after its network was reset, so that its id and its escrow
//! numbers can be used again. Nothing is erased, and each step can be repeated.

use bson::{Document, doc};
use futures_util::TryStreamExt;

use super::{
    format_4::convert_old_discrepancies, inbox::INBOX, numbers::NUMBERS, progress::follower_id,
};
use crate::{
    domain::{AuditEntry, DiscrepancyStatus},
    store::{
        audit,
        driver::{AUDIT, DISCREPANCIES, Database, DbError, ESCROWS, STATE, StoreError, commands},
    },
};

/// Returns how many escrows name the contract. With an `entry` to audit it by, they are given
/// `retired_id`.
pub async fn retire(
    db: &Database,
    contract: &str,
    retired_id: &str,
    entry: Option<AuditEntry>,
) -> Result<u64, StoreError> {
    let filter = doc! { "contractId": contract };
    let count = db
        .bounded(db.collection(ESCROWS).count_documents(filter))
        .await?;

    if let Some(entry) = entry {
        commands::send_one(db, AUDIT, audit::upsert(&entry, None)?).await?;
        set_aside(db, contract, retired_id).await?;
    }
    Ok(count)
}

async fn set_aside(db: &Database, contract: &str, retired_id: &str) -> Result<(), DbError> {
    rename_in_escrows(db, contract, retired_id).await?;
    free_numbers(db, contract).await?;
    close_discrepancies(db, contract, retired_id).await?;

    // Last, so that the follower stays stopped until the rest is done.
    let position = doc! { "_id": follower_id(contract) };
    db.collection(STATE).delete_one(position).await?;
    Ok(())
}

async fn rename_in_escrows(db: &Database, contract: &str, retired_id: &str) -> Result<(), DbError> {
    // `$inc` fails on a version that is not a number.
    let unusable =
        doc! { "contractId": contract, "__v": { "$exists": true, "$not": { "$type": "number" } } };
    db.collection(ESCROWS)
        .update_many(unusable, doc! { "$set": { "__v": 0 } })
        .await?;

    let rename = doc! {
        "$set": { "contractId": retired_id },
        "$currentDate": { "updatedAt": true },
        "$inc": { "__v": 1 },
    };
    db.collection(ESCROWS)
        .update_many(doc! { "contractId": contract }, rename)
        .await?;
    Ok(())
}

/// A proved change's `_id` starts with its contract and a space, and keeps its number taken.
async fn free_numbers(db: &Database, contract: &str) -> Result<(), DbError> {
    let numbers = doc! { "_id": { "$gte": format!("{contract} "), "$lt": format!("{contract}!") } };
    db.collection(NUMBERS).delete_many(numbers.clone()).await?;

    let under_own_id = |entry: &Document| Some(doc! { "_id": entry.get("id")? });
    move_under_new_ids(db, AUDIT, numbers, under_own_id).await
}

async fn close_discrepancies(
    db: &Database,
    contract: &str,
    retired_id: &str,
) -> Result<(), DbError> {
    convert_old_discrepancies(db).await?;
    db.collection(INBOX)
        .delete_many(doc! { "contractId": contract })
        .await?;

    let filter = doc! { "subject.contractId": contract, "retiredAs": { "$exists": false } };
    let closed = |discrepancy: &Document| {
        let id = discrepancy.get("order")?;
        Some(doc! {
            "_id": id,
            "status": DiscrepancyStatus::Resolved.name(),
            "retiredAs": retired_id,
        })
    };
    move_under_new_ids(db, DISCREPANCIES, filter, closed).await
}

/// Stores each match again with these `changes`, which include its `_id`, and so frees the old one.
pub async fn move_under_new_ids(
    db: &Database,
    collection: &str,
    filter: Document,
    changes: impl Fn(&Document) -> Option<Document>,
) -> Result<(), DbError> {
    let collection = db.handle.collection::<Document>(collection);
    let mut found = collection.find(filter).await?;
    while let Some(mut document) = found.try_next().await? {
        let old = doc! { "_id": document.get("_id") };
        if let Some(changes) = changes(&document) {
            document.extend(changes);
            collection
                .replace_one(doc! { "_id": document.get("_id") }, &document)
                .upsert(true)
                .await?;
        }
        collection.delete_one(old).await?;
    }
    Ok(())
}
