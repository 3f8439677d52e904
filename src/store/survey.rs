//! A read-only pass over every escrow, in constant memory.

use bson::{Document, RawDocument, doc};
use futures_util::{StreamExt, TryStreamExt};
use serde::Serialize;

use super::{
    Database, Fault, StoreError,
    database::ESCROWS,
    document::{escrow, id_of, layout::Layout},
    facts, indexes,
};
use crate::domain::{Action, Escrow, State};

const SAMPLE_SIZE: usize = 5;
const ESCROWS_PER_ROUND: usize = 1000;

#[derive(Debug, Default, Serialize)]
pub struct Sample {
    pub count: u64,
    pub ids: Vec<String>,
}

impl Sample {
    fn add(&mut self, id: impl ToString) {
        self.count += 1;
        if self.ids.len() < SAMPLE_SIZE {
            self.ids.push(id.to_string());
        }
    }
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Survey {
    pub missing_indexes: Vec<String>,
    pub first_layout: Sample,
    pub second_layout: Sample,
    pub both_layouts: Sample,
    pub unreadable: Sample,
    /// Escrows with more than one release or refund.
    pub double_releases: Sample,
    /// Counts hashes; the ids are those of escrows that share one.
    pub reused_hashes: Sample,
    pub released_but_not_completed: Sample,
}

impl Survey {
    /// Tells `progress` how many escrows are done, and of about how many.
    pub async fn take(db: &Database, progress: impl FnMut(u64, u64)) -> Result<Self, StoreError> {
        let mut survey = Self::default();
        survey.fill(db, progress).await.map_err(|fault| StoreError::Unavailable(fault.to_string()))?;
        Ok(survey)
    }

    async fn fill(&mut self, db: &Database, mut progress: impl FnMut(u64, u64)) -> Result<(), Fault> {
        let missing = indexes::missing(db).await?;
        self.missing_indexes =
            missing.iter().map(|index| format!("{} {}", index.collection, index.keys)).collect();

        let escrows = db.collection(ESCROWS);
        let (mut done, total) = (0, escrows.estimated_document_count().await?);
        let mut rounds =
            escrows.find(doc! {}).batch_size(ESCROWS_PER_ROUND as u32).await?.chunks(ESCROWS_PER_ROUND);
        while let Some(round) = rounds.next().await {
            let mut released = Vec::new();
            for document in round {
                released.extend(self.classify(&document?).filter(|escrow| escrow.state == State::Released));
                done += 1;
            }
            self.check_deliveries(db, &released).await?;
            progress(done, total);
        }
        self.find_reused_hashes(db).await
    }

    fn classify(&mut self, document: &RawDocument) -> Option<Escrow> {
        let stored = escrow::read(document);
        let Ok(escrow) = stored.escrow else {
            let odd_id = || format!("{:?}", document.get("_id").ok().flatten());
            self.unreadable.add(id_of(document).map_or_else(odd_id, |id| id.to_string()));
            return None;
        };
        match stored.shape.layout {
            Layout::First => self.first_layout.add(escrow.id),
            Layout::Second => self.second_layout.add(escrow.id),
            Layout::Both => self.both_layouts.add(escrow.id),
        }
        if escrow
            .transactions
            .iter()
            .filter(|entry| entry.is(Action::Release) || entry.is(Action::Refund))
            .count()
            > 1
        {
            self.double_releases.add(escrow.id);
        }
        Some(escrow)
    }

    async fn check_deliveries(&mut self, db: &Database, released: &[Escrow]) -> Result<(), Fault> {
        let deliveries =
            facts::deliveries(db, None, released.iter().filter_map(|it| it.delivery).collect()).await?;
        for (escrow, delivery) in released.iter().filter_map(|escrow| Some((escrow.id, escrow.delivery?))) {
            if !matches!(deliveries.get(&delivery), Some(Ok(it)) if it.status_is("completed") || it.status_is("delivered"))
            {
                self.released_but_not_completed.add(escrow);
            }
        }
        Ok(())
    }

    /// Comparing every hash with every other takes memory, so the server does it, spilling to disk.
    async fn find_reused_hashes(&mut self, db: &Database) -> Result<(), Fault> {
        let mut groups = db.collection(ESCROWS).aggregate(reused_hashes()).allow_disk_use(true).await?;
        while let Some(group) = groups.try_next().await? {
            self.reused_hashes.count += 1;
            let ids = ["first", "last"].into_iter().filter_map(|end| group.get_object_id(end).ok());
            for id in ids.map(|id| id.to_hex()) {
                if self.reused_hashes.ids.len() < SAMPLE_SIZE && !self.reused_hashes.ids.contains(&id) {
                    self.reused_hashes.ids.push(id);
                }
            }
        }
        Ok(())
    }
}

/// Hash keys that more than one pair of escrow and action has used.
fn reused_hashes() -> Vec<Document> {
    let named = Action::ALL.map(|action| {
        doc! { "type": action.name(), "hash": format!("${}", super::document::layout::hash_field(action)) }
    });
    let listed = doc! { "$cond": [{ "$isArray": "$transactions" }, "$transactions", []] };
    let hex = doc! { "$regexFind": { "input": "$use.hash", "regex": "^(?:0[xX])?([0-9a-fA-F]{64})$" } };
    let key = doc! { "$let": {
        "vars": { "hex": hex },
        "in": { "$cond": ["$$hex", { "$toLower": { "$first": "$$hex.captures" } }, "$use.hash"] },
    } };
    vec![
        doc! { "$project": { "use": { "$concatArrays": [listed, named.to_vec()] } } },
        doc! { "$unwind": "$use" },
        doc! { "$match": { "use.hash": { "$type": "string", "$ne": "" } } },
        doc! { "$group": {
            "_id": key,
            "one": { "$min": { "escrow": "$_id", "type": "$use.type" } },
            "other": { "$max": { "escrow": "$_id", "type": "$use.type" } },
        } },
        doc! { "$match": { "$expr": { "$ne": ["$one", "$other"] } } },
        doc! { "$project": { "first": "$one.escrow", "last": "$other.escrow" } },
    ]
}
