//! What a contract stores of an escrow, for an operator who has to decide about it.

use std::sync::Arc;

use axum::{
    Extension,
    extract::{Path, rejection::PathRejection},
};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    controller::{
        ApiError, CaseReader, Success,
        query::{self, NoParams, Params},
    },
    domain::whole_number,
    features::chain::service::ChainService,
    service::Error,
};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ChainRecord {
    /// The contract's own word, such as `Locked`, `Holdback`, `Paused`, `Released`, `Refunded` or `Split`.
    status: String,
    amount_text: String,
    /// The id of the token's contract.
    token: String,
    payer: String,
    driver: String,
}

#[derive(Serialize, ToSchema)]
pub struct ChainRecordData {
    record: ChainRecord,
}

/// Read an escrow as its contract stores it
///
/// Only under proof, and for a listed contract.
#[utoipa::path(
    get,
    path = "/api/v1/admin/contracts/{contractId}/escrows/{onChainId}",
    tag = "admin",
    operation_id = "getChainRecord",
    params(
        ("contractId" = String, Path, example = "CEXAMPLE"),
        ("onChainId" = String, Path, pattern = r"^\s*[0-9]{1,20}\s*$", example = "1")
    ),
    responses(
        (status = 200, description = "The contract's record", body = Success<ChainRecordData>)
    ),
)]
pub async fn chain_record(
    Extension(service): Extension<Arc<ChainService>>,
    CaseReader(call, _): CaseReader,
    path: Result<Path<(String, String)>, PathRejection>,
    params: Params<NoParams>,
) -> Result<Success<ChainRecordData>, ApiError> {
    query::accept(params)?;
    let invalid_path = || Error::invalid("The path must have a contract id and a whole number");
    let Path((contract, number)) = path.map_err(|_| invalid_path())?;
    let number = whole_number(number.trim()).ok_or_else(invalid_path)?;

    let stored = service
        .record_on_chain(&call, contract.trim(), number)
        .await?;

    let record = ChainRecord {
        status: stored.status().to_string(),
        amount_text: stored.amount().to_string(),
        token: stored.token(),
        payer: stored.payer(),
        driver: stored.driver(),
    };
    Ok(Success::new(
        "Record retrieved successfully",
        ChainRecordData { record },
    ))
}
