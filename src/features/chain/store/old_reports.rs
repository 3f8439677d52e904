//! Fundings that were reported before their transaction was on chain, as format 4 kept them.
//!
//! Nothing finishes such a report any more. `migrate` moves each to the audit trail, where its hash
//! still leads to its delivery.

use std::time::Duration;

use bson::{Document, doc};
use mongodb::options::FindOptions;
use serde::Deserialize;

use crate::{
    domain::{Action, AuditEntry, Caller, ErrorCode, EscrowRef, Id, Stamp, Timestamp, TxHash},
    store::{
        audit,
        driver::{AUDIT, Database, DbError, commands},
        escrows,
    },
};

const COLLECTION: &str = "escrow_waiting_fundings";

/// A report expired this long after it was made, and stores only that time.
const LIFETIME: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const PAGE_SIZE: i64 = 1000;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct OldReport {
    /// A digest of the request, in hex.
    #[serde(rename = "_id")]
    id: String,
    caller: Caller,
    request_id: String,
    funding: OldFunding,
    hash: TxHash,
    expires_at: Timestamp,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct OldFunding {
    delivery: Id,
    contract_id: String,
    amount: String,
    asset: String,
    asset_issuer: Option<String>,
}

/// A finished report has given up its `place`, and its outcome is in the audit trail already.
fn still_waiting() -> Document {
    doc! { "place": { "$exists": true } }
}

pub async fn count_old_reports(db: &Database) -> Result<u64, DbError> {
    Ok(db
        .collection(COLLECTION)
        .count_documents(still_waiting())
        .await?)
}

/// Moves the waiting reports to the audit trail, and drops their collection. It may be interrupted and run again.
pub async fn move_old_reports(db: &Database) -> Result<(), DbError> {
    loop {
        let options = FindOptions::builder().limit(PAGE_SIZE).build();
        let reports: Vec<OldReport> = db.find_all(COLLECTION, still_waiting(), options).await?;
        if reports.is_empty() {
            return Ok(db.collection(COLLECTION).drop().await?);
        }

        for report in reports {
            let id = report.id.clone();
            let entry = audit_entry(db, report).await?;
            commands::send_one(db, AUDIT, audit::upsert(&entry, None)?).await?;
            db.delete_one(COLLECTION, doc! { "_id": id }).await?;
        }
    }
}

async fn audit_entry(db: &Database, report: OldReport) -> Result<AuditEntry, DbError> {
    let funding = report.funding;
    let delivery = funding.delivery;
    let stored = escrows(db, &EscrowRef::Delivery(delivery)).await?;
    let escrow_id = stored
        .first()
        .map_or(Id::escrow_for_delivery(delivery), |found| found.id);

    // The same report always gives the same entry, so a second run adds none.
    let tie_breaker = report
        .id
        .get(..8)
        .and_then(|hex| u32::from_str_radix(hex, 16).ok());
    let stamp = Stamp::at(
        report.expires_at.minus(LIFETIME),
        tie_breaker.unwrap_or_default(),
    );

    let entry = AuditEntry {
        escrow_id: Some(escrow_id),
        contract_id: Some(funding.contract_id),
        transaction_hash: Some(report.hash.as_sent().to_owned()),
        amount: funding.amount.parse().ok(),
        asset: Some(funding.asset),
        asset_issuer: funding.asset_issuer,
        detail: Some(format!(
            "This payment was reported for the delivery {delivery} before it was on chain, and was not recorded. \
             If it has arrived since, staff can record it for that delivery"
        )),
        ..AuditEntry::new(Action::Fund.name(), report.caller, report.request_id, stamp)
    };
    Ok(entry.failed(ErrorCode::TransactionNotFound))
}
