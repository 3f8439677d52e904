//! The escrow list, its export, totals, and the dashboard's status.

use std::collections::BTreeMap;

use axum::{extract::State, response::Response};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::{IntoParams, ToSchema};

use super::{
    ApiError, App,
    extract::{Authenticated, BookReader},
    query::{self, NoParams, Params, given},
    reply::Success,
    view::{Escrow, csv},
};
use crate::{
    domain::{self, Caller, EscrowFilter, Figures, StatementFilter, Timestamp},
    service::{Error, Lane},
};

pub const TOTALS_PATH: &str = "/api/v1/admin/totals";

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListParams {
    #[param(pattern = r"^\s*(pending|locked|released|refunded|disputed|expired|resolved)?\s*$")]
    status: Option<String>,
    #[param(pattern = r"^\s*[!-~]{0,256}\s*$")]
    transaction_hash: Option<String>,
    contract_id: Option<String>,
    /// A code in any letter case, or `CODE:ISSUER`.
    asset: Option<String>,
    /// The delivery's `userId`, `sender` or `recipient`.
    user_id: Option<String>,
    driver_id: Option<String>,
    /// Whether the money is still held after `expiresAt`.
    #[param(value_type = Option<bool>)]
    overdue: Option<String>,
    /// Created at or after this date or RFC 3339 time.
    from: Option<String>,
    /// Created before it.
    to: Option<String>,
    /// The export ignores it.
    #[param(value_type = Option<u16>, minimum = 1, maximum = 500, default = 50)]
    limit: Option<String>,
    /// The previous page's `nextCursor`. The export ignores it.
    #[param(pattern = r"^\s*([0-9a-f]{24}(_-?[0-9]{1,18})?)?\s*$")]
    cursor: Option<String>,
}

impl ListParams {
    fn into_filter(self) -> Result<EscrowFilter, Error> {
        Ok(EscrowFilter {
            state: given(
                self.status,
                &format!("status must be one of: {}", domain::State::NAMES),
                domain::State::known,
            )?,
            hash: query::transaction_hash(self.transaction_hash)?,
            contract_id: query::text(self.contract_id),
            asset: query::asset(self.asset)?,
            parties: query::parties(self.user_id, self.driver_id),
            ids: None,
            is_overdue: query::flag("overdue", self.overdue)?,
            created: query::period(self.from, self.to)?,
        })
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct EscrowPage {
    /// Newest first.
    escrows: Vec<Escrow>,
    /// How many more may belong on this page, but cannot be read.
    unreadable: usize,
    /// Null on the last page. A page that has one may be short.
    #[schema(required)]
    next_cursor: Option<String>,
}

/// List escrows
///
/// `admin`, `service` and `finance` see all of them. Anyone else sees those of which they are a customer or the driver.
#[utoipa::path(get, path = "/api/v1/escrows", tag = "escrow", operation_id = "listEscrows", params(ListParams),
    responses((status = 200, description = "One page", body = Success<EscrowPage>)),
)]
pub async fn list(
    State(app): State<App>,
    caller: Authenticated,
    params: Params<ListParams>,
) -> Result<Success<EscrowPage>, ApiError> {
    let call = caller.begin(&app, Lane::List).await?;
    let caller = app.access.admit(&call).await?;
    let mut params = query::accept(params)?;
    let (cursor, limit) = (query::cursor(params.cursor.take())?, query::page_size(params.limit.take())?);
    let mut page = app.reports.list(&call, &caller, params.into_filter()?, cursor, limit).await?;
    app.reads.explain_corrections(&caller, &mut page.escrows, call.deadline).await?;
    let page = EscrowPage {
        escrows: page.escrows.into_iter().map(Escrow::from).collect(),
        unreadable: page.unreadable.len(),
        next_cursor: page.next.map(|cursor| cursor.to_string()),
    };
    Ok(Success::new("Escrows retrieved successfully", page))
}

/// Export escrows
///
/// The whole list as one CSV file. If it fails halfway, the last row says so and the connection is cut.
#[utoipa::path(get, path = "/api/v1/admin/escrows.csv", tag = "admin", operation_id = "exportEscrows", params(ListParams),
    responses((status = 200, description = "With a header row", body = String, content_type = "text/csv")),
)]
pub async fn export(
    State(app): State<App>,
    BookReader(call, _): BookReader,
    params: Params<ListParams>,
) -> Result<Response, ApiError> {
    let pages = app.reports.export(&call, query::accept(params)?.into_filter()?).await?;
    Ok(csv::escrows(pages))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PeriodParams {
    /// Settled at or after this date or RFC 3339 time.
    from: Option<String>,
    /// Settled before it.
    to: Option<String>,
}

/// Amounts are exact decimals, as text.
#[skip_serializing_none]
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AssetTotals {
    asset: String,
    asset_issuer: Option<String>,
    /// Now, whatever the period.
    held: String,
    /// To payees, after fees.
    released: String,
    refunded: String,
    fees: String,
}

#[derive(Serialize, ToSchema)]
pub struct Totals {
    assets: Vec<AssetTotals>,
    /// How many escrows lack an amount, a date or their shares. What they do not say is left out.
    unreadable: u64,
}

/// Total the escrows by asset
///
/// The figures are the statement's. It reads every escrow, and may take up to a minute.
#[utoipa::path(get, path = TOTALS_PATH, tag = "admin", operation_id = "getTotals", params(PeriodParams),
    responses((status = 200, description = "The totals", body = Success<Totals>)),
)]
pub async fn totals(
    State(app): State<App>,
    BookReader(call, _): BookReader,
    params: Params<PeriodParams>,
) -> Result<Success<Totals>, ApiError> {
    let PeriodParams { from, to } = query::accept(params)?;
    let filter = StatementFilter { period: query::period(from, to)?, ..StatementFilter::default() };
    let statement = app.books.statement(&call, &filter, vec![Timestamp::MAX]).await?;
    let moved: BTreeMap<_, _> = statement.assets.iter().filter(|(_, figures)| figures.has_rows).collect();
    let assets = statement.held().into_iter().filter_map(|(asset, mut held)| {
        let held = held.pop().filter(|it| !it.is_zero() || moved.contains_key(asset))?;
        let Figures { released, refunded, fees, .. } = moved.get(asset).copied().cloned().unwrap_or_default();
        let [held, released, refunded, fees] = [held, released, refunded, fees].map(|sum| sum.to_string());
        Some(AssetTotals {
            asset: asset.code.clone(),
            asset_issuer: asset.issuer.clone(),
            held,
            released,
            refunded,
            fees,
        })
    });
    Ok(Success::new(
        "Totals retrieved successfully",
        Totals { assets: assets.collect(), unreadable: statement.unplaced.count },
    ))
}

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
#[utoipa::path(get, path = "/api/v1/admin/status", tag = "admin", operation_id = "getStatus",
    responses((status = 200, description = "The status", body = Success<Status>)),
)]
pub async fn status(
    State(app): State<App>,
    BookReader(call, caller): BookReader,
    params: Params<NoParams>,
) -> Result<Success<Status>, ApiError> {
    query::accept(params)?;
    let chain = app.reports.chain_status(call.deadline).await?.map(|status| {
        let (lag_ledgers, lag_seconds) = status.lag.map(|(ledgers, time)| (ledgers, time.as_secs())).unzip();
        ChainStatus {
            lag_ledgers,
            lag_seconds,
            open_discrepancies: status.open_discrepancies,
            shortfalls: status.shortfalls,
        }
    });
    Ok(Success::new("Status retrieved successfully", Status { caller, chain }))
}
