//! `/api/v1/admin/periods`.

use axum::{
    Extension,
    extract::{Query, Request, State},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use jiff::{civil::Date, tz::TimeZone};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{csv, figures::AssetFigures};
use crate::{
    controller::{
        ApiError, App, Authenticated, BookReader, Segment, Success,
        body::{self, Field, required},
        escrow::REPLAYED,
        query::{self, ChangeParams, NoParams, Params},
    },
    domain::{Id, Timestamp},
    features::books::{
        rules::ClosedPeriod,
        service::{Bookkeeper, Close, Closed},
    },
    service::{Error, Page},
};

pub const PATH: &str = "/api/v1/admin/periods";
const CLOSED: &str = "Period closed successfully";
const PREVIEWED: &str = "This is what would be closed; nothing was changed";

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PageParams {
    #[param(value_type = Option<u16>, minimum = 1, maximum = 500, default = 50)]
    limit: Option<String>,
    /// The previous page's `nextCursor`.
    #[param(pattern = r"^\s*([0-9a-fA-F]{24})?\s*$")]
    cursor: Option<String>,
}

/// Nothing undoes a close, so an unknown field is refused.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CloseBody {
    /// The end of the period, which is not part of it: a date in `zone`, or an RFC 3339 time.
    #[schema(value_type = String, example = "2026-02-01T00:00:00+01:00")]
    to: Field,
    #[schema(value_type = Option<String>, max_length = 2000, example = "January")]
    note: Field,
    /// The IANA name of the time zone in which the books are kept. It is UTC by default.
    #[schema(value_type = Option<String>, example = "Africa/Lagos")]
    zone: Field,
}

impl CloseBody {
    fn into_close(self, is_dry_run: bool) -> Result<Close, Error> {
        let zone = self.zone.text(
            "zone must be the IANA name of a time zone, such as Africa/Lagos",
            |text| TimeZone::get(text).ok().filter(|zone| !zone.is_unknown()),
        )?;
        let to = self.to.text(
            "to must be a date or an RFC 3339 time, such as 2026-02-01",
            |text| end_of_period(text, zone.as_ref()),
        )?;

        Ok(Close {
            zone: zone.and_then(|zone| zone.iana_name().map(str::to_owned)),
            to: required("to", to)?,
            note: self.note.prose("note")?,
            is_dry_run,
        })
    }
}

