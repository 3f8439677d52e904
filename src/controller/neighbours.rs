//! What the backend and the contract say of an escrow, for an operator who has to decide about it.

use axum::extract::{Path, State, rejection::PathRejection};
use serde::Serialize;
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use super::{
    ApiError, App,
    extract::{BookReader, Segment},
    query::{self, NoParams, Params},
    reply::Success,
};
use crate::{
    domain::{Id, Timestamp, whole_number},
    service::Error,
};

/// A field that is missing or cannot be read is left out.
#[skip_serializing_none]
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Delivery {
    id: Id,
    status: Option<String>,
    is_deleted: Option<bool>,
    /// Its `userId`, `sender` and `recipient`.
    customers: Vec<String>,
    drivers: Vec<String>,
    tracking_number: Option<String>,
    has_proof_of_delivery: bool,
    /// As text, of which JavaScript loses no digit.
    escrow_amount: Option<String>,
    /// A code, or `CODE:ISSUER`.
    escrow_asset: Option<String>,
    fund_by: Option<Timestamp>,
}

#[derive(Serialize, ToSchema)]
pub struct DeliveryData {
    delivery: Delivery,
}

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

/// Read what matters of a delivery
#[utoipa::path(get, path = "/api/v1/admin/deliveries/{id}", tag = "admin", operation_id = "getDelivery",
    params(("id" = String, Path, pattern = r"^\s*[0-9a-fA-F]{24}\s*$", example = "507f191e810c19729de860ea")),
    responses((status = 200, description = "The delivery", body = Success<DeliveryData>)),
)]
pub async fn delivery(
    State(app): State<App>,
    BookReader(call, _): BookReader,
    Segment(id): Segment,
    params: Params<NoParams>,
) -> Result<Success<DeliveryData>, ApiError> {
    query::accept(params)?;
    let id = id.parse().map_err(|_| Error::invalid("Invalid delivery id format"))?;
    let found = app.admin.delivery(&call, id).await?;
    let terms = found.terms.unwrap_or_default();
    let delivery = Delivery {
        id,
        status: found.status.ok(),
        is_deleted: found.is_deleted.ok(),
        customers: found.people.customers,
        drivers: found.people.drivers,
        tracking_number: found.tracking_number,
        has_proof_of_delivery: found.has_proof_of_delivery,
        escrow_amount: terms.amount.map(|it| it.to_string()),
        escrow_asset: terms.asset.map(|it| it.to_string()),
        fund_by: found.fund_by.ok().flatten(),
    };
    Ok(Success::new("Delivery retrieved successfully", DeliveryData { delivery }))
}

/// Read an escrow as its contract stores it
///
/// Only under proof, and for a listed contract.
#[utoipa::path(get, path = "/api/v1/admin/contracts/{contractId}/escrows/{onChainId}", tag = "admin", operation_id = "getChainRecord",
    params(("contractId" = String, Path, example = "CEXAMPLE"), ("onChainId" = String, Path, pattern = r"^\s*[0-9]{1,20}\s*$", example = "1")),
    responses((status = 200, description = "The contract's record", body = Success<ChainRecordData>)),
)]
pub async fn chain_record(
    State(app): State<App>,
    BookReader(call, _): BookReader,
    path: Result<Path<(String, String)>, PathRejection>,
    params: Params<NoParams>,
) -> Result<Success<ChainRecordData>, ApiError> {
    query::accept(params)?;
    let name = path.ok().and_then(|Path((contract, number))| Some((contract, whole_number(number.trim())?)));
    let (contract, number) =
        name.ok_or_else(|| Error::invalid("The path must have a contract id and a whole number"))?;
    let stored = app.admin.record_on_chain(&call, contract.trim(), number).await?;
    let record = ChainRecord {
        status: stored.status(),
        amount_text: stored.amount().to_string(),
        token: stored.token(),
        payer: stored.payer(),
        driver: stored.driver(),
    };
    Ok(Success::new("Record retrieved successfully", ChainRecordData { record }))
}
