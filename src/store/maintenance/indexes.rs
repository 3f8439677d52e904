//! The indexes that keep every request off a collection scan. Only `migrate` ever drops one.

use std::{collections::BTreeMap, time::Duration};

use bson::{Document, doc};
use futures_util::TryStreamExt;
use mongodb::{
    IndexModel,
    error::Error,
    options::{CollectionOptions, IndexOptions},
};
use tracing::info;

use crate::{
    domain::TransactionKind,
    store::{
        document::{
            delivery::PARTY_FIELDS,
            layout::{self, INDEXED_STATES, PENDING_WRITES},
        },
        driver::{
            AUDIT, DELIVERIES, DISCREPANCIES, DISPUTES, Database, ESCROWS, EVENTS, HASH_PATHS,
            Topology, has_code,
        },
    },
};

pub const AUDIT_BY_OUTCOME: &str = "by_outcome";
pub const AUDIT_BY_ESCROW: &str = "by_escrow_outcome";
pub const AUDIT_BY_CONTRACT: &str = "by_contract_outcome";
pub const REFUSALS_BY_HASH: &str = "refusals_by_hash";
pub const LOCK_EVENTS_BY_OUTCOME: &str = "locks_by_outcome";
pub const LOCK_EVENTS_BY_ESCROW: &str = "locks_by_escrow_outcome";

/// MongoDB refuses an index that differs from another only in its name, so one of ours could make
/// the backend's own fail. This last key, which no document has, keeps ours apart from any that it
/// may declare.
const OWN_KEY: &str = "escrowRelease";
/// The names that earlier versions gave to indexes which have been replaced.
const REPLACED: [(&str, &str); 19] = [
    (ESCROWS, "escrow_release_delivery"),
    (ESCROWS, "escrow_release_transactions.hash"),
    (ESCROWS, "escrow_release_lockTransactionHash"),
    (ESCROWS, "escrow_release_releaseTransactionHash"),
    (ESCROWS, "escrow_release_refundTransactionHash"),
    (ESCROWS, "escrow_release_owedWrites.since"),
    (ESCROWS, "escrow_release_list_lockStatus"),
    (ESCROWS, "escrow_release_list_overdue"),
    (DELIVERIES, "escrow_release_userId"),
    (DELIVERIES, "escrow_release_sender"),
    (DELIVERIES, "escrow_release_recipient"),
    (DELIVERIES, "escrow_release_driverId"),
    (DISPUTES, "escrow_release_deliveryId"),
    (AUDIT, "by_escrow"),
    (AUDIT, "by_lock_event"),
    (DISCREPANCIES, "isOpen"),
    (DISCREPANCIES, "isWaiting"),
    (DISCREPANCIES, "isDue"),
    (DISCREPANCIES, "isStanding"),
];

const NAMESPACE_NOT_FOUND: i32 = 26;

#[derive(Clone)]
pub struct Index {
    pub collection: &'static str,
    pub keys: Document,
    options: IndexOptions,
}

impl Index {
    pub fn new(collection: &'static str, name: &str, keys: Document) -> Self {
        let options = IndexOptions::builder().name(name.to_owned()).build();
        Self {
            collection,
            keys,
            options,
        }
    }

    /// On one field of the backend's collections.
    pub fn sparse(collection: &'static str, path: &str) -> Self {
        let mut index = Self::new(
            collection,
            &format!("escrow_release_by_{path}"),
            doc! { path: 1, OWN_KEY: 1 },
        );
        index.options.sparse = Some(true);
        index
    }

    /// Has MongoDB delete each document at its `expiresAt`.
    pub fn expiry(collection: &'static str) -> Self {
        let mut index =
            Self::new(collection, "expiry", doc! { "expiresAt": 1 }).only_with("expiresAt");
        index.options.expire_after = Some(Duration::ZERO);
        index
    }

    /// Gives escrows in the order of a list, after these fields.
    fn listing(name: &str, fields: &[&str]) -> Self {
        let mut keys = Document::new();
        for field in fields.iter().chain(&["createdAt", "_id"]) {
            keys.insert(*field, 1);
        }
        Self::new(ESCROWS, &format!("escrow_release_list_{name}"), keys)
    }

    /// Holds only the documents that match.
    pub fn only_where(mut self, filter: Document) -> Self {
        self.options.partial_filter_expression = Some(filter);
        self
    }

    pub fn only_with(self, field: &str) -> Self {
        self.only_where(doc! { field: { "$exists": true } })
    }

    pub fn unique(mut self) -> Self {
        self.options.unique = Some(true);
        self
    }
}

