//! Discrepancies as formats 2 to 4 stored them: with flags, and with the events that the follower had kept.
//!
//! Each gets a `status`, and its events move to the inbox. That may be interrupted and run again.

use bson::{Document, RawDocumentBuf, doc, rawdoc};
use mongodb::options::FindOptions;
use serde::{Deserialize, de::IgnoredAny};

use super::inbox::{INBOX, Obstacle, adding_events, adding_transaction};
use crate::{
    domain::{ChainEvent, Discrepancy, DiscrepancyKind, DiscrepancyStatus, Id, Timestamp},
    store::driver::{DISCREPANCIES, Database, DbError, UpdateMode, Write, commands},
};

const PAGE_SIZE: i64 = 500;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct OldDiscrepancy {
    #[serde(rename = "_id")]
    id: Id,
    order: Id,
    at: Timestamp,
    subject: Discrepancy,
    acknowledged: Option<IgnoredAny>,
    /// Events, as JSON.
    #[serde(default)]
    waiting: Vec<String>,
    #[serde(default)]
    is_open: bool,
    /// The follower was trying its events again.
    #[serde(default)]
    is_waiting: bool,
    /// Its cause still held.
    #[serde(default)]
    is_standing: bool,
}

/// An instance of 0.4 that runs beside this one may have set flags on a discrepancy that has its status.
fn in_old_form() -> Document {
    doc! { "$or": [{ "status": null }, { "isOpen": true }, { "isWaiting": true }] }
}

pub async fn count_old_discrepancies(db: &Database) -> Result<u64, DbError> {
    Ok(db
        .collection(DISCREPANCIES)
        .count_documents(in_old_form())
        .await?)
}

pub async fn convert_old_discrepancies(db: &Database) -> Result<(), DbError> {
    loop {
        let options = FindOptions::builder().limit(PAGE_SIZE).build();
        let page: Vec<OldDiscrepancy> = db.find_all(DISCREPANCIES, in_old_form(), options).await?;
        if page.is_empty() {
            return Ok(());
        }

        // The inbox first, so that no event is ever in neither place.
        let entries = page
            .iter()
            .filter_map(OldDiscrepancy::inbox_entry)
            .collect();
        commands::send(db, commands::Durability::Durable, INBOX, entries).await?;

        let conversions = page
            .iter()
            .map(OldDiscrepancy::conversion)
            .collect::<Result<_, _>>()?;
        commands::send(
            db,
            commands::Durability::Durable,
            DISCREPANCIES,
            conversions,
        )
        .await?;
    }
}

impl OldDiscrepancy {
    fn inbox_entry(&self) -> Option<Write> {
        let subject = &self.subject;
        let contract = subject.contract_id.as_ref()?;

        if self.is_waiting && subject.is(DiscrepancyKind::UnreadableEvent) {
            return Some(adding_transaction(
                contract,
                subject.transaction_hash.as_ref()?,
                self.at,
            ));
        }
        if self.waiting.is_empty() || !(self.is_waiting || self.is_standing || self.is_open) {
            return None;
        }

        let obstacle = if subject.is(DiscrepancyKind::UnrecordedFunding) {
            Obstacle::Unrecorded
        } else {
            Obstacle::Contradicted
        };
        let number = subject.on_chain_id.as_ref()?;
        Some(adding_events(
            contract,
            number,
            self.waiting.clone(),
            obstacle,
            self.at,
        ))
    }

    fn status(&self) -> DiscrepancyStatus {
        let may_still_hold = self.is_waiting || self.is_standing || !self.subject.can_resolve();
        if self.is_open {
            DiscrepancyStatus::Open
        } else if self.acknowledged.is_some() && may_still_hold {
            DiscrepancyStatus::Acknowledged
        } else {
            DiscrepancyStatus::Resolved
        }
    }

    fn conversion(&self) -> Result<Write, DbError> {
        // What an unrecorded funding paid in was read from its events.
        let events: Vec<ChainEvent> = self
            .waiting
            .iter()
            .filter_map(|json| serde_json::from_str(json).ok())
            .collect();
        let subject = match Discrepancy::unrecorded(&events) {
            Some(whole) if self.subject.is(DiscrepancyKind::UnrecordedFunding) => Discrepancy {
                detail: self.subject.detail.clone(),
                ..whole
            },
            _ => self.subject.clone(),
        };

        let subject: RawDocumentBuf = bson::serialize_to_raw_document_buf(&subject)?;
        let change = rawdoc! {
            "$set": { "status": self.status().name(), "subject": subject },
            "$unset": { "isOpen": "", "isWaiting": "", "isDue": "", "isStanding": "", "hasCleared": "", "waiting": "" },
        };
        Ok(Write::update(
            UpdateMode::One,
            rawdoc! { "_id": self.id.0, "order": self.order.0 },
            change,
        ))
    }
}
