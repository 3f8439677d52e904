//! The `escrow_audit` collection.
//!
//! A change's entry has its idempotency key as `_id`, which MongoDB keeps unique on a sharded
//! cluster too. Any other entry has its own id there.

use std::{collections::BTreeMap, time::Duration};

use bson::{Bson, Document, RawBson, RawDocumentBuf, doc, raw::cstr, rawdoc};
use mongodb::options::{FindOptions, Hint};
use serde::{Deserialize, Serialize};
use serde_with::{As, DisplayFromStr, skip_serializing_none};
use strum::VariantNames;
use tokio::time::Instant;

use super::{
    driver::{
        AUDIT, Database, DbError, Runner, StoreError, UpdateMode, Write,
        commands::{self, Durability},
    },
    escrows::{
        lookup::{self, Found},
        records::object_ids,
    },
    maintenance::indexes::{
        AUDIT_BY_CONTRACT, AUDIT_BY_ESCROW, AUDIT_BY_OUTCOME, LOCK_EVENTS_BY_ESCROW,
        LOCK_EVENTS_BY_OUTCOME, REFUSALS_BY_HASH,
    },
};
use crate::domain::{
    Action, Amount, AuditEntry, AuditFilter, Caller, EscrowRef, Explanation, Id, LockEvent,
    Outcome, Stamp, Timestamp, TxHash,
};

/// How long anything but a success is kept.
const RETENTION: Duration = Duration::from_secs(90 * 24 * 60 * 60);

/// A search by hash reads at most this many successes of the escrows that list the hash.
const MAX_SUCCESSES: u16 = 1000;

/// A search by a field that has no index looks through at most this many entries for one page.
const MAX_SEARCHED: u64 = 100_000;

/// An entry as it is stored.
#[skip_serializing_none]
#[derive(Serialize, Deserialize)]
#[serde(remote = "AuditEntry", rename_all = "camelCase")]
pub struct StoredEntry {
    id: Id,
    at: Timestamp,
    action: String,
    outcome: Outcome,
    code: Option<String>,
    caller: Caller,
    request_id: String,
    escrow_id: Option<Id>,
    contract_id: Option<String>,
    transaction_hash: Option<String>,
    #[serde(default, with = "As::<Option<DisplayFromStr>>")]
    amount: Option<Amount>,
    asset: Option<String>,
    asset_issuer: Option<String>,
    verified: bool,
    lock_wait_ms: u32,
    lock_event: Option<LockEvent>,
    lock_key: Option<String>,
    holder: Option<String>,
    detail: Option<String>,
    count: Option<u32>,
}

