//! The ways to raise a discrepancy. They differ in when one that is closed opens again.

use bson::{RawDocumentBuf, rawdoc};
use tokio::time::Instant;

use super::{ACKNOWLEDGED, Discrepancies, OPEN, RESOLVED};
use crate::{
    domain::{ChainEvent, Discrepancy},
    features::chain::rules::RefusedReport,
    store::{
        discrepancy::{id_for, new_fields, raising},
        driver::{DISCREPANCIES, DbError, StoreError, UpdateMode, Write, commands},
    },
};

const MAX_REFUSED_REPORTS: i32 = 10;

impl Discrepancies {
    /// For something that happened once. It never opens again.
    pub async fn raise(
        &self,
        discrepancy: &Discrepancy,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        self.0
            .write(DISCREPANCIES, raising(discrepancy)?, deadline)
            .await
    }

    /// For a condition that comes and goes. It opens again if it was resolved.
    pub async fn raise_condition(
        &self,
        discrepancy: &Discrepancy,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let if_resolved = rawdoc! { "_id": id_for(discrepancy), "status": RESOLVED };
        self.open(if_resolved, discrepancy, deadline).await
    }

    /// Opens it whatever has become of it.
    pub async fn raise_again(
        &self,
        discrepancy: &Discrepancy,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        self.open(
            rawdoc! { "_id": id_for(discrepancy) },
            discrepancy,
            deadline,
        )
        .await
    }

    /// Gives it its present figures, if it is open.
    pub async fn refresh(
        &self,
        discrepancy: &Discrepancy,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        self.replace_subject(OPEN, discrepancy, deadline).await
    }

    /// Lowers the amount of an acknowledged surplus, which stays closed.
    pub async fn note_less(
        &self,
        surplus: &Discrepancy,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        self.replace_subject(ACKNOWLEDGED, surplus, deadline).await
    }

    async fn replace_subject(
        &self,
        status: &str,
        discrepancy: &Discrepancy,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let subject = bson::serialize_to_raw_document_buf(discrepancy).map_err(DbError::from)?;
        let replace = Write::update(
            UpdateMode::One,
            rawdoc! { "_id": id_for(discrepancy), "status": status },
            rawdoc! { "$set": { "subject": subject } },
        );
        self.0.write(DISCREPANCIES, replace, deadline).await
    }

    /// For the events of an escrow on chain that the books lack. A later event opens it again.
    pub async fn raise_unrecorded(
        &self,
        events: &[ChainEvent],
        report: Option<&RefusedReport>,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let Some(discrepancy) = Discrepancy::unrecorded(events) else {
            return Ok(());
        };
        let id = id_for(&discrepancy);

        let has_less = rawdoc! { "subject.occasion": { "$ne": discrepancy.occasion.as_deref().unwrap_or_default() } };
        let if_news = rawdoc! { "_id": id, "$or": [{ "status": RESOLVED }, has_less] };
        self.open(if_news, &discrepancy, deadline).await?;

        let Some(report) = report else {
            return Ok(());
        };
        let without_it =
            rawdoc! { "_id": id, "refusedReports.delivery": { "$ne": report.delivery.0 } };
        let report = bson::serialize_to_raw_document_buf(report).map_err(DbError::from)?;
        let add = rawdoc! { "$push": { "refusedReports": { "$each": [report], "$slice": MAX_REFUSED_REPORTS } } };
        self.0
            .write(
                DISCREPANCIES,
                Write::update(UpdateMode::One, without_it, add),
                deadline,
            )
            .await
    }

    /// Stores it as open, unless it exists and does not match the filter.
    async fn open(
        &self,
        filter: RawDocumentBuf,
        discrepancy: &Discrepancy,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let change = rawdoc! { "$set": new_fields(discrepancy)?, "$unset": { "acknowledged": "" } };
        let upsert = Write::update(UpdateMode::UpsertById, filter, change);

        let send = |db| async move {
            match commands::send_one(&db, DISCREPANCIES, upsert).await {
                Ok(_) | Err(DbError::AlreadyExists) => Ok(()),
                Err(error) => Err(error),
            }
        };
        self.0.run(deadline, send).await
    }
}
