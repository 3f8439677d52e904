//! The `escrow_discrepancies` collection.
//!
//! A discrepancy's `_id` is derived from what it is about, so finding the same thing twice raises it once.
//! It is `open` until a person has `acknowledged` it, and `resolved` once its cause has gone.

mod raising;
mod resolving;

use bson::{Document, doc, rawdoc};
use mongodb::options::FindOptions;
use tokio::time::Instant;

use crate::{
    domain::{Caller, DiscrepancyKind, DiscrepancyStatus, Id, Timestamp},
    features::chain::rules::{DiscrepancyState, RaisedDiscrepancy},
    store::driver::{
        DISCREPANCIES, Database, DbError, Runner, StoreError, UpdateMode, Write, commands,
    },
};

const OPEN: &str = "open";
const ACKNOWLEDGED: &str = "acknowledged";
const RESOLVED: &str = "resolved";

/// Matches the status of a discrepancy whose cause has not gone.
fn unresolved() -> Document {
    doc! { "$in": [OPEN, DiscrepancyStatus::Acknowledged.name()] }
}

async fn list(
    db: &Database,
    filter: Document,
    sort: Document,
    limit: u16,
) -> Result<Vec<RaisedDiscrepancy>, DbError> {
    let options = FindOptions::builder()
        .sort(sort)
        .limit(i64::from(limit))
        .build();
    db.find_all(DISCREPANCIES, filter, options).await
}

pub struct Acknowledged {
    pub discrepancy: RaisedDiscrepancy,
    /// If it was closed already, the note was not kept.
    pub was_open: bool,
}

#[derive(Clone)]
pub struct Discrepancies(pub Runner);

impl Discrepancies {
    async fn find(
        &self,
        filter: Document,
        sort: Document,
        limit: u16,
        deadline: Instant,
    ) -> Result<Vec<RaisedDiscrepancy>, StoreError> {
        self.0
            .run(deadline, |db| async move {
                list(&db, filter, sort, limit).await
            })
            .await
    }

    /// Newest first.
    pub async fn page(
        &self,
        state: DiscrepancyState,
        before: Option<Id>,
        limit: u16,
        deadline: Instant,
    ) -> Result<Vec<RaisedDiscrepancy>, StoreError> {
        let mut filter = match state {
            DiscrepancyState::Open => doc! { "status": OPEN },
            DiscrepancyState::Acknowledged => {
                doc! { "acknowledged": { "$exists": true }, "status": { "$nin": [OPEN, null] } }
            }
        };
        filter.insert(
            "order",
            doc! { "$lt": before.map_or([0xff; 12].into(), |id| id.0) },
        );

        self.find(filter, doc! { "order": -1 }, limit, deadline)
            .await
    }

    /// Of one kind, or of all.
    pub async fn count_open(
        &self,
        kind: Option<DiscrepancyKind>,
        deadline: Instant,
    ) -> Result<u64, StoreError> {
        let mut filter = doc! { "status": OPEN };
        if let Some(kind) = kind {
            filter.insert("subject.kind", <&str>::from(kind));
        }

        let count = |db: Database| async move {
            db.bounded(db.collection(DISCREPANCIES).count_documents(filter))
                .await
        };
        self.0.run(deadline, count).await
    }

    pub async fn has_shortfall(
        &self,
        contract: &str,
        deadline: Instant,
    ) -> Result<bool, StoreError> {
        let kind: &str = DiscrepancyKind::ContractShortfall.into();
        let filter = doc! { "status": OPEN, "subject.kind": kind, "subject.contractId": contract };
        Ok(!self.find(filter, doc! {}, 1, deadline).await?.is_empty())
    }

    /// The unresolved discrepancies that a comparison with the contracts can resolve, oldest first.
    pub async fn standing(
        &self,
        limit: u16,
        deadline: Instant,
    ) -> Result<Vec<RaisedDiscrepancy>, StoreError> {
        let kinds = [
            DiscrepancyKind::ContradictsRecord,
            DiscrepancyKind::UnexplainedTransfer,
            DiscrepancyKind::ContractShortfall,
            DiscrepancyKind::ContractSurplus,
        ];
        let kinds = kinds.map(<&str>::from).to_vec();
        // A wrong payee who has been paid has a transaction, and stays wrong.
        let wrong_payee: &str = DiscrepancyKind::WrongPayee.into();
        let unpaid = doc! { "subject.kind": wrong_payee, "subject.transactionHash": null };

        let filter =
            doc! { "status": unresolved(), "$or": [{ "subject.kind": { "$in": kinds } }, unpaid] };
        self.find(filter, doc! { "order": 1 }, limit, deadline)
            .await
    }

    /// Notes it if it is open, and closes it unless it is a shortfall.
    pub async fn acknowledge(
        &self,
        id: Id,
        by: &Caller,
        note: &str,
        deadline: Instant,
    ) -> Result<Option<Acknowledged>, StoreError> {
        let acknowledged =
            rawdoc! { "by": by.user_id.as_str(), "note": note, "at": Timestamp::now().0 };
        let by_id = doc! { "_id": id.0, "status": { "$exists": true } };

        let acknowledge = |db| async move {
            let Some(found) = list(&db, by_id.clone(), doc! {}, 1).await?.pop() else {
                return Ok(None);
            };

            let status = if found.subject.is(DiscrepancyKind::ContractShortfall) {
                DiscrepancyStatus::Open
            } else {
                DiscrepancyStatus::Acknowledged
            };
            let change =
                rawdoc! { "$set": { "acknowledged": acknowledged, "status": status.name() } };
            let if_open = Write::update(
                UpdateMode::One,
                rawdoc! { "_id": id.0, "status": OPEN },
                change,
            );
            let was_open = commands::send_one(&db, DISCREPANCIES, if_open).await? == 1;

            let after = list(&db, by_id, doc! {}, 1).await?.pop();
            Ok(after.map(|discrepancy| Acknowledged {
                discrepancy,
                was_open,
            }))
        };
        self.0
            .run(deadline, acknowledge)
            .await
            .map_err(StoreError::after_a_write)
    }
}
