//! `/api/v1/admin/status`.

use std::sync::Arc;

use axum::Extension;
use serde::Serialize;
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use crate::{
    controller::{
        ApiError, CaseReader, Success,
        query::{self, NoParams, Params},
    },
    domain::{Amount, Caller, Timestamp},
    features::chain::{service::ChainService, store::BalanceFigures},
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
    /// When the last round of reconciliation began.
    reconciled_at: Option<Timestamp>,
    /// For each contract and asset, as of that round.
    balances: Vec<ContractBalance>,
}

#[skip_serializing_none]
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ContractBalance {
    contract_id: String,
    asset: String,
    asset_issuer: Option<String>,
    /// What the contract holds.
    balance: Amount,
    /// What its unsettled escrows and unrecorded fundings add up to.
    debt: Amount,
    /// The same as text, of which JavaScript loses no digit.
    balance_text: String,
    debt_text: String,
}

impl From<BalanceFigures> for ContractBalance {
    fn from(figures: BalanceFigures) -> Self {
        Self {
            contract_id: figures.contract_id,
            asset: figures.asset.code,
            asset_issuer: figures.asset.issuer,
            balance_text: figures.balance.to_string(),
            debt_text: figures.debt.to_string(),
            balance: figures.balance,
            debt: figures.debt,
        }
    }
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
    CaseReader(call, caller): CaseReader,
    params: Params<NoParams>,
) -> Result<Success<Status>, ApiError> {
    query::accept(params)?;

    let status = service.chain_status(call.deadline).await?;

    let chain = status.map(|status| ChainStatus {
        lag_ledgers: status.lag.map(|(ledgers, _)| ledgers),
        lag_seconds: status.lag.map(|(_, time)| time.as_secs()),
        open_discrepancies: status.open_discrepancies,
        shortfalls: status.shortfalls,
        reconciled_at: status.reconciled_at,
        balances: status.balances.into_iter().map(Into::into).collect(),
    });
    Ok(Success::new(
        "Status retrieved successfully",
        Status { caller, chain },
    ))
}
