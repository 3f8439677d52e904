//! Reads what a list of commands needs, with one query per collection.
//!
//! Escrows and deliveries are read inside the transaction, whose snapshot makes a later write to
//! them conflict. Disputes and other escrows' hashes are only read, which no snapshot guards, so
//! they are fetched alongside and as fresh as the primary has them.

use std::collections::{HashMap, HashSet};

use bson::{Bson, Document, RawDocument, doc};
use mongodb::{
    ClientSession,
    options::{FindOptions, ReadConcern},
};

use super::{
    Database, DbError,
    database::{DELIVERIES, DISPUTES, ESCROWS},
    document::{
        Fields, delivery,
        escrow::{self, StoredEscrow},
        id_of,
        layout::{self, HASH_PATHS},
        reference_spellings,
    },
};
use crate::domain::{Command, Delivery, Facts, Id, TxHash, Unreadable};

type Deliveries = HashMap<Id, Result<Delivery, Unreadable>>;

/// What was read for a list of commands.
pub struct FactsBatch {
    escrows: HashMap<Id, StoredEscrow>,
    deliveries: Deliveries,
    disputed: HashSet<Id>,
    /// For each hash key, up to two escrows that hold it: enough to find one that is not ours.
    hash_holders: HashMap<String, Vec<Option<Id>>>,
}

impl FactsBatch {
    // `join!`, not `try_join!`, which would drop the driver's other future midway.
    pub async fn read(
        db: &Database,
        mut session: Option<&mut ClientSession>,
        commands: &[&Command],
    ) -> Result<Self, DbError> {
        let records = async {
            let escrows = escrows(db, session.as_deref_mut(), commands).await?;
            let ids: Vec<Id> = commands.iter().filter_map(|command| delivery_of(&escrows, command)).collect();
            let (deliveries, disputed) =
                tokio::join!(deliveries(db, session, ids.clone()), disputed(db, &ids));
            Ok::<_, DbError>((escrows, deliveries?, disputed?))
        };
        let (records, hash_holders) = tokio::join!(records, hash_holders(db, commands));
        let (escrows, deliveries, disputed) = records?;
        Ok(Self { escrows, deliveries, disputed, hash_holders: hash_holders? })
    }

    pub fn for_command(&self, command: &Command) -> (Facts, Option<&StoredEscrow>) {
        let stored = self.escrows.get(&command.escrow_id);
        let delivery = delivery_of(&self.escrows, command);
        let mut holders = command.hashes().filter_map(|hash| self.hash_holders.get(hash.key())).flatten();
        let facts = Facts {
            escrow: stored.map(|stored| stored.escrow.clone()).transpose(),
            delivery: delivery.and_then(|id| self.deliveries.get(&id)).cloned().transpose(),
            has_open_dispute: delivery.is_some_and(|id| self.disputed.contains(&id)),
            hash_used_elsewhere: holders.any(|holder| *holder != Some(command.escrow_id)),
        };
        (facts, stored)
    }

    /// What must still be written before the command's escrow counts as up to date and durable.
    pub fn pending_writes(&self, command: &Command) -> Option<&RawDocument> {
        self.escrows.get(&command.escrow_id)?.pending.as_deref()
    }
}

fn delivery_of(escrows: &HashMap<Id, StoredEscrow>, command: &Command) -> Option<Id> {
    command.named_delivery().or_else(|| escrows.get(&command.escrow_id)?.delivery)
}

/// By `_id` alone: any further condition tempts the planner to scan another index.
fn by_id(ids: impl IntoIterator<Item = Id>) -> Document {
    match ids.into_iter().map(|id| Bson::from(id.0)).collect::<Vec<_>>().as_slice() {
        // Equality skips the planner altogether.
        [only] => doc! { "_id": only },
        many => doc! { "_id": { "$in": many } },
    }
}

fn latest(projection: Document) -> FindOptions {
    FindOptions::builder().projection(projection).read_concern(ReadConcern::local()).build()
}

async fn escrows(
    db: &Database,
    session: Option<&mut ClientSession>,
    commands: &[&Command],
) -> Result<HashMap<Id, StoredEscrow>, DbError> {
    let mut found = HashMap::with_capacity(commands.len());
    let filter = by_id(commands.iter().map(|command| command.escrow_id));
    db.for_each(session, ESCROWS, filter, FindOptions::default(), |document| {
        found.extend(id_of(document).map(|id| (id, escrow::read(document))));
    })
    .await?;
    Ok(found)
}

pub async fn deliveries(
    db: &Database,
    session: Option<&mut ClientSession>,
    ids: Vec<Id>,
) -> Result<Deliveries, DbError> {
    let mut found = HashMap::with_capacity(ids.len());
    if !ids.is_empty() {
        let options = FindOptions::builder().projection(delivery::projection()).build();
        db.for_each(session, DELIVERIES, by_id(ids), options, |document| {
            found.extend(id_of(document).map(|id| (id, delivery::read(document))));
        })
        .await?;
    }
    Ok(found)
}

async fn disputed(db: &Database, deliveries: &[Id]) -> Result<HashSet<Id>, DbError> {
    let mut found = HashSet::new();
    if !deliveries.is_empty() {
        let spellings = deliveries.iter().flat_map(|id| reference_spellings(&id.to_string()));
        let filter = doc! { "deliveryId": { "$in": spellings.collect::<Vec<_>>() } };
        db.for_each(None, DISPUTES, filter, latest(doc! { "deliveryId": 1, "status": 1 }), |dispute| {
            if matches!(dispute.get_str("status"), Ok("open" | "under_review")) {
                let delivery = Fields::of("dispute", dispute).person("deliveryId");
                found.extend(delivery.and_then(|id| id.parse::<Id>().ok()));
            }
        })
        .await?;
    }
    Ok(found)
}

/// Finds hashes that the main backend stored. This service's own are also held by a unique key.
async fn hash_holders(
    db: &Database,
    commands: &[&Command],
) -> Result<HashMap<String, Vec<Option<Id>>>, DbError> {
    let hashes = || commands.iter().flat_map(|command| command.hashes());
    let mut holders: HashMap<String, Vec<Option<Id>>> =
        hashes().map(|hash| (hash.key().to_owned(), Vec::new())).collect();
    let spellings: Vec<String> = hashes().flat_map(TxHash::spellings).collect();
    let filter = layout::listing_any(&spellings);
    let projection = HASH_PATHS.into_iter().map(|path| (path.to_owned(), Bson::Int32(1))).collect();
    db.for_each(None, ESCROWS, filter, latest(projection), |document| {
        let holder = id_of(document);
        for hash in layout::hashes(document) {
            let known = holders.get_mut(&TxHash::key_of(hash));
            if let Some(known) = known.filter(|known| known.len() < 2 && !known.contains(&holder)) {
                known.push(holder);
            }
        }
    })
    .await?;
    Ok(holders)
}
