//! What the backend stores of a delivery, for an operator who has to decide about its escrow.

use axum::extract::State;
use serde::Serialize;
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use super::{
    case_reader::CaseReader,
    error::ApiError,
    extract::{App, Segment},
    query::{self, NoParams, Params},
    reply::Success,
};
use crate::{
    domain::{self, Id, Timestamp},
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

impl Delivery {
    pub(super) fn new(id: Id, stored: domain::Delivery) -> Self {
        let terms = stored.terms.unwrap_or_default();
        Self {
            id,
            status: stored.status.ok(),
            is_deleted: stored.is_deleted.ok(),
            customers: stored.people.customers,
            drivers: stored.people.drivers,
            tracking_number: stored.tracking_number,
            has_proof_of_delivery: stored.has_proof_of_delivery,
            escrow_amount: terms.amount.map(|amount| amount.to_string()),
            escrow_asset: terms.asset.map(|asset| asset.to_string()),
            fund_by: stored.fund_by.ok().flatten(),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct DeliveryData {
    delivery: Delivery,
}

/// Read what matters of a delivery
#[utoipa::path(
    get,
    path = "/api/v1/admin/deliveries/{id}",
    tag = "admin",
    operation_id = "getDelivery",
    params(
        ("id" = String, Path, pattern = r"^\s*[0-9a-fA-F]{24}\s*$",
            example = "507f191e810c19729de860ea")
    ),
    responses((status = 200, description = "The delivery", body = Success<DeliveryData>)),
)]
pub async fn delivery(
    State(app): State<App>,
    CaseReader(call, _): CaseReader,
    Segment(id): Segment,
    params: Params<NoParams>,
) -> Result<Success<DeliveryData>, ApiError> {
    query::accept(params)?;
    let id = id
        .parse()
        .map_err(|_| Error::invalid("Invalid delivery id format"))?;

    let stored = app.admin.delivery(&call, id).await?;

    let data = DeliveryData {
        delivery: Delivery::new(id, stored),
    };
    Ok(Success::new("Delivery retrieved successfully", data))
}
