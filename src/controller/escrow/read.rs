//! Reading one escrow.

use axum::extract::State;

use super::EscrowData;
use crate::{
    controller::{
        error::ApiError,
        extract::{App, Segment},
        reply::Success,
        view::Escrow,
    },
    domain::{EscrowRef, is_word},
    service::{Call, Error},
};

const RETRIEVED: &str = "Escrow retrieved successfully";

/// Read an escrow
///
/// Allowed for those who may release it, and for the delivery's driver.
#[utoipa::path(
    get,
    path = "/api/v1/escrow/{id}",
    tag = "escrow",
    operation_id = "getEscrow",
    params(
        ("id" = String, Path, description = "An ObjectId or a contract id",
            pattern = r"^\s*([0-9a-fA-F]{24}|C[!-~]{0,255})\s*$",
            example = "65a50a283f0011ffff0000d0")
    ),
    responses((status = 200, description = "The escrow", body = Success<EscrowData>)),
)]
pub async fn by_id(
    State(app): State<App>,
    call: Call,
    Segment(id): Segment,
) -> Result<Success<EscrowData>, ApiError> {
    let name = EscrowRef::parse(&id).ok_or_else(|| Error::invalid("Invalid escrowId format"))?;

    let escrow = read(&app, &call, name).await?;

    let data = EscrowData {
        escrow,
        call: None,
        dry_run: None,
    };
    Ok(Success::new(RETRIEVED, data))
}

/// Read a delivery's escrow
#[utoipa::path(
    get,
    path = "/api/v1/escrow/delivery/{id}",
    tag = "escrow",
    operation_id = "getEscrowByDelivery",
    params(
        ("id" = String, Path, pattern = r"^\s*[0-9a-fA-F]{24}\s*$",
            example = "65a50a28c0ffee00000000d0")
    ),
    responses((status = 200, description = "The escrow itself as `data`", body = Success<Escrow>)),
)]
pub async fn by_delivery(
    State(app): State<App>,
    call: Call,
    Segment(id): Segment,
) -> Result<Success<Escrow>, ApiError> {
    let delivery = id
        .parse()
        .map_err(|_| Error::invalid("Invalid deliveryId format"))?;

    let escrow = read(&app, &call, EscrowRef::Delivery(delivery)).await?;

    Ok(Success::new(RETRIEVED, escrow))
}

/// Read a contract's escrow
#[utoipa::path(
    get,
    path = "/api/v1/escrow/contract/{id}",
    tag = "escrow",
    operation_id = "getEscrowByContract",
    params(("id" = String, Path, pattern = r"^\s*[!-~]{1,256}\s*$", example = "CEXAMPLE")),
    responses((status = 200, description = "The escrow itself as `data`", body = Success<Escrow>)),
)]
pub async fn by_contract(
    State(app): State<App>,
    call: Call,
    Segment(id): Segment,
) -> Result<Success<Escrow>, ApiError> {
    if !is_word(&id) {
        return Err(Error::invalid("Invalid contractId format").into());
    }

    let escrow = read(&app, &call, EscrowRef::Contract(id)).await?;

    Ok(Success::new(RETRIEVED, escrow))
}

async fn read(app: &App, call: &Call, name: EscrowRef) -> Result<Escrow, Error> {
    let caller = app.access.admit(call).await?;
    let escrow = app.reads.escrow(&caller, name, call.deadline).await?;
    Ok(escrow.into())
}
