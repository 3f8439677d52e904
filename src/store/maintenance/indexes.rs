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
            AUDIT, DELIVERIES, DISCREPANCIES, DISPUTES, DRAFTS, Database, ESCROWS, EVENTS, HASH_PATHS, ROWS,
            Topology, WAITING, WEBHOOK_RETRIES, has_code,
        },
    },
};

pub const AUDIT_BY_OUTCOME: &str = "by_outcome";
pub const AUDIT_BY_ESCROW: &str = "by_escrow_outcome";
pub const REFUSALS_BY_HASH: &str = "refusals_by_hash";
pub const LOCK_EVENTS_BY_OUTCOME: &str = "locks_by_outcome";
pub const LOCK_EVENTS_BY_ESCROW: &str = "locks_by_escrow_outcome";

/// MongoDB refuses an index that differs from another only in its name, so one of ours could make the
/// backend's own fail. This last key, which no document has, keeps ours apart from any that it may declare.
const OWN_KEY: &str = "escrowRelease";
/// The names that earlier versions gave to indexes which have been replaced.
const REPLACED: [(&str, &str); 15] = [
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
];

const NAMESPACE_NOT_FOUND: i32 = 26;

/// The optional parts that have indexes of their own.
#[derive(Clone, Copy)]
pub struct Features {
    pub has_full_proof: bool,
    pub has_webhooks: bool,
}

pub struct Needed {
    pub collection: &'static str,
    pub keys: Document,
    options: IndexOptions,
}

fn needed(topology: Topology, features: Features) -> Vec<Needed> {
    let sparse = |collection, path: &str| {
        let options = IndexOptions::builder().name(format!("escrow_release_by_{path}")).sparse(true).build();
        Needed { collection, keys: doc! { path: 1, OWN_KEY: 1 }, options }
    };
    let listing = |fields: &[&str]| {
        let keys =
            fields.iter().chain(&["createdAt", "_id"]).map(|field| ((*field).to_owned(), 1.into())).collect();
        let options = IndexOptions::builder()
            .name(format!("escrow_release_list_{}", fields.first().unwrap_or(&"all")))
            .build();
        Needed { collection: ESCROWS, keys, options }
    };
    let partial = |name: &str, fields: &[&str], filter: Document| {
        let mut index = listing(fields);
        index.keys.extend((name == "status").then(|| ("expiresAt".to_owned(), 1.into())));
        index.options.name = Some(format!("escrow_release_list_{name}"));
        index.options.partial_filter_expression = Some(filter);
        index
    };
    let own = |collection, name: &str, keys, only_with: Option<&str>| {
        let filter = only_with.map(|field| doc! { field: { "$exists": true } });
        let options = IndexOptions::builder().name(name.to_owned()).partial_filter_expression(filter).build();
        Needed { collection, keys, options }
    };
    let audit = |name, keys, only_with| own(AUDIT, name, keys, only_with);
    let expiry = |collection| {
        let mut index = own(collection, "expiry", doc! { "expiresAt": 1 }, Some("expiresAt"));
        index.options.expire_after = Some(Duration::ZERO);
        index
    };
    let mut by_number = own(EVENTS, "by_number", doc! { "number": 1 }, Some("number"));
    by_number.options.unique = Some(true);

    let mut indexes = vec![
        sparse(DISPUTES, "deliveryId"),
        sparse(ESCROWS, "delivery"),
        listing(&[]),
        listing(&["contractId"]),
        listing(&["asset"]),
        listing(&["assetCode"]),
        partial("status", &["status"], doc! { "status": { "$in": INDEXED_STATES.to_vec() } }),
        partial(
            "lock_status",
            &["lockStatus", "status"],
            doc! { "lockStatus": { "$in": INDEXED_STATES.to_vec() } },
        ),
        partial("refunds", &[], doc! { "$or": layout::listing(TransactionKind::Refund).to_vec() }),
        audit(REFUSALS_BY_HASH, doc! { "transactionHash": 1, "outcome": 1, "id": 1 }, Some("expiresAt")),
        audit(AUDIT_BY_OUTCOME, doc! { "outcome": 1, "id": 1 }, None),
        audit(AUDIT_BY_ESCROW, doc! { "escrowId": 1, "outcome": 1, "id": 1 }, None),
        audit(LOCK_EVENTS_BY_OUTCOME, doc! { "outcome": 1, "id": 1 }, Some("lockEvent")),
        audit(LOCK_EVENTS_BY_ESCROW, doc! { "escrowId": 1, "outcome": 1, "id": 1 }, Some("lockEvent")),
        expiry(AUDIT),
        by_number,
        own(EVENTS, "queued", doc! { "queuedAt": 1 }, Some("queuedAt")),
        own(EVENTS, "by_time", doc! { "at": 1 }, None),
        expiry(EVENTS),
        own(ROWS, "by_escrow", doc! { "escrow": 1 }, None),
        own(ROWS, "by_customer", doc! { "movement.people.customers": 1, "_id": 1 }, None),
        own(ROWS, "by_driver", doc! { "movement.people.drivers": 1, "_id": 1 }, None),
        expiry(DRAFTS),
    ];
    indexes.extend(PARTY_FIELDS.map(|path| sparse(DELIVERIES, path)));
    indexes.extend(HASH_PATHS.map(|path| sparse(ESCROWS, path)));
    indexes.extend(
        (topology == Topology::Standalone).then(|| sparse(ESCROWS, &format!("{PENDING_WRITES}.since"))),
    );
    if features.has_webhooks {
        indexes.push(own(WEBHOOK_RETRIES, "due", doc! { "receiver": 1, "dueAt": 1 }, None));
        indexes.push(own(WEBHOOK_RETRIES, "oldest", doc! { "receiver": 1, "event.at": 1 }, None));
        indexes.push(expiry(WEBHOOK_RETRIES));
    }
    if features.has_full_proof {
        let flagged = |flag: &str| {
            let options = IndexOptions::builder()
                .name(flag.to_owned())
                .partial_filter_expression(doc! { flag: true })
                .build();
            Needed { collection: DISCREPANCIES, keys: doc! { flag: 1, "order": 1 }, options }
        };
        let options = IndexOptions::builder().name("escrow_release_on_chain".to_owned()).build();
        let by_change = own(ESCROWS, "escrow_release_changed", doc! { "updatedAt": 1, "_id": 1 }, None);
        let on_chain =
            Needed { collection: ESCROWS, keys: doc! { "contractId": 1, "onChainId": 1 }, options };
        let mut by_place = own(WAITING, "by_place", doc! { "caller.userId": 1, "place": 1 }, Some("place"));
        by_place.options.unique = Some(true);
        indexes.extend(layout::UNDONE_HASH_PATHS.map(|path| sparse(ESCROWS, path)));
        indexes.extend([
            by_place,
            own(WAITING, "by_hash", doc! { "hash.key": 1 }, None),
            expiry(WAITING),
            on_chain,
            flagged("isOpen"),
            flagged("isWaiting"),
            flagged("isDue"),
            flagged("isStanding"),
            own(DISCREPANCIES, "acknowledged", doc! { "order": 1 }, Some("acknowledged")),
            by_change,
        ]);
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
    let is_unique =
        |index: &IndexModel| index.options.as_ref().is_some_and(|options| options.unique == Some(true));
    Ok(existing(db, ESCROWS)
        .await?
        .iter()
        .any(|index| is_unique(index) && index.keys.keys().eq(["contractId"])))
}

/// By collection.
pub async fn missing(
    db: &Database,
    features: Features,
) -> Result<BTreeMap<&'static str, Vec<Needed>>, Error> {
    let mut missing = BTreeMap::<_, Vec<_>>::new();
    needed(db.topology, features)
        .into_iter()
        .for_each(|it| missing.entry(it.collection).or_default().push(it));
    for (collection, indexes) in &mut missing {
        let existing = existing(db, collection).await?;
        indexes.retain(|index| !existing.iter().any(|candidate| serves(candidate, index)));
    }
    missing.retain(|_, indexes| !indexes.is_empty());
    Ok(missing)
}

