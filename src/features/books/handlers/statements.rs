//! The statement of a period, everyone's or the caller's own, and its movements as a file.

use std::sync::Arc;

use axum::{
    Extension,
    body::{Body, Bytes},
    extract::State,
    response::Response,
};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use utoipa::{IntoParams, ToSchema};

use super::{csv, exceptions::Exception, figures::AssetFigures};
use crate::{
    controller::{
        ApiError, App, Authenticated, BookReader, Success,
        query::{self, Params, given},
    },
    domain::{Party, Period, Timestamp},
    features::books::{
        rules::{self, FiguresByAsset, StatementFilter},
        service::{Bookkeeper, GroupCursor, GroupPage, Grouping, RowDigest, RowPage},
    },
    service::Error,
};

pub const PATH: &str = "/api/v1/admin/statement";
pub const OWN_PATH: &str = "/api/v1/statement";
const MAX_STEPS: u32 = 400;
const RETRIEVED: &str = "Statement retrieved successfully";
const FILE_NAME: &str = "movements.csv";
const CHANGED: &[u8] = b"CHANGED: these are not the rows that the overview added up\r\n";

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
    pub(super) fn into_filter(self) -> Result<StatementFilter, Error> {
        Ok(StatementFilter {
            period: query::period(self.from, self.to)?,
            asset: query::asset(self.asset)?,
            parties: query::parties(self.user_id, self.driver_id),
            only_exceptions: false,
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
    /// Also gives up to 10,000 drivers' `groups` and `overview`, from the same reading of the books. It goes only with `from`, `to` and `steps`.
    #[param(value_type = Option<bool>)]
    overview: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct FileParams {
    /// A date in UTC or an RFC 3339 time; inclusive.
    from: Option<String>,
    /// The same; exclusive.
    to: Option<String>,
    /// A code in any letter case, or `CODE:ISSUER`.
    asset: Option<String>,
    /// The delivery's `userId`, `sender` or `recipient`.
    user_id: Option<String>,
    driver_id: Option<String>,
    /// An overview's, of the same period. Later movements are left out, and if the others have changed, the last line begins with `CHANGED`.
    digest: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct OwnParams {
    /// A date in UTC or an RFC 3339 time; inclusive.
    from: Option<String>,
    /// The same; exclusive.
    to: Option<String>,
    /// A code in any letter case, or `CODE:ISSUER`.
    asset: Option<String>,
}

/// The times that divide the period into `steps` equal parts. Without `steps` there are none.
fn parse_steps(steps: Option<String>, period: Period) -> Result<Vec<Timestamp>, Error> {
    let invalid =
        format!("steps must be a whole number from 1 to {MAX_STEPS}, and needs from and to");

    let points = given(steps, &invalid, |text| match text.parse() {
        Ok(steps @ 1..=MAX_STEPS) => period.divide(steps),
        _ => None,
    })?;
    Ok(points.unwrap_or_default())
}

fn parse_grouping(
    group_by: Option<String>,
    limit: Option<String>,
    cursor: Option<String>,
) -> Result<Option<Grouping>, Error> {
    let by = given(group_by, "groupBy must be driver or customer", parse_party)?;

    let invalid_cursor = "cursor must be a nextCursor from an earlier page, with the same groupBy";
    let after = given(cursor, invalid_cursor, |text| match by {
        Some(_) => decode_cursor(text),
        None => None,
    })?;

    let limit = query::page_size(limit)?.into();
    Ok(by.map(|by| Grouping { by, after, limit }))
}

fn parse_party(text: &str) -> Option<Party> {
    match text.to_lowercase().as_str() {
        "driver" => Some(Party::Driver),
        "customer" => Some(Party::Customer),
        _ => None,
    }
}

/// A cursor is the draft's id, `>` and the last group's id, in URL-safe Base64.
fn encode_cursor(cursor: GroupCursor) -> String {
    let draft = cursor.draft.map(|id| id.to_string()).unwrap_or_default();
    BASE64_URL_SAFE_NO_PAD.encode(format!("{draft}>{}", cursor.last_id))
}

fn decode_cursor(encoded: &str) -> Option<GroupCursor> {
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(encoded).ok()?;
    let text = String::from_utf8(bytes).ok()?;
    let (draft, last_id) = text.split_once('>')?;

    Some(GroupCursor {
        draft: draft.parse().ok(),
        last_id: last_id.to_owned(),
    })
}

#[derive(Serialize, ToSchema)]
pub struct Group {
    /// The driver's or customer's. Null for the escrows that name none.
    #[schema(required)]
    id: Option<String>,
    assets: Vec<AssetFigures>,
}

impl From<(String, FiguresByAsset)> for Group {
    fn from((id, assets): (String, FiguresByAsset)) -> Self {
        Self {
            id: if id.is_empty() { None } else { Some(id) },
            assets: AssetFigures::all(&assets),
        }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    /// How many rows are late or reverse another.
    exception_count: usize,
    /// The first 200 of them, in order of time.
    exceptions: Vec<Exception>,
    /// Asks the file of movements for the rows that these figures add up.
    digest: String,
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
    /// How many escrows lack an amount, a date or their shares. What they do not say is left out.
    unreadable: u64,
    /// The first 100 of them.
    unreadable_ids: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    overview: Option<Overview>,
}

impl Statement {
    fn of(statement: rules::Statement, page: Option<GroupPage>) -> Self {
        let held = statement.held();
        let assets = statement
            .assets
            .iter()
            .map(|(asset, figures)| AssetFigures::of(asset, figures, held.get(asset)))
            .collect();

        let mut groups = None;
        let mut next_cursor = None;
        if let Some(page) = page {
            groups = Some(page.groups.into_iter().map(Group::from).collect());
            next_cursor = page.next.map(encode_cursor);
        }

        Self {
            assets,
            groups,
            next_cursor,
            unreadable: statement.unplaced.count,
            unreadable_ids: statement.unplaced.first_ids,
            overview: None,
        }
    }
}

/// Get a period's statement
///
/// Money belongs to the period in which it moved, unless that was closed. Open time may take up to a minute.
#[utoipa::path(
    get,
    path = PATH,
    tag = "admin",
    operation_id = "getStatement",
    params(StatementParams),
    responses((status = 200, description = "The statement", body = Success<Statement>)),
)]
pub async fn statement(
    Extension(books): Extension<Bookkeeper>,
    BookReader(call): BookReader,
    params: Params<StatementParams>,
) -> Result<Success<Statement>, ApiError> {
    let params = query::accept(params)?;
    let movements = MovementParams {
        from: params.from,
        to: params.to,
        asset: params.asset,
        user_id: params.user_id,
        driver_id: params.driver_id,
    };
    let filter = movements.into_filter()?;
    let points = parse_steps(params.steps, filter.period)?;
    let grouping = parse_grouping(params.group_by, params.limit, params.cursor)?;

    if query::flag("overview", params.overview)? == Some(true) {
        if grouping.is_some() || filter.asset.is_some() || !filter.parties.is_anyone() {
            return Err(Error::invalid("overview goes only with from, to and steps").into());
        }

        let read = books.overview(&call, filter.period, points).await?;
        let mut statement = Statement::of(read.statement, Some(read.drivers.into_page()));
        statement.overview = Some(Overview {
            exception_count: read.exception_count,
            exceptions: read.exceptions.into_iter().map(Exception::from).collect(),
            digest: read.digest.to_string(),
        });
        return Ok(Success::new(RETRIEVED, statement));
    }

    let statement = match grouping {
        Some(grouping) => {
            let (statement, page) = books
                .grouped_statement(&call, &filter, points, grouping)
                .await?;
            Statement::of(statement, Some(page))
        }
        None => {
            let statement = books.statement(&call, &filter, points).await?;
            Statement::of(statement, None)
        }
    };

    Ok(Success::new(RETRIEVED, statement))
}

/// Get your own statement
///
/// The money of which the caller was the driver or a customer. A driver's earnings are `released`, which is after fees and includes splits.
#[utoipa::path(
    get,
    path = OWN_PATH,
    tag = "escrow",
    operation_id = "getOwnStatement",
    params(OwnParams),
    responses((status = 200, description = "The statement", body = Success<Statement>)),
)]
pub async fn own_statement(
    State(app): State<App>,
    Extension(books): Extension<Bookkeeper>,
    caller: Authenticated,
    params: Params<OwnParams>,
) -> Result<Success<Statement>, ApiError> {
    let call = caller.begin(&app)?;
    let caller = app.access.admit(&call).await?;
    caller.may_read_own_statement().map_err(Error::from)?;

    let OwnParams { from, to, asset } = query::accept(params)?;
    let movements = MovementParams {
        from,
        to,
        asset,
        user_id: None,
        driver_id: None,
    };
    let mut filter = movements.into_filter()?;
    filter.parties.caller = Some(caller.user_id);

    let statement = books.own_statement(call, filter).await?;
    Ok(Success::new(RETRIEVED, Statement::of(statement, None)))
}

/// Export a period's movements
///
/// One row for each, in order of time. If it fails halfway, the last row says so and the connection is cut.
#[utoipa::path(
    get,
    path = "/api/v1/admin/movements.csv",
    tag = "admin",
    operation_id = "exportMovements",
    params(FileParams),
    responses(
        (status = 200, description = "With a header row", body = String, content_type = "text/csv"),
    ),
)]
pub async fn movements(
    Extension(books): Extension<Bookkeeper>,
    BookReader(call): BookReader,
    params: Params<FileParams>,
) -> Result<Response, ApiError> {
    let params = query::accept(params)?;
    let movements = MovementParams {
        from: params.from,
        to: params.to,
        asset: params.asset,
        user_id: params.user_id,
        driver_id: params.driver_id,
    };
    let filter = movements.into_filter()?;
    let invalid_digest = "digest must be that of an overview";
    let digest = given(params.digest, invalid_digest, RowDigest::parse)?;

    let pages = books.movements(&call, filter).await?;
    match digest {
        Some(digest) => Ok(file_of_overview(pages, digest)),
        None => Ok(csv::movements(FILE_NAME, pages)),
    }
}

/// The rows up to an overview's last. Whether they are still the same is known only at the end, so
/// a last line says if they are not.
fn file_of_overview(
    pages: impl Stream<Item = Result<RowPage, Error>> + Send + 'static,
    expected: RowDigest,
) -> Response {
    let sent = Arc::new(Mutex::new(RowDigest::default()));

    let so_far = Arc::clone(&sent);
    let pages = pages.and_then(move |mut page| {
        let so_far = Arc::clone(&so_far);
        async move {
            page.rows.retain(|row| expected.reaches(row));

            let mut digest = so_far.lock().await;
            for row in &page.rows {
                digest.add(row);
            }
            Ok(page)
        }
    });

    let last_line = stream::once(async move {
        let is_same = *sent.lock().await == expected;
        Ok(Bytes::from_static(if is_same { b"" } else { CHANGED }))
    });
    csv::movements(FILE_NAME, pages)
        .map(|body| Body::from_stream(body.into_data_stream().chain(last_line)))
}
