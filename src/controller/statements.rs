//! The statement of a period, and its movements as a file.

use axum::{extract::State, response::Response};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::{IntoParams, ToSchema};

use super::{
    ApiError, App,
    extract::BookReader,
    query::{self, Params, given},
    reply::Success,
    view::csv,
};
use crate::{
    domain::{self, Amount, Asset, Figures, FiguresByAsset, Grouping, Party, StatementFilter},
    service::Error,
};

pub const PATH: &str = "/api/v1/admin/statement";
const MAX_STEPS: u32 = 400;
/// Starts every cursor, so that the one after the group without an id is not blank.
const CURSOR_MARK: &str = ">";

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct MovementParams {
    /// A date in UTC or an RFC 3339 time; inclusive.
    from: Option<String>,
    /// The same; exclusive.
    to: Option<String>,
    /// A code in any letter case, or `CODE:ISSUER`.
    asset: Option<String>,
    /// The delivery's `userId`, `sender` or `recipient`.
    user_id: Option<String>,
    driver_id: Option<String>,
}

impl MovementParams {
    fn into_filter(self) -> Result<StatementFilter, Error> {
        Ok(StatementFilter {
            period: query::period(self.from, self.to)?,
            asset: query::asset(self.asset)?,
            parties: query::parties(self.user_id, self.driver_id),
        })
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct StatementParams {
    /// A date in UTC or an RFC 3339 time; inclusive.
    from: Option<String>,
    /// The same; exclusive.
    to: Option<String>,
    /// A code in any letter case, or `CODE:ISSUER`.
    asset: Option<String>,
    /// The delivery's `userId`, `sender` or `recipient`.
    user_id: Option<String>,
    driver_id: Option<String>,
    #[param(pattern = r"^\s*(driver|customer)?\s*$")]
    group_by: Option<String>,
    /// Of the groups.
    #[param(value_type = Option<u16>, minimum = 1, maximum = 500, default = 50)]
    limit: Option<String>,
    /// The previous page's `nextCursor`.
    cursor: Option<String>,
    /// Divides the period into so many equal parts, for `held`.
    #[param(value_type = Option<u16>, minimum = 1, maximum = 400)]
    steps: Option<String>,
}

impl StatementParams {
    /// The filter, and the statement to fill.
    fn into_parts(self) -> Result<(StatementFilter, domain::Statement), Error> {
        let Self { from, to, asset, user_id, driver_id, group_by, limit, cursor, steps } = self;
        let filter = MovementParams { from, to, asset, user_id, driver_id }.into_filter()?;
        let by = given(group_by, "groupBy must be driver or customer", |text| {
            match text.to_lowercase().as_str() {
                "driver" => Some(Party::Driver),
                "customer" => Some(Party::Customer),
                _ => None,
            }
        })?;
        let after = given(
            cursor,
            "cursor must be a nextCursor from an earlier page, with the same groupBy",
            |text| {
                let text = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(text).ok()?).ok()?;
                by.and(text.strip_prefix(CURSOR_MARK).map(str::to_owned))
            },
        )?;
        let limit = query::page_size(limit)?.into();
        let points = given(
            steps,
            &format!("steps must be a whole number from 1 to {MAX_STEPS}, and needs from and to"),
            |text| filter.period.divide(text.parse().ok().filter(|steps| (1..=MAX_STEPS).contains(steps))?),
        )?;
        let statement = domain::Statement::new(
            filter.period,
            by.map(|by| Grouping { by, after, limit }),
            points.unwrap_or_default(),
        );
        Ok((filter, statement))
    }
}

/// Exact decimals, as text. `opening + funded - released - refunded - fees + adjustments = closing`.
#[skip_serializing_none]
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AssetFigures {
    asset: String,
    asset_issuer: Option<String>,
    opening: String,
    funded: String,
    /// To payees, after fees.
    released: String,
    refunded: String,
    fees: String,
    /// What corrections added to the money held. It may be negative.
    adjustments: String,
    closing: String,
    /// With `steps`: the money held at the start, and at the end of each step.
    held: Option<Vec<String>>,
}

impl AssetFigures {
    fn of(asset: &Asset, figures: &Figures, held: &[Amount]) -> Self {
        let Figures { opening, funded, released, refunded, fees, adjustments } = figures;
        let [opening, funded, released, refunded, fees, adjustments, closing] =
            [opening, funded, released, refunded, fees, adjustments, &figures.closing()]
                .map(Amount::to_string);
        let held = (!held.is_empty()).then(|| held.iter().map(Amount::to_string).collect());
        Self {
            asset: asset.code.clone(),
            asset_issuer: asset.issuer.clone(),
            opening,
            funded,
            released,
            refunded,
            fees,
            adjustments,
            closing,
            held,
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Group {
    /// The driver's or customer's. Null for the escrows that name none.
    #[schema(required)]
    id: Option<String>,
    assets: Vec<AssetFigures>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Statement {
    assets: Vec<AssetFigures>,
    /// With `groupBy`: one page, in order of id.
    #[serde(skip_serializing_if = "Option::is_none")]
    groups: Option<Vec<Group>>,
    /// Null on the last page of groups.
    #[schema(required)]
    next_cursor: Option<String>,
    /// How many escrows are left out, because their amount, shares or dates are not known.
    unreadable: u64,
    /// The first 100 of them.
    unreadable_ids: Vec<String>,
}

impl From<domain::Statement> for Statement {
    fn from(statement: domain::Statement) -> Self {
        let limit = statement.grouping.as_ref().map(|it| it.limit);
        let group = |(id, assets): (&String, &FiguresByAsset)| Group {
            id: Some(id.clone()).filter(|id| !id.is_empty()),
            assets: assets.iter().map(|(asset, figures)| AssetFigures::of(asset, figures, &[])).collect(),
        };
        let last_shown = statement.groups.keys().nth_back(1).filter(|_| Some(statement.groups.len()) > limit);
        Self {
            assets: statement
                .assets
                .iter()
                .map(|(asset, figures)| AssetFigures::of(asset, figures, &statement.held(asset)))
                .collect(),
            groups: limit.map(|limit| statement.groups.iter().take(limit).map(group).collect()),
            next_cursor: last_shown.map(|id| BASE64_URL_SAFE_NO_PAD.encode(format!("{CURSOR_MARK}{id}"))),
            unreadable: statement.unplaced,
            unreadable_ids: statement.unplaced_ids,
        }
    }
}

/// Get a period's statement
///
/// Money belongs to the period in which it moved. Without `userId` or `driverId` it reads every escrow, and may take up to a minute.
#[utoipa::path(get, path = PATH, tag = "admin", operation_id = "getStatement", params(StatementParams),
    responses((status = 200, description = "The statement", body = Success<Statement>)),
)]
pub async fn statement(
    State(app): State<App>,
    BookReader(call, _): BookReader,
    params: Params<StatementParams>,
) -> Result<Success<Statement>, ApiError> {
    let (filter, empty) = query::accept(params)?.into_parts()?;
    Ok(Success::new(
        "Statement retrieved successfully",
        app.reports.statement(&call, filter, empty).await?.into(),
    ))
}

/// Export a period's movements
///
/// One row for each, escrow by escrow. If it fails halfway, the last row says so and the connection is cut.
#[utoipa::path(get, path = "/api/v1/admin/movements.csv", tag = "admin", operation_id = "exportMovements", params(MovementParams),
    responses((status = 200, description = "With a header row", body = String, content_type = "text/csv")),
)]
pub async fn movements(
    State(app): State<App>,
    BookReader(call, _): BookReader,
    params: Params<MovementParams>,
) -> Result<Response, ApiError> {
    let filter = query::accept(params)?.into_filter()?;
    Ok(csv::movements(filter.period, app.reports.movements(&call, filter, true).await?))
}
