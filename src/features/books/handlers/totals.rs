//! `/api/v1/admin/totals`.

use std::collections::BTreeMap;

use axum::Extension;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::{IntoParams, ToSchema};

use crate::{
    controller::{
        ApiError, BookReader, Success,
        query::{self, Params},
    },
    domain::Timestamp,
    features::books::{
        rules::{Figures, Statement, StatementFilter},
        service::Bookkeeper,
    },
};

pub const TOTALS_PATH: &str = "/api/v1/admin/totals";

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

impl Totals {
    /// The statement's last point must be the end of time, so that it gives what is held now.
    fn of(statement: &Statement) -> Self {
        let moved: BTreeMap<_, _> = statement
            .assets
            .iter()
            .filter(|(_, figures)| figures.has_rows)
            .collect();
        let nothing_moved = Figures::default();

        let mut assets = Vec::new();
        for (asset, held_at_points) in statement.held() {
            let Some(held) = held_at_points.last() else {
                continue;
            };
            let figures = match moved.get(asset) {
                Some(figures) => *figures,
                None if held.is_zero() => continue,
                None => &nothing_moved,
            };

            assets.push(AssetTotals {
                asset: asset.code.clone(),
                asset_issuer: asset.issuer.clone(),
                held: held.to_string(),
                released: figures.released.to_string(),
                refunded: figures.refunded.to_string(),
                fees: figures.fees.to_string(),
            });
        }

        Self {
            assets,
            unreadable: statement.unplaced.count,
        }
    }
}

/// Total the escrows by asset
///
/// The figures are the statement's. It may take up to a minute.
#[utoipa::path(
    get,
    path = TOTALS_PATH,
    tag = "admin",
    operation_id = "getTotals",
    params(PeriodParams),
    responses((status = 200, description = "The totals", body = Success<Totals>)),
)]
pub async fn totals(
    Extension(books): Extension<Bookkeeper>,
    BookReader(call): BookReader,
    params: Params<PeriodParams>,
) -> Result<Success<Totals>, ApiError> {
    let PeriodParams { from, to } = query::accept(params)?;
    let filter = StatementFilter {
        period: query::period(from, to)?,
        ..StatementFilter::default()
    };

    let points = vec![Timestamp::MAX];
    let statement = books.statement(&call, &filter, points).await?;

    let totals = Totals::of(&statement);
    Ok(Success::new("Totals retrieved successfully", totals))
}
