//! `/api/v1/admin/status`.

use std::sync::Arc;

use axum::Extension;
use serde::Serialize;
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use crate::{
    controller::{
        ApiError, BookReader, Success,
        query::{self, NoParams, Params},
    },
    domain::Caller,
    features::chain::service::ChainService,
};

#[skip_serializing_none]
#[derive(Serialize, ToSchema)]
pub struct Status {
    caller: Caller,
    /// Only under full proof.
    chain: Option<ChainStatus>,
}

/// The lag is absent until every contract has been read once.
#[skip_serializing_none]
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ChainStatus {
    lag_ledgers: Option<u32>,
    lag_seconds: Option<u64>,
    open_discrepancies: u64,
    /// How many of them say that a contract holds less than it owes.
    shortfalls: u64,
}

/// Show who is signed in, and how the follower is doing
#[utoipa::path(
    get,
    path = "/api/v1/admin/status",
    tag = "admin",
    operation_id = "getStatus",
    responses((status = 200, description = "The status", body = Success<Status>)),
)]
pub async fn status(
    Extension(service): Extension<Arc<ChainService>>,
    BookReader(call, caller): BookReader,
    params: Params<NoParams>,
) -> Result<Success<Status>, ApiError> {
    query::accept(params)?;

    let status = service.chain_status(call.deadline).await?;

    let chain = status.map(|status| ChainStatus {
        lag_ledgers: status.lag.map(|(ledgers, _)| ledgers),
        lag_seconds: status.lag.map(|(_, time)| time.as_secs()),
        open_discrepancies: status.open_discrepancies,
        shortfalls: status.shortfalls,
    });
    Ok(Success::new(
        "Status retrieved successfully",
        Status { caller, chain },
    ))
}