/// A date without a time means the start of that day in the zone, or else in UTC.
fn end_of_period(text: &str, zone: Option<&TimeZone>) -> Option<Timestamp> {
    let (Some(zone), Ok(date)) = (zone, Date::strptime("%Y-%m-%d", text)) else {
        return Timestamp::parse_bound(text);
    };

    let start_of_day = date.to_zoned(zone.clone()).ok()?;
    Some(Timestamp::from_millis(
        start_of_day.timestamp().as_millisecond(),
    ))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Period {
    /// Null in a preview.
    #[schema(required)]
    id: Option<Id>,
    /// The `to` of the period before it. Null for the first.
    #[schema(required)]
    from: Option<Timestamp>,
    to: Timestamp,
    closed_at: Timestamp,
    closed_by: String,
    #[schema(required)]
    note: Option<String>,
    /// The IANA name that its closer gave, if any.
    #[schema(required)]
    zone: Option<String>,
    assets: Vec<AssetFigures>,
    /// The SHA-256 of its file, in hex. Null in a preview.
    #[schema(required)]
    checksum: Option<String>,
    /// How many were open when it was closed.
    open_discrepancies: u64,
    /// How many escrows lacked an amount, a date or their shares when it was closed.
    unreadable: u64,
    /// The first 100 of them.
    unreadable_ids: Vec<String>,
}

impl From<ClosedPeriod> for Period {
    fn from(period: ClosedPeriod) -> Self {
        let is_preview = period.checksum.is_none();

        Self {
            id: if is_preview { None } else { Some(period.id) },
            from: period.from,
            to: period.to,
            closed_at: period.closed_at,
            closed_by: period.closed_by,
            note: period.note,
            zone: period.zone,
            assets: AssetFigures::all(&period.assets),
            checksum: period.checksum,
            open_discrepancies: period.open_discrepancies,
            unreadable: period.unplaced.count,
            unreadable_ids: period.unplaced.first_ids,
        }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct PeriodData {
    period: Period,
    /// Present if nothing was stored, because the request only asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    dry_run: Option<bool>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct PeriodPage {
    /// Newest first.
    periods: Vec<Period>,
    /// Null on the last page.
    #[schema(required)]
    next_cursor: Option<Id>,
}

/// Close the books
///
/// No statement or file for the time before `to` ever changes again. Allowed for `admin` and `finance`.
#[utoipa::path(
    post,
    path = PATH,
    tag = "admin",
    operation_id = "closePeriod",
    request_body = CloseBody,
    params(ChangeParams),
    responses(
        (status = 201, description = "Closed", body = Success<PeriodData>),
        (
            status = 200,
            description = "A preview, or closed by an earlier request with the same `to`",
            body = Success<PeriodData>,
            headers((
                "Idempotent-Replayed" = String,
                description = "`true` on a repeat, which changed nothing"
            )),
        ),
    ),
)]
pub async fn close(
    State(app): State<App>,
    Extension(books): Extension<Bookkeeper>,
    caller: Authenticated,
    http: Request,
) -> Result<Response, ApiError> {
    // Read the request now, but report its faults only to a caller who is allowed in.
    let is_dry_run = query::is_dry_run(Query::try_from_uri(http.uri()));
    let body = body::read::<CloseBody>(http, caller.deadline).await;

    let call = caller.begin(&app)?;
    let closer = app.access.admit(&call).await?;
    closer.may_read_books().map_err(Error::from)?;

    let is_dry_run = is_dry_run?;
    let close = body?.into_close(is_dry_run)?;

    let closed = books.close(call, closer, close, csv::PERIOD_FILE).await?;
    Ok(close_response(closed, is_dry_run))
}

fn close_response(closed: Closed, is_dry_run: bool) -> Response {
    let data = PeriodData {
        period: closed.period.into(),
        dry_run: if is_dry_run { Some(true) } else { None },
    };

    if closed.is_replay {
        ([(REPLAYED, "true")], Success::new(CLOSED, data)).into_response()
    } else if is_dry_run {
        Success::new(PREVIEWED, data).into_response()
    } else {
        (StatusCode::CREATED, Success::new(CLOSED, data)).into_response()
    }
}

/// List closed periods
#[utoipa::path(
    get,
    path = PATH,
    tag = "admin",
    operation_id = "listPeriods",
    params(PageParams),
    responses((status = 200, description = "One page", body = Success<PeriodPage>)),
)]
pub async fn list(
    Extension(books): Extension<Bookkeeper>,
    BookReader(call): BookReader,
    params: Params<PageParams>,
) -> Result<Success<PeriodPage>, ApiError> {
    let PageParams { limit, cursor } = query::accept(params)?;
    let limit = query::page_size(limit)?;
    let cursor = query::cursor::<Id>(cursor)?;

    // The periods come oldest first, so those before the cursor are the ones not yet listed.
    let mut periods = books.periods(&call).await?;
    if let Some(last_id) = cursor {
        let position = periods
            .iter()
            .position(|period| period.id == last_id)
            .ok_or_else(|| Error::invalid("cursor must be a nextCursor from an earlier page"))?;
        periods.truncate(position);
    }
    periods.reverse();

    let Page { items, next_cursor } = Page::of(periods, limit, |period| period.id);
    let page = PeriodPage {
        periods: items.into_iter().map(Period::from).collect(),
        next_cursor,
    };
    Ok(Success::new("Periods retrieved successfully", page))
}

/// Read a closed period
#[utoipa::path(
    get,
    path = "/api/v1/admin/periods/{id}",
    tag = "admin",
    operation_id = "getPeriod",
    params(("id" = String, Path, pattern = r"^\s*[0-9a-fA-F]{24}\s*$")),
    responses((status = 200, description = "The period", body = Success<PeriodData>)),
)]
pub async fn read(
    Extension(books): Extension<Bookkeeper>,
    BookReader(call): BookReader,
    Segment(id): Segment,
    params: Params<NoParams>,
) -> Result<Success<PeriodData>, ApiError> {
    query::accept(params)?;
    let period = books.period(&call, parse_id(&id)?).await?;

    let data = PeriodData {
        period: period.into(),
        dry_run: None,
    };
    Ok(Success::new("Period retrieved successfully", data))
}

/// Export a closed period's movements
///
/// The same bytes every time. Their SHA-256 is the period's `checksum`.
#[utoipa::path(
    get,
    path = "/api/v1/admin/periods/{id}/movements.csv",
    tag = "admin",
    operation_id = "exportPeriod",
    params(("id" = String, Path, pattern = r"^\s*[0-9a-fA-F]{24}\s*$")),
    responses(
        (status = 200, description = "With a header row", body = String, content_type = "text/csv"),
    ),
)]
pub async fn movements(
    Extension(books): Extension<Bookkeeper>,
    BookReader(call): BookReader,
    Segment(id): Segment,
    params: Params<NoParams>,
) -> Result<Response, ApiError> {
    query::accept(params)?;
    let period = books.period(&call, parse_id(&id)?).await?;
    let pages = books.period_rows(&call, &period).await?;

    let file_name = format!("movements-period-{}.csv", period.number);
    Ok(csv::movements(&file_name, pages))
}

fn parse_id(text: &str) -> Result<Id, Error> {
    text.parse()
        .map_err(|_| Error::invalid("Invalid period id format"))
}
