//! A read-only pass over every escrow, in bounded memory.

use std::collections::{BTreeSet, HashSet};

use bson::{Document, RawDocument, doc};
use mongodb::{Cursor, options::FindOptions};
use serde::Serialize;
use strum::IntoEnumIterator;

use super::{
    findings::Sample,
    indexes::{self, Index},
    migration,
    reuse::HashUses,
};
use crate::{
    domain::{Action, Asset, Deliveries, Delivery, Escrow, Id, State},
    store::{
        document::{
            delivery,
            escrow::{self, StoredEscrow},
            id_of,
            layout::Layout,
            shown_id,
        },
        driver::{AUDIT, DELIVERIES, Database, DbError, ESCROWS, StoreError},
        escrows::records,
    },
};

/// The newest backend refuses to save a longer one.
const MAX_ASSET_CODE_CHARS: usize = 12;
const ESCROWS_PER_ROUND: usize = 1000;

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Inspection {
    pub missing_indexes: Vec<String>,
    /// Indexes of earlier versions, which `migrate` drops.
    pub replaced_indexes: Vec<String>,
    pub first_layout: Sample,
    pub second_layout: Sample,
    pub both_layouts: Sample,
    pub unreadable: Sample,
    /// Deliveries with a field that would stop their funding or their escrow's release.
    pub unreadable_deliveries: Sample,
    pub unreadable_delivery_fields: BTreeSet<String>,
    /// Escrows with more than one release or refund.
    pub double_releases: Sample,
    /// Counts hashes; the ids are those of escrows that share one.
    pub reused_hashes: Sample,
    pub released_but_not_completed: Sample,
    /// Escrows that the newest backend takes for `pending`, or cannot save.
    pub unreadable_by_backend: Sample,
    /// The older backend's own escrows that are not pending, though the newest would say so.
    pub pending_to_newest_backend: Sample,
    /// Deliveries that are pending or have an open escrow, and for which only staff can report a
    /// payment.
    pub deliveries_without_customer: Sample,
    /// Deliveries of the newest backend whose escrow is held, and which have no proof of delivery
    /// yet.
    pub awaiting_proof_of_delivery: Sample,
    /// Escrows that `migrate` rewrites.
    pub outdated: Sample,
    /// Escrows whose asset code no request can name.
    pub impossible_assets: Sample,
    /// Escrows that are gone, though the audit trail shows a change to them.
    pub vanished: Sample,
    pub unique_contract_index: bool,
    pub no_escrows: bool,
}

impl Inspection {
    /// Tells `progress` how many escrows are done, and of about how many.
    pub async fn run(
        db: &Database,
        needed: &[Index],
        progress: impl FnMut(u64, u64),
    ) -> Result<Self, StoreError> {
        let missing = indexes::missing(db, needed).await?;
        let replaced = indexes::replaced(db).await?;
        let mut found = Self {
            missing_indexes: missing
                .values()
                .flatten()
                .map(|index| format!("{} {}", index.collection, index.keys))
                .collect(),
            replaced_indexes: replaced
                .iter()
                .map(|(collection, name)| format!("{collection}.{name}"))
                .collect(),
            unique_contract_index: indexes::is_contract_id_unique(db).await?,
            ..Self::default()
        };

        let hashes = found.check_escrows(db, progress).await?;
        found.reused_hashes = hashes.reused(db).await?;
        found.check_pending_deliveries(db).await?;
        found.find_vanished(db).await?;
        Ok(found)
    }

    async fn check_escrows(
        &mut self,
        db: &Database,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<HashUses, DbError> {
        let escrows = db.collection(ESCROWS);
        let total = escrows.estimated_document_count().await?;
        let mut cursor = escrows
            .find(doc! {})
            .batch_size(ESCROWS_PER_ROUND as u32)
            .await?;

        let mut hashes = HashUses::default();
        let mut done = 0;
        loop {
            let round = next_round(&mut cursor, escrow::read).await?;
            if round.is_empty() {
                break;
            }

            let mut readable = Vec::new();
            for stored in &round {
                hashes.add(&stored.document);
                if let Some(escrow) = self.classify(stored) {
                    readable.push(escrow);
                }
            }
            self.check_deliveries(db, &readable).await?;
            self.check_backend_can_read(db, &round).await?;

            done += round.len() as u64;
            progress(done, total);
        }

        self.no_escrows = done == 0;
        Ok(hashes)
    }

    async fn check_pending_deliveries(&mut self, db: &Database) -> Result<(), DbError> {
        let pending = doc! { "status": { "$in": ["pending", null] } };
        let options = FindOptions::builder()
            .projection(delivery::projection_for_rules())
            .build();

        let check = |document: &RawDocument| {
            self.check_open_delivery(shown_id(document), &delivery::read(document));
        };
        db.for_each(None, DELIVERIES, pending, options, check).await
    }

    async fn find_vanished(&mut self, db: &Database) -> Result<(), DbError> {
        let mut audited = db
            .collection(AUDIT)
            .aggregate(audited_escrows())
            .allow_disk_use(true)
            .await?;

        loop {
            let round = next_round(&mut audited, id_of).await?;
            if round.is_empty() {
                return Ok(());
            }

            let filter = records::by_id(round.iter().flatten().copied().collect());
            let only_ids = FindOptions::builder().projection(doc! { "_id": 1 }).build();
            let existing: HashSet<Id> = db.find_map(ESCROWS, filter, only_ids, id_of).await?;

            for id in round {
                match id {
                    Some(id) if existing.contains(&id) => {}
                    Some(id) => self.vanished.add(id),
                    None => self.vanished.add(""),
                }
            }
        }
    }

    /// Counts what the document alone shows. Returns the escrow if it is readable.
    fn classify<'a>(&mut self, stored: &'a StoredEscrow) -> Option<&'a Escrow> {
        let Ok(escrow) = &stored.escrow else {
            self.unreadable.add(shown_id(&stored.document));
            return None;
        };

