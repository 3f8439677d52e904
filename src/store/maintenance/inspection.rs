//! A read-only pass over every escrow, in constant memory.

use std::collections::BTreeSet;

use bson::{Document, RawDocument, doc};
use futures_util::{StreamExt, TryStreamExt};
use mongodb::options::FindOptions;
use serde::Serialize;
use strum::IntoEnumIterator;

use super::{
    findings::{SAMPLE_SIZE, Sample},
    indexes::{self, Index},
    migration,
};
use crate::{
    domain::{Action, Asset, Delivery, Escrow, Id, State, TransactionKind},
    store::{
        document::{
            delivery,
            escrow::{self, StoredEscrow},
            id_of,
            layout::{self, Layout},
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

        found.check_escrows(db, progress).await?;
        found.check_pending_deliveries(db).await?;
        found.find_vanished(db).await?;
        found.find_reused_hashes(db).await?;
        Ok(found)
    }

    async fn check_escrows(
        &mut self,
        db: &Database,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<(), DbError> {
        let escrows = db.collection(ESCROWS);
        let total = escrows.estimated_document_count().await?;
        let cursor = escrows
            .find(doc! {})
            .batch_size(ESCROWS_PER_ROUND as u32)
            .await?;
        let mut rounds = cursor
            .map_ok(|document| escrow::read(&document))
            .chunks(ESCROWS_PER_ROUND);

        let mut done = 0;
        while let Some(round) = rounds.next().await {
            let round: Vec<StoredEscrow> = round.into_iter().collect::<Result<_, _>>()?;
            let mut readable = Vec::new();
            for stored in &round {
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
        Ok(())
    }

    async fn check_pending_deliveries(&mut self, db: &Database) -> Result<(), DbError> {
        let pending = doc! { "status": { "$in": ["pending", null] } };
        let options = FindOptions::builder()
            .projection(delivery::projection())
            .build();

        let check = |document: &RawDocument| {
            self.check_open_delivery(shown_id(document), &delivery::read(document));
        };
        db.for_each(None, DELIVERIES, pending, options, check).await
    }

    async fn find_vanished(&mut self, db: &Database) -> Result<(), DbError> {
        let mut gone = db
            .collection(AUDIT)
            .aggregate(vanished())
            .allow_disk_use(true)
            .await?;

        while let Some(escrow) = gone.try_next().await? {
            let id = escrow.get_object_id("_id").map(|id| id.to_hex());
            self.vanished.add(id.unwrap_or_default());
        }
        Ok(())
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
        let ids = escrows
            .iter()
            .filter_map(|escrow| escrow.delivery)
            .collect();
        let deliveries = records::deliveries(db, ids).await?;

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

    /// Comparing every hash with every other takes memory, so the server does it, spilling to disk.
    async fn find_reused_hashes(&mut self, db: &Database) -> Result<(), DbError> {
        let mut groups = db
            .collection(ESCROWS)
            .aggregate(reused_hashes())
            .allow_disk_use(true)
            .await?;
        while let Some(group) = groups.try_next().await? {
            self.reused_hashes.count += 1;
            let ids = ["first", "last"]
                .into_iter()
                .filter_map(|end| group.get_object_id(end).ok());
            for id in ids.map(|id| id.to_hex()) {
                if self.reused_hashes.ids.len() < SAMPLE_SIZE
                    && !self.reused_hashes.ids.contains(&id)
                {
                    self.reused_hashes.ids.push(id);
                }
            }
        }
        Ok(())
    }
}

/// The escrows that the audit trail shows a change to, and that do not exist.
fn vanished() -> Vec<Document> {
    let changes: Vec<&str> = Action::iter().map(Action::name).collect();
    vec![
        doc! { "$match": { "outcome": "success", "action": { "$in": changes } } },
        doc! { "$group": { "_id": "$escrowId" } },
        doc! { "$lookup": {
            "from": ESCROWS,
            "localField": "_id",
            "foreignField": "_id",
            "pipeline": [{ "$project": { "_id": 1 } }],
            "as": "found",
        } },
        doc! { "$match": { "found": [] } },
    ]
}

/// Hash keys that more than one pair of escrow and kind has used.
fn reused_hashes() -> Vec<Document> {
    let named = TransactionKind::ALL.map(|kind| {
        doc! { "type": kind.name(), "hash": format!("${}", layout::hash_field(kind)) }
    });
    let listed = doc! { "$cond": [{ "$isArray": "$transactions" }, "$transactions", []] };
    let hex =
        doc! { "$regexFind": { "input": "$use.hash", "regex": "^(?:0[xX])?([0-9a-fA-F]{64})$" } };
    let key = doc! { "$let": {
        "vars": { "hex": hex },
        "in": { "$cond": ["$$hex", { "$toLower": { "$first": "$$hex.captures" } }, "$use.hash"] },
    } };

    vec![
        doc! { "$project": {
            "use": { "$concatArrays": [listed, named.to_vec()] },
            "shared": { "$ifNull": ["$sharedTransactions.hash", []] },
        } },
        doc! { "$unwind": "$use" },
        doc! { "$match": { "use.hash": { "$type": "string", "$ne": "" } } },
        // The chain proved that these served several escrows.
        doc! { "$match": { "$expr": { "$not": { "$in": ["$use.hash", "$shared"] } } } },
        doc! { "$group": {
            "_id": key,
            "one": { "$min": { "escrow": "$_id", "type": "$use.type" } },
            "other": { "$max": { "escrow": "$_id", "type": "$use.type" } },
        } },
        doc! { "$match": { "$expr": { "$ne": ["$one", "$other"] } } },
        doc! { "$project": { "first": "$one.escrow", "last": "$other.escrow" } },
    ]
}