/// A collection's indexes are built together, so that MongoDB reads it once.
pub async fn create_missing(db: &Database, features: Features) -> Result<(), Error> {
    // Without the usual time-out: on a large collection the members take a while to agree.
    let mut concern = db.topology.durable();
    concern.w_timeout = None;
    let patient = CollectionOptions::builder().write_concern(concern).build();
    for (collection, indexes) in missing(db, features).await? {
        let models = indexes.into_iter().map(|Needed { keys, options, .. }| {
            info!(collection, %keys, "Creating an index");
            IndexModel::builder().keys(keys).options(options).build()
        });
        let collection = db.handle.collection_with_options::<Document>(collection, patient.clone());
        collection.create_indexes(Vec::from_iter(models)).await?;
    }
    Ok(())
}

/// Those of [`REPLACED`] that still exist, each with its collection.
pub async fn replaced(db: &Database) -> Result<Vec<(&'static str, &'static str)>, Error> {
    let mut found = Vec::new();
    for (collection, name) in REPLACED {
        let has_name = |index: &IndexModel| name_of(index) == Some(name);
        found.extend(existing(db, collection).await?.iter().any(has_name).then_some((collection, name)));
    }
    Ok(found)
}

fn name_of(index: &IndexModel) -> Option<&str> {
    index.options.as_ref()?.name.as_deref()
}

/// An index goes by its name. For a whole one in the backend's collections, any of the backend's will do
/// that starts with the same fields and holds every value.
fn serves(existing: &IndexModel, index: &Needed) -> bool {
    let options = existing.options.clone().unwrap_or_default();
    let may_be_theirs = [ESCROWS, DELIVERIES, DISPUTES].contains(&index.collection)
        && index.options.partial_filter_expression.is_none()
        && !name_of(existing).is_some_and(|name| name.starts_with("escrow_release_"));
    let fields = || index.keys.keys().filter(|key| *key != OWN_KEY);
    let is_ordered = existing.keys.values().next().is_some_and(|kind| kind.as_str().is_none());
    options.name == index.options.name
        || (may_be_theirs
            && existing.keys.keys().take(fields().count()).eq(fields())
            && is_ordered
            && options.partial_filter_expression.is_none()
            && options.collation.is_none()
            && options.hidden != Some(true))
}