/// The core's indexes. Each feature names its own.
pub fn core(topology: Topology) -> Vec<Index> {
    let is_indexed = doc! { "$in": INDEXED_STATES.to_vec() };
    let mut by_status =
        Index::listing("status", &["status"]).only_where(doc! { "status": &is_indexed });
    by_status.keys.insert("expiresAt", 1);

    let by_outcome = doc! { "outcome": 1, "id": 1 };
    let by_escrow = doc! { "escrowId": 1, "outcome": 1, "id": 1 };

    let by_contract = doc! { "contractId": 1, "outcome": 1, "id": 1 };

    let mut indexes = vec![
        Index::sparse(DELIVERIES, "trackingNumber"),
        Index::sparse(DISPUTES, "deliveryId"),
        Index::sparse(ESCROWS, "delivery"),
        Index::listing("all", &[]),
        Index::listing("contractId", &["contractId"]),
        Index::listing("asset", &["asset"]),
        Index::listing("assetCode", &["assetCode"]),
        by_status,
        Index::listing("lock_status", &["lockStatus", "status"])
            .only_where(doc! { "lockStatus": is_indexed }),
        Index::listing("refunds", &[])
            .only_where(doc! { "$or": layout::listing(TransactionKind::Refund).to_vec() }),
        Index::new(
            AUDIT,
            REFUSALS_BY_HASH,
            doc! { "transactionHash": 1, "outcome": 1, "id": 1 },
        )
        .only_with("expiresAt"),
        Index::new(AUDIT, AUDIT_BY_OUTCOME, by_outcome.clone()),
        Index::new(AUDIT, AUDIT_BY_ESCROW, by_escrow.clone()),
        Index::new(AUDIT, LOCK_EVENTS_BY_OUTCOME, by_outcome).only_with("lockEvent"),
        Index::new(AUDIT, LOCK_EVENTS_BY_ESCROW, by_escrow).only_with("lockEvent"),
        Index::new(AUDIT, AUDIT_BY_CONTRACT, by_contract).only_with("contractId"),
        Index::expiry(AUDIT),
    ];
    for field in ["formerContractId", "fundedBy", "payerAddress"] {
        indexes.push(Index::listing(field, &[field]).only_with(field));
    }
    indexes.extend(PARTY_FIELDS.map(|path| Index::sparse(DELIVERIES, path)));
    indexes.extend(HASH_PATHS.map(|path| Index::sparse(ESCROWS, path)));
    if topology == Topology::Standalone {
        indexes.push(Index::sparse(ESCROWS, &format!("{PENDING_WRITES}.since")));
        // Pending writes may be made twice, and this keeps their event from being stored twice.
        let by_event = Index::new(EVENTS, "by_event", doc! { "events.id": 1 });
        indexes.push(by_event.only_with("events.id").unique());
    }
    indexes
}

async fn existing(db: &Database, collection: &str) -> Result<Vec<IndexModel>, Error> {
    match db.collection(collection).list_indexes().await {
        Ok(cursor) => cursor.try_collect().await,
        Err(error) if has_code(&error, NAMESPACE_NOT_FOUND) => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

/// Whether an index lets only one escrow have each contract id.
pub async fn is_contract_id_unique(db: &Database) -> Result<bool, Error> {
    let is_unique = |index: &IndexModel| {
        index
            .options
            .as_ref()
            .is_some_and(|options| options.unique == Some(true))
    };
    Ok(existing(db, ESCROWS)
        .await?
        .iter()
        .any(|index| is_unique(index) && index.keys.keys().eq(["contractId"])))
}

/// By collection.
pub async fn missing(
    db: &Database,
    needed: &[Index],
) -> Result<BTreeMap<&'static str, Vec<Index>>, Error> {
    let mut missing = BTreeMap::<_, Vec<_>>::new();
    for index in needed {
        missing
            .entry(index.collection)
            .or_default()
            .push(index.clone());
    }

    for (collection, indexes) in &mut missing {
        let existing = existing(db, collection).await?;
        indexes.retain(|index| !existing.iter().any(|candidate| serves(candidate, index)));
    }
    missing.retain(|_, indexes| !indexes.is_empty());
    Ok(missing)
}

/// A collection's indexes are built together, so that MongoDB reads it once.
pub async fn create_missing(db: &Database, needed: &[Index]) -> Result<(), Error> {
    // Without the usual time-out: on a large collection the members take a while to agree.
    let mut concern = db.topology.durable();
    concern.w_timeout = None;
    let patient = CollectionOptions::builder().write_concern(concern).build();

    for (collection, indexes) in missing(db, needed).await? {
        info!(collection, count = indexes.len(), "Creating indexes");

        let models = indexes.into_iter().map(|Index { keys, options, .. }| {
            IndexModel::builder().keys(keys).options(options).build()
        });
        let collection = db
            .handle
            .collection_with_options::<Document>(collection, patient.clone());
        collection.create_indexes(Vec::from_iter(models)).await?;
    }
    Ok(())
}

/// Those of [`REPLACED`] that still exist, each with its collection.
pub async fn replaced(db: &Database) -> Result<Vec<(&'static str, &'static str)>, Error> {
    let mut found = Vec::new();
    for (collection, name) in REPLACED {
        let has_name = |index: &IndexModel| name_of(index) == Some(name);
        if existing(db, collection).await?.iter().any(has_name) {
            found.push((collection, name));
        }
    }
    Ok(found)
}

fn name_of(index: &IndexModel) -> Option<&str> {
    index.options.as_ref()?.name.as_deref()
}

/// Whether an existing index makes a needed one unnecessary.
///
/// It does if it has the same name. In the backend's collections, one of the backend's own also
/// serves if it starts with the same fields and holds every value, unless ours is partial.
fn serves(existing: &IndexModel, index: &Index) -> bool {
    let options = existing.options.clone().unwrap_or_default();
    if options.name == index.options.name {
        return true;
    }

    let may_be_theirs = [ESCROWS, DELIVERIES, DISPUTES].contains(&index.collection)
        && index.options.partial_filter_expression.is_none()
        && !name_of(existing).is_some_and(|name| name.starts_with("escrow_release_"));
    let fields = || index.keys.keys().filter(|key| *key != OWN_KEY);
    let is_ordered = existing
        .keys
        .values()
        .next()
        .is_some_and(|kind| kind.as_str().is_none());
    let starts_alike = existing.keys.keys().take(fields().count()).eq(fields());

    may_be_theirs
        && starts_alike
        && is_ordered
        && options.partial_filter_expression.is_none()
        && options.collation.is_none()
        && options.hidden != Some(true)
}