#[derive(Serialize, Deserialize)]
struct Record(#[serde(with = "StoredEntry")] AuditEntry);

fn primary_key(entry: &AuditEntry, idempotency_key: Option<&str>) -> RawBson {
    idempotency_key.map_or(entry.id.0.into(), RawBson::from)
}

pub fn document(
    entry: &AuditEntry,
    idempotency_key: Option<&str>,
) -> Result<RawDocumentBuf, DbError> {
    let mut document = rawdoc! { "_id": primary_key(entry, idempotency_key) };
    for field in bson::serialize_to_raw_document_buf(&Record(entry.clone()))?.iter() {
        let (name, value) = field?;
        document.append(name, value);
    }
    if entry.outcome != Outcome::Success {
        document.append(cstr!("expiresAt"), entry.at.plus(RETENTION).0);
    }
    Ok(document)
}

/// Writing an entry again replaces it.
pub fn upsert(entry: &AuditEntry, idempotency_key: Option<&str>) -> Result<Write, DbError> {
    let mut filter = rawdoc! { "_id": primary_key(entry, idempotency_key) };
    // After a correction the key may be another escrow's, whose entry a late writer must not
    // replace.
    if idempotency_key.is_some()
        && let Some(escrow) = entry.escrow_id
    {
        filter.append(cstr!("escrowId"), escrow.0);
    }
    Ok(Write::update(
        UpdateMode::UpsertById,
        filter,
        document(entry, idempotency_key)?,
    ))
}

async fn key_owner(db: &Database, idempotency_key: &str) -> Result<Option<Id>, DbError> {
    let entry = db.find_one(AUDIT, doc! { "_id": idempotency_key }).await?;
    Ok(entry
        .and_then(|entry| entry.get_object_id("escrowId").ok())
        .map(Id))
}

/// Moves the entry that holds the key under its own id, if a correction has undone its change.
async fn free_if_undone(db: &Database, key: &str) -> Result<bool, DbError> {
    let holder = doc! { "_id": key, "outcome": "success" };
    let mut holders = db.find_all(AUDIT, holder, FindOptions::default()).await?;
    let Some(Record(entry)) = holders.pop() else {
        return Ok(false);
    };
    let Some(id) = entry.escrow_id else {
        return Ok(false);
    };
    let Some(hash) = entry.transaction_hash.as_deref().and_then(TxHash::parse) else {
        return Ok(false);
    };

    // A proved change's key is `<contract> <number> in` or `out`. The chain shows that such a
    // change is true, so it may be recorded again if another writer has lost it.
    let is_proved = key.contains(' ');
    let is_free = match lookup::escrows(db, &EscrowRef::Id(id)).await?.pop() {
        None => is_proved,
        Some(Found {
            escrow: Ok(escrow),
            is_durable: true,
            ..
        }) => {
            let is_listed = escrow.is_funded()
                && escrow
                    .transactions
                    .iter()
                    .any(|listed| hash.same_as(&listed.hash));
            escrow.has_undone(&hash) || (is_proved && !is_listed)
        }
        Some(_) => false,
    };
    if !is_free {
        return Ok(false);
    }

    commands::send_one(db, AUDIT, upsert(&entry, None)?).await?;
    db.delete_one(AUDIT, doc! { "_id": key, "id": entry.id.0 })
        .await?;
    Ok(true)
}

/// An index of callers or requests would slow each release, so one page searches only so many
/// entries for them.
async fn end_of_search(db: &Database, query: Document, index: &str) -> Result<Option<Id>, DbError> {
    let options = FindOptions::builder()
        .sort(doc! { "id": -1 })
        .skip(MAX_SEARCHED)
        .limit(1)
        .projection(doc! { "id": 1, "_id": 0 })
        .hint(Hint::Name(index.to_owned()));
    let last: Option<Document> = db.find_all(AUDIT, query, options.build()).await?.pop();
    Ok(last
        .and_then(|entry| entry.get_object_id("id").ok())
        .map(Id))
}

/// Also returns where the search goes on, if it stopped early.
async fn page(
    db: &Database,
    filter: &AuditFilter,
) -> Result<(Vec<AuditEntry>, Option<Id>), DbError> {
    let mut query = indexed_conditions(filter);
    let unindexed = unindexed_conditions(filter);

    let start = filter.period.from.map(Stamp::first_id_at);
    let start = start.map_or([0; 12].into(), |id| id.0);
    let period_end = filter.period.to.map(Stamp::first_id_at);
    let end = filter.before.into_iter().chain(period_end).min();
    let end = end.map_or([0xff; 12].into(), |id| id.0);
    query.insert("id", doc! { "$gte": start, "$lt": end });

    if let Some(hash) = &filter.hash {
        query.extend(unindexed);
        let mut entries = newest_with_hash(db, query.clone(), hash, filter.limit).await?;
        query.insert("transactionHash", doc! { "$in": hash.spellings() });
        add_attempts_by_contract(db, &mut entries, query, filter).await?;
        return Ok((entries, None));
    }

    let index = index_for(filter);
    let mut searched_to = None;
    if !unindexed.is_empty() {
        searched_to = end_of_search(db, query.clone(), index).await?;
    }
    if let Some(last) = searched_to {
        query.insert("id", doc! { "$gte": last.0, "$lt": end });
    }

    query.extend(unindexed);
    let mut entries = newest(db, query.clone(), index, filter.limit).await?;
    add_attempts_by_contract(db, &mut entries, query, filter).await?;
    Ok((entries, searched_to))
}

/// Merges in the attempts that named the escrow by a contract id, and ended before it was found.
async fn add_attempts_by_contract(
    db: &Database,
    entries: &mut Vec<AuditEntry>,
    mut query: Document,
    filter: &AuditFilter,
) -> Result<(), DbError> {
    let names = filter.escrow.as_ref();
    let Some(names) = names.filter(|names| !names.contracts.is_empty()) else {
        return Ok(());
    };

    query.insert("escrowId", Bson::Null);
    let query = doc! { "$and": [query, { "contractId": { "$in": &names.contracts } }] };
    entries.extend(newest(db, query, AUDIT_BY_CONTRACT, filter.limit).await?);

    entries.sort_by_key(|entry| std::cmp::Reverse(entry.id));
    entries.truncate(filter.limit.into());
    Ok(())
}

fn indexed_conditions(filter: &AuditFilter) -> Document {
    // Naming every outcome lets one index serve the unfiltered list too, merged in order. It also
    // passes over standalone MongoDB's reservations, which have none.
    let outcomes = match filter.outcome {
        Some(outcome) => vec![outcome.into()],
        None => Outcome::VARIANTS.to_vec(),
    };

    let mut query = doc! { "outcome": { "$in": outcomes } };
    if filter.lock_events_only {
        query.insert("lockEvent", doc! { "$exists": true });
    }
    if let Some(names) = &filter.escrow {
        query.insert("escrowId", doc! { "$in": object_ids(&names.ids) });
    }
    query
}

fn unindexed_conditions(filter: &AuditFilter) -> Document {
    let fields = [
        ("caller.userId", &filter.user_id),
        ("requestId", &filter.request_id),
        ("contractId", &filter.contract_id),
    ];

    let mut query = Document::new();
    for (name, value) in fields {
        if let Some(value) = value {
            query.insert(name, value);
        }
    }
    query
}

/// Each combination has an index that holds just its matches, in order.
fn index_for(filter: &AuditFilter) -> &'static str {
    match (filter.lock_events_only, &filter.escrow) {
        (false, None) => AUDIT_BY_OUTCOME,
        (false, Some(_)) => AUDIT_BY_ESCROW,
        (true, None) => LOCK_EVENTS_BY_OUTCOME,
        (true, Some(_)) => LOCK_EVENTS_BY_ESCROW,
    }
}

