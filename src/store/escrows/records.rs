//! Escrows with their deliveries and disputes, in one round trip where MongoDB allows it.

use std::collections::{HashMap, HashSet};

use bson::{Document, RawDocument, doc, oid::ObjectId};
use mongodb::{
    ClientSession,
    options::{FindOptions, ReadConcern},
};

use crate::{
    domain::{Deliveries, Id},
    store::{
        document::{
            Fields, any_reference_to, delivery,
            escrow::{self, StoredEscrow},
            has_usable_version, id_of,
        },
        driver::{DELIVERIES, DISPUTES, Database, DbError, ESCROWS, Topology},
    },
};

const NO_ID: ObjectId = ObjectId::from_bytes([0; 12]);

#[derive(Default)]
pub struct Records {
    pub escrows: HashMap<Id, StoredEscrow>,
    pub deliveries: Deliveries,
    /// The deliveries that have an open dispute.
    pub disputed: HashSet<Id>,
    /// The deliveries whose version is not a number.
    pub misversioned: Vec<Id>,
}

impl Records {
    /// These escrows and deliveries, and whatever belongs to either.
    pub async fn read(
        db: &Database,
        session: Option<&mut ClientSession>,
        escrows: Vec<Id>,
        deliveries: Vec<Id>,
    ) -> Result<Self, DbError> {
        let filter = match deliveries.as_slice() {
            [] => by_id(escrows),
            ids => doc! { "$or": [by_id(escrows), { "delivery": any_reference_to(ids) }] },
        };

        // Before version 8, a transaction cannot join a sharded collection.
        if db.topology == Topology::Sharded {
            return Self::read_in_turn(db, session, filter, deliveries).await;
        }

        let mut records = Self::default();
        db.aggregate_each(session, ESCROWS, join(filter, &deliveries), |row| {
            if let Ok(escrow) = row.get_document(ESCROWS) {
                records.add_escrow(escrow);
            } else if let Ok(delivery) = row.get_document(DELIVERIES) {
                records.add_delivery(delivery);
            } else if let Ok(dispute) = row.get_document(DISPUTES)
                && let Some(id) = disputed_delivery(dispute)
            {
                records.disputed.insert(id);
            }
        })
        .await?;
        Ok(records)
    }

    async fn read_in_turn(
        db: &Database,
        mut session: Option<&mut ClientSession>,
        filter: Document,
        mut ids: Vec<Id>,
    ) -> Result<Self, DbError> {
        let mut records = Self::default();
        let add_escrow = |document: &RawDocument| records.add_escrow(document);
        db.for_each(
            session.as_deref_mut(),
            ESCROWS,
            filter,
            FindOptions::default(),
            add_escrow,
        )
        .await?;

        let stored = records.escrows.values();
        ids.extend(stored.filter_map(|stored| stored.delivery));

        let dispute_filter = doc! { "deliveryId": any_reference_to(&ids) };
        let dispute_options = latest(dispute_projection());
        let options = FindOptions::builder()
            .projection(delivery::projection_for_rules())
            .build();
        let add_delivery = |document: &RawDocument| records.add_delivery(document);
        let (deliveries, disputed) = tokio::join!(
            db.for_each(session, DELIVERIES, by_id(ids), options, add_delivery),
            db.find_map(DISPUTES, dispute_filter, dispute_options, disputed_delivery),
        );

        deliveries?;
        records.disputed = disputed?;
        Ok(records)
    }

    fn add_delivery(&mut self, document: &RawDocument) {
        let Some(id) = id_of(document) else { return };

        self.deliveries.insert(id, delivery::read(document));
        if !has_usable_version(document) {
            self.misversioned.push(id);
        }
    }

    fn add_escrow(&mut self, document: &RawDocument) {
        if let Some(id) = id_of(document) {
            self.escrows.insert(id, escrow::read(document));
        }
    }
}

/// Gathers the escrows into one document, so that each `$lookup` is one query for all of them. It
/// then gives each record a row of its own, under its collection's name, since together they may
/// pass 16 MB.
fn join(filter: Document, deliveries: &[Id]) -> Vec<Document> {
    let mut named = object_ids(deliveries);
    // Given an empty list, `$lookup` would scan for documents that lack the field.
    named.push(NO_ID);

    let as_id = doc! { "$convert": {
        "input": "$$this",
        "to": "objectId",
        "onError": NO_ID,
        "onNull": NO_ID,
    } };
    let linked = doc! { "$map": { "input": "$escrows.delivery", "in": as_id } };

    let as_text = |case: &str| {
        doc! { "$map": { "input": "$ids", "in": { case: { "$toString": "$$this" } } } }
    };
    let spellings = doc! { "$concatArrays": ["$ids", as_text("$toLower"), as_text("$toUpper")] };

    let lookup = |from: &str, list: &str, field: &str, projection: Document| {
        doc! { "$lookup": {
            "from": from,
            "localField": list,
            "foreignField": field,
            "pipeline": [{ "$project": projection }],
            "as": from,
        } }
    };
    let rows = [ESCROWS, DELIVERIES, DISPUTES]
        .map(|name| doc! { "$map": { "input": format!("${name}"), "in": { name: "$$this" } } });

    vec![
        doc! { "$match": filter },
        doc! { "$facet": { ESCROWS: [{ "$match": {} }] } },
        doc! { "$set": { "ids": { "$concatArrays": [linked, named] } } },
        doc! { "$set": { "spellings": spellings } },
        lookup(DELIVERIES, "ids", "_id", delivery::projection_for_rules()),
        lookup(DISPUTES, "spellings", "deliveryId", dispute_projection()),
        doc! { "$project": { "row": { "$concatArrays": rows.to_vec() } } },
        doc! { "$unwind": "$row" },
        doc! { "$replaceWith": "$row" },
    ]
}

pub async fn deliveries(db: &Database, ids: Vec<Id>) -> Result<Deliveries, DbError> {
    if ids.is_empty() {
        return Ok(Deliveries::new());
    }
    let options = FindOptions::builder()
        .projection(delivery::projection())
        .build();
    db.find_map(DELIVERIES, by_id(ids), options, |document| {
        Some((id_of(document)?, delivery::read(document)))
    })
    .await
}

pub fn object_ids(ids: &[Id]) -> Vec<ObjectId> {
    ids.iter().map(|id| id.0).collect()
}

/// By `_id` alone: any further condition tempts the planner to scan another index.
pub fn by_id(ids: Vec<Id>) -> Document {
    doc! { "_id": { "$in": object_ids(&ids) } }
}

fn dispute_projection() -> Document {
    doc! { "deliveryId": 1, "status": 1 }
}

fn disputed_delivery(dispute: &RawDocument) -> Option<Id> {
    let fields = Fields::of("dispute", dispute);
    // `open` is the default in the backend's schema.
    let is_open = fields
        .get("status")
        .is_none_or(|status| matches!(status.as_str(), Some("open" | "under_review")));
    if !is_open {
        return None;
    }

    fields.person("deliveryId")?.parse().ok()
}

/// Options for a read that sees the primary's newest data, even before a majority has it.
pub fn latest(projection: Document) -> FindOptions {
    FindOptions::builder()
        .projection(projection)
        .read_concern(ReadConcern::local())
        .build()
}
