//! The events and transactions that the follower keeps with a discrepancy, and tries again.

use bson::{Document, doc, raw::cstr, rawdoc};
use tokio::time::Instant;

use super::{Discrepancies, MAX_PER_ESCROW, StoredDiscrepancy, as_json, flagged, list};
use crate::{
    domain::{ChainEvent, Discrepancy, DiscrepancyKind, Id},
    features::chain::rules::RefusedReport,
    store::{
        discrepancy::{id_for, new_fields},
        driver::{
            DISCREPANCIES, DbError, StoreError, UpdateMode, Write,
            commands::{self, Durability},
        },
    },
};

const MAX_REFUSED_REPORTS: i32 = 10;

impl Discrepancies {
    /// What the follower is still trying to apply for this escrow on chain.
    pub async fn waiting_for(
        &self,
        contract: &str,
        number: u64,
        deadline: Instant,
    ) -> Result<Vec<StoredDiscrepancy>, StoreError> {
        self.of_escrow(doc! { "isWaiting": true }, contract, number, deadline)
            .await
    }

    /// What the follower has read of this escrow on chain and could not apply.
    pub async fn kept_events(
        &self,
        contract: &str,
        number: u64,
        deadline: Instant,
    ) -> Result<Vec<ChainEvent>, StoreError> {
        let filter = flagged(&["isWaiting", "isStanding"]);
        let discrepancies = self.of_escrow(filter, contract, number, deadline).await?;

        let mut kept = Vec::new();
        for discrepancy in &discrepancies {
            let (events, _) = discrepancy.waiting_events();
            kept.extend(events);
        }
        Ok(kept)
    }

    async fn of_escrow(
        &self,
        mut filter: Document,
        contract: &str,
        number: u64,
        deadline: Instant,
    ) -> Result<Vec<StoredDiscrepancy>, StoreError> {
        filter.insert("subject.contractId", contract);
        filter.insert("subject.onChainId", number.to_string());
        self.find(filter, doc! {}, MAX_PER_ESCROW, deadline).await
    }

    /// Keeps the event until it can be applied. A new event opens the discrepancy again if it was
    /// closed.
    pub async fn keep_event(
        &self,
        discrepancy: &Discrepancy,
        is_open: bool,
        event: &ChainEvent,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let event = as_json(event)?;
        let mut fields = new_fields(discrepancy, is_open)?;
        fields.append(cstr!("isWaiting"), true);
        fields.append(cstr!("isDue"), true);

        let lacks_event =
            rawdoc! { "_id": id_for(discrepancy), "waiting": { "$ne": event.as_str() } };
        let change = rawdoc! {
            "$set": fields,
            "$unset": { "acknowledged": "" },
            "$push": { "waiting": event },
        };
        self.upsert(lacks_event, change, deadline).await
    }

    /// Raises the funding as unrecorded, with the delivery that it was said to be for.
    pub async fn keep_refused(
        &self,
        funding: &ChainEvent,
        report: &RefusedReport,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let discrepancy = Discrepancy::unrecorded(funding);
        self.keep_event(&discrepancy, true, funding, deadline)
            .await?;

        let lacks_report = rawdoc! {
            "_id": id_for(&discrepancy),
            "refusedReports.delivery": { "$ne": report.delivery.0 },
        };
        let report = bson::serialize_to_raw_document_buf(report).map_err(DbError::from)?;
        let change = rawdoc! {
            "$push": { "refusedReports": { "$each": [report], "$slice": MAX_REFUSED_REPORTS } },
        };
        let update = Write::update(UpdateMode::One, lacks_report, change);
        self.0.write(DISCREPANCIES, update, deadline).await
    }

    /// Has the follower ask for its transaction again.
    pub async fn keep_transaction(
        &self,
        discrepancy: &Discrepancy,
        is_open: bool,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let mut fields = new_fields(discrepancy, is_open)?;
        fields.append(cstr!("isWaiting"), true);
        fields.append(cstr!("isDue"), true);

        let not_waiting = rawdoc! { "_id": id_for(discrepancy), "isWaiting": { "$ne": true } };
        let change = rawdoc! { "$set": fields };
        self.upsert(not_waiting, change, deadline).await
    }

    /// The discrepancies that keep events, open or not, oldest first.
    pub async fn waiting(
        &self,
        after: Option<Id>,
        limit: u16,
        deadline: Instant,
    ) -> Result<Vec<StoredDiscrepancy>, StoreError> {
        let after = after.map_or([0; 12].into(), |id| id.0);
        let filter = doc! { "isWaiting": true, "order": { "$gt": after } };
        self.find(filter, doc! { "order": 1 }, limit, deadline)
            .await
    }

    /// Has the follower try the events that it kept for this escrow on chain. Its slow pass makes
    /// up for a lost write.
    pub async fn make_due(
        &self,
        contract: &str,
        number: u64,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let unrecorded =
            Discrepancy::in_contract(DiscrepancyKind::UnrecordedFunding, contract, String::new());
        let id = id_for(&Discrepancy {
            on_chain_id: Some(number.to_string()),
            ..unrecorded
        });
        let due = Write::update(
            UpdateMode::One,
            rawdoc! { "_id": id, "isWaiting": true },
            rawdoc! { "$set": { "isDue": true } },
        );

        let send = |db| async move {
            commands::send(&db, Durability::Buffered, DISCREPANCIES, vec![due]).await?;
            Ok(())
        };
        self.0.run(deadline, send).await
    }

    /// Returns the due discrepancies. They stop being due before they are tried, so one that
    /// becomes due meanwhile is tried again.
    pub async fn take_due(
        &self,
        limit: u16,
        deadline: Instant,
    ) -> Result<Vec<StoredDiscrepancy>, StoreError> {
        self.0
            .run(deadline, |db| async move {
                let mut due = list(&db, doc! { "isDue": true }, doc! { "order": 1 }, limit).await?;
                if !due.is_empty() {
                    let ids: Vec<_> = due.iter().map(|discrepancy| discrepancy.id.0).collect();
                    let taken = doc! { "_id": { "$in": ids } };
                    let change = doc! { "$unset": { "isDue": "" } };
                    db.bounded(db.collection(DISCREPANCIES).update_many(taken, change))
                        .await?;
                }

                due.retain(|discrepancy| discrepancy.is_waiting);
                Ok(due)
            })
            .await
    }

    /// Closes it, unless it has gained an event since it was read.
    pub async fn close_caught_up(
        &self,
        read: &StoredDiscrepancy,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let unchanged = rawdoc! { "_id": read.id.0, "order": read.order.0 };
        let change = rawdoc! {
            "$unset": {
                "isOpen": "",
                "isWaiting": "",
                "isDue": "",
                "waiting": "",
                "refusedReports": "",
            },
        };
        let close = Write::update(UpdateMode::One, unchanged, change);
        self.0.write(DISCREPANCIES, close, deadline).await
    }
}