async fn newest_with_hash(
    db: &Database,
    mut query: Document,
    hash: &TxHash,
    limit: u16,
) -> Result<Vec<AuditEntry>, DbError> {
    // An index of every hash would slow each release, so successes are found through their escrows.
    let holders = lookup::escrows_with_hash(db, hash).await?;
    let mut escrows: Vec<_> = holders.into_iter().map(|found| found.id.0).collect();
    if let Some(owner) = key_owner(db, hash.key()).await? {
        escrows.push(owner.0);
    }
    let successes = doc! { "$and": [
        &query,
        { "outcome": "success", "escrowId": { "$in": escrows } },
    ] };
    let mut entries = newest(db, successes, AUDIT_BY_ESCROW, MAX_SUCCESSES).await?;
    entries.retain(|entry| {
        let stored = entry.transaction_hash.as_ref();
        stored.is_some_and(|stored| hash.same_as(stored))
    });

    // Every other entry expires, and those do have an index by hash.
    query.insert("transactionHash", doc! { "$in": hash.spellings() });
    query.insert("expiresAt", doc! { "$exists": true });
    entries.extend(newest(db, query, REFUSALS_BY_HASH, limit).await?);

    entries.sort_by_key(|entry| std::cmp::Reverse(entry.id));
    entries.truncate(limit.into());
    Ok(entries)
}

async fn newest(
    db: &Database,
    query: Document,
    index: &str,
    limit: u16,
) -> Result<Vec<AuditEntry>, DbError> {
    let options = FindOptions::builder()
        .sort(doc! { "id": -1 })
        .limit(i64::from(limit))
        .hint(Hint::Name(index.to_owned()));

    let records: Vec<Record> = db.find_all(AUDIT, query, options.build()).await?;
    Ok(records.into_iter().map(|Record(entry)| entry).collect())
}

/// Who made each correction of these escrows, and why, by escrow and time.
pub async fn explanations(
    db: &Database,
    escrows: &[Id],
) -> Result<BTreeMap<(Id, Timestamp), Explanation>, DbError> {
    let ids = Vec::from_iter(escrows.iter().map(|id| id.0));
    let filter =
        doc! { "escrowId": { "$in": ids }, "outcome": "success", "action": Action::Correct.name() };
    let records: Vec<Record> = db.find_all(AUDIT, filter, FindOptions::default()).await?;

    let explained = |Record(entry): Record| {
        let explanation = Explanation {
            by: entry.caller.user_id,
            reason: entry.detail?,
        };
        Some(((entry.escrow_id?, entry.at), explanation))
    };
    Ok(records.into_iter().filter_map(explained).collect())
}

#[derive(Clone)]
pub struct AuditTrail(pub Runner);

impl AuditTrail {
    /// Stores entries that belong to no change. Repeating it stores none of them twice.
    pub async fn record(
        &self,
        entries: Vec<AuditEntry>,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let writes = entries
            .iter()
            .map(|entry| upsert(entry, None))
            .collect::<Result<_, _>>()?;
        let send =
            |db| async move { commands::send(&db, Durability::Durable, AUDIT, writes).await };
        self.0.run(deadline, send).await.map(drop)
    }

    /// Stores an entry that a later one with its id will replace. If it arrives late, it fails.
    pub async fn record_intent(
        &self,
        entry: AuditEntry,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        self.0
            .write(AUDIT, Write::Insert(document(&entry, None)?), deadline)
            .await
    }

    pub async fn explanations(
        &self,
        escrows: Vec<Id>,
        deadline: Instant,
    ) -> Result<BTreeMap<(Id, Timestamp), Explanation>, StoreError> {
        self.0
            .run(
                deadline,
                |db| async move { explanations(&db, &escrows).await },
            )
            .await
    }

    /// Stores the entry, unless one with its id is stored already.
    pub async fn record_once(
        &self,
        entry: &AuditEntry,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let entries = vec![document(entry, None)?];
        self.0
            .run(deadline, |db| async move {
                commands::insert_missing(&db, Durability::Durable, AUDIT, entries).await
            })
            .await
    }

    /// The escrow whose change took, or reserved, this idempotency key.
    pub async fn key_owner(
        &self,
        key: String,
        deadline: Instant,
    ) -> Result<Option<Id>, StoreError> {
        self.0
            .run(deadline, |db| async move { key_owner(&db, &key).await })
            .await
    }

    /// Returns whether the key can be taken again. An undone change keeps its key until another
    /// needs it.
    pub async fn free_if_undone(&self, key: String, deadline: Instant) -> Result<bool, StoreError> {
        self.0
            .run(
                deadline,
                |db| async move { free_if_undone(&db, &key).await },
            )
            .await
    }

    pub async fn page(
        &self,
        filter: AuditFilter,
        deadline: Instant,
    ) -> Result<(Vec<AuditEntry>, Option<Id>), StoreError> {
        self.0
            .run(deadline, |db| async move { page(&db, &filter).await })
            .await
    }
}
