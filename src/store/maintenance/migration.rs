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
    domain::{Action, AuditEntry, Caller, Escrow, Explanation, Id, Role, Stamp},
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
        let escrows = db.collection(ESCROWS);
        let total = escrows.estimated_document_count().await?;
        let cursor = escrows
            .find(doc! {})
            .batch_size(ESCROWS_PER_ROUND as u32)
            .await?;
        let mut rounds = cursor
            .map_ok(|document| escrow::read(&document))
            .chunks(ESCROWS_PER_ROUND);

        let mut migration = Self::default();
        let mut done = 0;
        while let Some(round) = rounds.next().await {
            let round: Vec<StoredEscrow> = round.into_iter().collect::<Result<_, _>>()?;
            migration.migrate_round(db, &round, applies).await?;

            done += round.len() as u64;
            progress(done, total);
        }
        Ok(migration)
    }

    async fn migrate_round(
        &mut self,
        db: &Database,
        round: &[StoredEscrow],
        applies: bool,
    ) -> Result<(), DbError> {
        let mut writes = Vec::new();
        for (id, stored) in outdated(db, round).await? {
            let Ok(escrow) = &stored.escrow else {
                self.unreadable.add(id);
                continue;
            };
            self.outdated.add(id);
            if applies {
                writes.push(change::migration(stored, escrow));
            }
        }

        let mut rewritten = Vec::new();
        for stored in round {
            let Some(escrow) = needs_rewrite(stored) else {
                continue;
            };
            self.outdated.add(escrow.id);
            if applies {
                rewritten.push(escrow);
                writes.push(change::rewrite(stored, escrow));
            }
        }

        // A rewrite takes the explanations off the escrow, so they must be stored first.
        if !rewritten.is_empty() {
            keep_explanations(db, rewritten).await?;
        }
        self.migrated += commands::send(db, Durability::Durable, ESCROWS, writes).await? as u64;
        Ok(())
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

    /// Mongoose checks the version only of a document that has one. Returns how many were given
    /// one.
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
    let has_explanation = escrow
        .corrections
        .iter()
        .any(|correction| correction.explanation.is_some());

    if has_joined_issuer || has_explanation {
        Some(escrow)
    } else {
        None
    }
}

/// A correction's audit entry holds its explanation. This makes any entry that is missing, as after
/// a partial restore.
async fn keep_explanations(db: &Database, escrows: Vec<&Escrow>) -> Result<(), DbError> {
    let ids: Vec<Id> = escrows.iter().map(|escrow| escrow.id).collect();
    let kept = audit::explanations(db, &ids).await?;

    for escrow in escrows {
        for correction in &escrow.corrections {
            if kept.contains_key(&(escrow.id, correction.at)) {
                continue;
            }
            let Some(Explanation { by, reason }) = correction.explanation.clone() else {
                continue;
            };

            let caller = Caller {
                user_id: by,
                role: Role::Admin,
            };
            let stamp = Stamp {
                at: correction.at,
                ..Stamp::now()
            };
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

/// The escrows that version 0.1 funded: it either created them, which shows in their id, or locked
/// a pending one of the older backend's, which shows in the audit trail.
pub async fn outdated<'a>(
    db: &Database,
    escrows: &'a [StoredEscrow],
) -> Result<Vec<(Id, &'a StoredEscrow)>, DbError> {
    let mut created = Vec::new();
    let mut others = Vec::new();
    for stored in escrows {
        if matches!(stored.layout, Layout::Second | Layout::Both) {
            continue;
        }
        let Some(id) = id_of(&stored.document) else {
            continue;
        };
        let fields = Fields::of("escrow", &stored.document);
        if fields.has(SYNCED_STATE) || !fields.has(FIRST_STATE) {
            continue;
        }

        if layout::has_derived_id(&fields) {
            created.push((id, stored));
        } else if stored.layout == Layout::First {
            others.push((id, stored));
        }
    }

    if others.is_empty() {
        return Ok(created);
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
