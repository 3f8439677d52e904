//! Brings what earlier versions stored up to date: their escrows' fields, and their indexes.

use std::collections::HashSet;

use bson::{RawDocument, doc};
use futures_util::{StreamExt, TryStreamExt};
use mongodb::options::FindOptions;

use super::{
    findings::Sample,
    indexes::{self, Index},
};
use crate::{
    domain::{Action, AuditEntry, Caller, Correction, Escrow, Explanation, Id, Role, Stamp},
    store::{
        audit,
        document::{
            Fields, change,
            escrow::{self, StoredEscrow},
            id_of,
            layout::{self, FIRST_STATE, Layout, SYNCED_STATE},
        },
        driver::{
            AUDIT, ConnectError, Database, DbError, ESCROWS, StoreError,
            commands::{self, Durability},
        },
    },
};

const ESCROWS_PER_ROUND: usize = 500;

#[derive(Default)]
pub struct Migration {
    /// The escrows that are not stored as they would be today.
    pub outdated: Sample,
    pub migrated: u64,
    /// Outdated too, but left alone.
    pub unreadable: Sample,
}

impl Migration {
    /// One pass over the escrows. A write matches only the escrow as it was read, so one that
    /// changes meanwhile stays outdated. Tells `progress` how many are done, and of about how many.
    pub async fn run(
        db: &Database,
        applies: bool,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<Self, StoreError> {
        let mut migration = Self::default();
        let escrows = db.collection(ESCROWS);
        let (mut done, total) = (0, escrows.estimated_document_count().await?);
        let cursor = escrows
            .find(doc! {})
            .batch_size(ESCROWS_PER_ROUND as u32)
            .await?;
        let mut rounds = cursor
            .map_ok(|document| escrow::read(&document))
            .chunks(ESCROWS_PER_ROUND);
        while let Some(round) = rounds.next().await {
            let round: Vec<StoredEscrow> = round.into_iter().collect::<Result<_, _>>()?;
            let mut writes = Vec::new();
            for (id, stored) in outdated(db, &round).await? {
                match &stored.escrow {
                    Ok(escrow) => {
                        migration.outdated.add(id);
                        writes.extend(applies.then(|| change::migration(stored, escrow)));
                    }
                    Err(_) => migration.unreadable.add(id),
                }
            }
            let rewritten =
                Vec::from_iter(round.iter().filter_map(|it| Some((it, needs_rewrite(it)?))));
            rewritten
                .iter()
                .for_each(|(_, escrow)| migration.outdated.add(escrow.id));
            if applies && !rewritten.is_empty() {
                keep_explanations(db, rewritten.iter().map(|(_, escrow)| *escrow).collect())
                    .await?;
                writes.extend(
                    rewritten
                        .iter()
                        .map(|(stored, escrow)| change::rewrite(stored, escrow)),
                );
            }
            migration.migrated +=
                commands::send(db, Durability::Durable, ESCROWS, writes).await? as u64;
            done += round.len() as u64;
            progress(done, total);
        }
        Ok(migration)
    }

    /// Returns the names of the indexes that have been replaced. With `applies`, it drops them once
    /// their successors exist.
    pub async fn replace_indexes(
        db: &Database,
        needed: &[Index],
        applies: bool,
    ) -> Result<Vec<String>, ConnectError> {
        let replaced = indexes::replaced(db).await?;
        if applies && !replaced.is_empty() {
            indexes::create_missing(db, needed).await?;
            for (collection, name) in &replaced {
                db.collection(collection).drop_index(*name).await?;
            }
        }
        Ok(replaced
            .iter()
            .map(|(collection, name)| format!("{collection}.{name}"))
            .collect())
    }

    /// Mongoose checks the version only of a document that has one. Returns how many were given one.
    pub async fn add_versions(db: &Database) -> Result<u64, ConnectError> {
        let ours = doc! { SYNCED_STATE.as_str(): { "$exists": true }, "__v": { "$exists": false } };
        Ok(db
            .collection(ESCROWS)
            .update_many(ours, doc! { "$set": { "__v": 0 } })
            .await?
            .modified_count)
    }
}

/// The escrow, if it shows who corrected it and why, or has an issuer inside its asset's code.
pub fn needs_rewrite(stored: &StoredEscrow) -> Option<&Escrow> {
    let has_joined_issuer = stored
        .document
        .get_str("assetCode")
        .is_ok_and(|code| code.contains(':'));
    let escrow = stored.escrow.as_ref().ok()?;
    (has_joined_issuer || escrow.corrections.iter().any(|it| it.explanation.is_some()))
        .then_some(escrow)
}

/// A correction's audit entry holds its explanation. One that is missing, as after a partial restore, is made.
async fn keep_explanations(db: &Database, escrows: Vec<&Escrow>) -> Result<(), DbError> {
    let kept = audit::explanations(db, &Vec::from_iter(escrows.iter().map(|it| it.id))).await?;
    for escrow in escrows {
        for Correction {
            at, explanation, ..
        } in escrow
            .corrections
            .iter()
            .filter(|it| !kept.contains_key(&(escrow.id, it.at)))
        {
            let Some(Explanation { by, reason }) = explanation.clone() else {
                continue;
            };
            let (caller, stamp) = (
                Caller {
                    user_id: by,
                    role: Role::Admin,
                },
                Stamp {
                    at: *at,
                    ..Stamp::now()
                },
            );
            let entry =
                AuditEntry::new(Action::Correct.name(), caller, "migrate".to_owned(), stamp);
            let entry = AuditEntry {
                escrow_id: Some(escrow.id),
                detail: Some(reason),
                ..entry
            };
            commands::send_one(db, AUDIT, audit::upsert(&entry, None)?).await?;
        }
    }
    Ok(())
}

/// The escrows that version 0.1 funded: it either created them, which shows in their id, or locked a
/// pending one of the older backend's, which shows in the audit trail.
pub async fn outdated<'a>(
    db: &Database,
    escrows: &'a [StoredEscrow],
) -> Result<Vec<(Id, &'a StoredEscrow)>, DbError> {
    let (mut created, mut others) = (Vec::new(), Vec::new());
    for (id, stored) in escrows
        .iter()
        .filter_map(|stored| Some((id_of(&stored.document)?, stored)))
    {
        let fields = Fields::of("escrow", &stored.document);
        if fields.has(SYNCED_STATE) || !fields.has(FIRST_STATE) {
            continue;
        } else if layout::has_derived_id(&fields) {
            created.push((id, stored));
        } else if stored.layout == Layout::First {
            others.push((id, stored));
        }
    }
    let ids: Vec<_> = others.iter().map(|(id, _)| id.0).collect();
    let fundings = doc! { "escrowId": { "$in": ids }, "outcome": "success", "action": "fund" };
    let escrow_of = |entry: &RawDocument| entry.get_object_id("escrowId").ok().map(Id);
    let funded: HashSet<Id> = db
        .find_map(AUDIT, fundings, FindOptions::default(), escrow_of)
        .await?;
    created.extend(others.into_iter().filter(|(id, _)| funded.contains(id)));
    Ok(created)
}