        match stored.layout {
            Layout::First => self.first_layout.add(escrow.id),
            Layout::Second => self.second_layout.add(escrow.id),
            Layout::Both | Layout::Synced => self.both_layouts.add(escrow.id),
        }

        let settlements = escrow
            .transactions
            .iter()
            .filter(|entry| entry.is_settlement());
        if settlements.count() > 1 {
            self.double_releases.add(escrow.id);
        }
        if migration::needs_rewrite(stored).is_some() {
            self.outdated.add(escrow.id);
        }
        if let Some(code) = &escrow.asset
            && Asset::requested(code, escrow.asset_issuer.as_deref()).is_err()
        {
            self.impossible_assets.add(escrow.id);
        }
        Some(escrow)
    }

    async fn check_deliveries(
        &mut self,
        db: &Database,
        escrows: &[&Escrow],
    ) -> Result<(), DbError> {
        // Most escrows are settled, and then only their delivery's status matters.
        let (settled, open): (Vec<&Escrow>, Vec<&Escrow>) = escrows
            .iter()
            .partition(|escrow| escrow.is_settled() && !escrow.is_held());
        let mut deliveries = deliveries_of(db, &settled, doc! { "status": 1 }).await?;
        deliveries.extend(deliveries_of(db, &open, delivery::projection_for_rules()).await?);

        for escrow in escrows {
            let Some(id) = escrow.delivery else { continue };
            let delivery = deliveries.get(&id);

            let is_completed = delivery.is_some_and(|delivery| {
                delivery.status_is("completed") || delivery.status_is("delivered")
            });
            if escrow.state == State::Released && !is_completed {
                self.released_but_not_completed.add(escrow.id);
            }

            let Some(delivery) = delivery else { continue };
            // Pending deliveries have a pass of their own.
            if !escrow.is_settled() && !delivery.status_is("pending") {
                self.check_open_delivery(id, delivery);
            }
            if escrow.is_held()
                && delivery.is_from_newest_backend
                && !delivery.has_proof_of_delivery
            {
                self.awaiting_proof_of_delivery.add(id);
            }
        }
        Ok(())
    }

    fn check_open_delivery(&mut self, id: impl ToString, delivery: &Delivery) {
        if delivery.people.customers.is_empty() && delivery.is_deleted != Ok(true) {
            self.deliveries_without_customer.add(id.to_string());
        }
        if let Some(unreadable) = delivery.unreadable_field() {
            self.unreadable_deliveries.add(id);
            self.unreadable_delivery_fields.insert(unreadable.field);
        }
    }

    /// The older backend's own escrows are counted apart: they are as they were before the
    /// cut-over.
    async fn check_backend_can_read(
        &mut self,
        db: &Database,
        escrows: &[StoredEscrow],
    ) -> Result<(), DbError> {
        let mut ids: Vec<Id> = migration::outdated(db, escrows)
            .await?
            .into_iter()
            .map(|(id, _)| id)
            .collect();

        for stored in escrows {
            if stored.layout == Layout::First
                && let Ok(escrow) = &stored.escrow
                && escrow.state != State::Pending
                && !ids.contains(&escrow.id)
            {
                self.pending_to_newest_backend.add(escrow.id);
            }
        }

        for stored in escrows {
            let code = stored.document.get_str("assetCode").unwrap_or_default();
            let is_valid_code = (1..=MAX_ASSET_CODE_CHARS).contains(&code.chars().count());
            if stored.layout != Layout::First
                && !is_valid_code
                && let Some(id) = id_of(&stored.document)
                && !ids.contains(&id)
            {
                ids.push(id);
            }
        }

        for id in ids {
            self.unreadable_by_backend.add(id);
        }
        Ok(())
    }
}

/// The ids of the escrows that the audit trail shows a change to. In order, they are quicker to
/// look up.
fn audited_escrows() -> Vec<Document> {
    let changes: Vec<&str> = Action::iter().map(Action::name).collect();
    vec![
        doc! { "$match": { "outcome": "success", "action": { "$in": changes } } },
        doc! { "$group": { "_id": "$escrowId" } },
        doc! { "$sort": { "_id": 1 } },
    ]
}

/// What `read` makes of the cursor's next documents. It is empty at the end.
async fn next_round<T, Stored>(
    cursor: &mut Cursor<Stored>,
    read: impl Fn(&RawDocument) -> T,
) -> Result<Vec<T>, DbError> {
    let mut round = Vec::with_capacity(ESCROWS_PER_ROUND);
    while round.len() < ESCROWS_PER_ROUND && cursor.advance().await? {
        round.push(read(cursor.current()));
    }
    Ok(round)
}

/// The deliveries of these escrows, with only the fields in `projection`.
async fn deliveries_of(
    db: &Database,
    escrows: &[&Escrow],
    projection: Document,
) -> Result<Deliveries, DbError> {
    let ids: Vec<Id> = escrows
        .iter()
        .filter_map(|escrow| escrow.delivery)
        .collect();
    if ids.is_empty() {
        return Ok(Deliveries::new());
    }

    let options = FindOptions::builder().projection(projection).build();
    let read = |document: &RawDocument| Some((id_of(document)?, delivery::read(document)));
    db.find_map(DELIVERIES, records::by_id(ids), options, read)
        .await
}
