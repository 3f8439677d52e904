//! The `escrow_audit` collection.
//!
//! A change's entry has its hash key as `_id`. That one unique key, which holds on a sharded
//! cluster too, makes both "one hash, one use" and "one entry per change" true.

use std::time::Duration;

use bson::{RawBson, RawDocumentBuf, doc, raw::cstr, rawdoc};
use mongodb::options::{FindOptions, Hint};
use strum::VariantNames;

use super::{
    Database, Fault,
    database::AUDIT,
    document::{Reach, Write},
    indexes::{AUDIT_BY_ESCROW, AUDIT_BY_LOCK_EVENT, AUDIT_BY_OUTCOME},
    statement::{self, Via},
};
use crate::domain::{AuditEntry, AuditFilter, Outcome};

/// How long anything but a success is kept.
const RETENTION: Duration = Duration::from_secs(90 * 24 * 60 * 60);

pub fn document(key: impl Into<RawBson>, entry: &AuditEntry) -> Result<RawDocumentBuf, Fault> {
    let mut document = rawdoc! { "_id": key.into() };
    for field in bson::serialize_to_raw_document_buf(entry)?.iter() {
        let (name, value) = field?;
        document.append(name, value);
    }
    if entry.outcome != Outcome::Success {
        document.append(cstr!("expiresAt"), entry.at.0.saturating_add_duration(RETENTION));
    }
    Ok(document)
}

/// Writing an entry again replaces it.
pub fn upsert(key: impl Into<RawBson> + Copy, entry: &AuditEntry) -> Result<Write, Fault> {
    Ok(Write::update(Reach::OneOrNew, rawdoc! { "_id": key.into() }, document(key, entry)?))
}

pub async fn record(db: &Database, entries: &[AuditEntry]) -> Result<(), Fault> {
    let writes = entries.iter().map(|entry| upsert(entry.id.0, entry)).collect::<Result<_, _>>()?;
    statement::send(db, Via::Durable, AUDIT, writes).await.map(drop)
}

pub async fn page(db: &Database, filter: &AuditFilter) -> Result<Vec<AuditEntry>, Fault> {
    // Naming every outcome lets one index serve the unfiltered list too, merged in order. It also
    // passes over standalone MongoDB's reservations, which have none.
    let outcomes = filter.outcome.map_or(Outcome::VARIANTS.to_vec(), |outcome| vec![outcome.into()]);
    let mut query = doc! { "outcome": { "$in": outcomes } };
    let mut index = AUDIT_BY_OUTCOME;
    if filter.lock_events_only {
        query.insert("lockEvent", doc! { "$exists": true });
        index = AUDIT_BY_LOCK_EVENT;
    }
    if let Some(escrow) = filter.escrow_id {
        query.insert("escrowId", escrow.0);
        index = AUDIT_BY_ESCROW;
    }
    if let Some(cursor) = filter.before {
        query.insert("id", doc! { "$lt": cursor.0 });
    }
    let options = FindOptions::builder().sort(doc! { "id": -1 }).limit(i64::from(filter.limit));
    let mut entries = Vec::new();
    db.visit(None, AUDIT, query, options.hint(Hint::Name(index.to_owned())).build(), |document| {
        entries.push(bson::deserialize_from_slice(document.as_bytes()));
    })
    .await?;
    Ok(entries.into_iter().collect::<Result<_, _>>()?)
}
