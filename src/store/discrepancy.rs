//! A discrepancy as it is first stored, which a change does in its own transaction.
//!
//! Its `_id` is derived from what it is about, so finding the same thing twice raises it once.

use bson::{RawDocumentBuf, oid::ObjectId, rawdoc};
use sha2::{Digest, Sha256};

use super::driver::{DbError, UpdateMode, Write};
use crate::domain::{Asset, Discrepancy, DiscrepancyKind, DiscrepancyStatus, Stamp};

pub fn id_for(discrepancy: &Discrepancy) -> ObjectId {
    let Discrepancy {
        kind,
        occasion,
        contract_id,
        on_chain_id,
        transaction_hash,
        asset,
        ..
    } = discrepancy;
    let asset = asset.as_ref().map(Asset::to_string).unwrap_or_default();
    let occasion = match transaction_hash {
        _ if discrepancy.is(DiscrepancyKind::UnrecordedFunding) => "",
        _ if discrepancy.is(DiscrepancyKind::NetworkChanged) => "",
        _ if discrepancy.is(DiscrepancyKind::ContractShortfall) => &asset,
        _ if discrepancy.is(DiscrepancyKind::ContractSurplus) => &asset,
        Some(hash) => hash,
        None => occasion.as_deref().unwrap_or(""),
    };

    let parts = [
        kind,
        contract_id.as_deref().unwrap_or(""),
        on_chain_id.as_deref().unwrap_or(""),
        occasion,
    ];
    let digest = Sha256::digest(parts.join(" "));
    ObjectId::from_bytes(std::array::from_fn(|position| digest[position]))
}

pub fn new_fields(discrepancy: &Discrepancy) -> Result<RawDocumentBuf, DbError> {
    let Stamp { id, at } = Stamp::now();
    Ok(rawdoc! {
        "order": id.0,
        "at": at.0,
        "status": DiscrepancyStatus::Open.name(),
        "subject": bson::serialize_to_raw_document_buf(discrepancy)?,
    })
}

/// The write that raises a discrepancy. One that was raised before stays as it is, even if closed.
pub fn raising(discrepancy: &Discrepancy) -> Result<Write, DbError> {
    Ok(Write::update(
        UpdateMode::Upsert,
        rawdoc! { "_id": id_for(discrepancy) },
        rawdoc! { "$setOnInsert": new_fields(discrepancy)? },
    ))
}
