//! The rows of a period that need explaining: those that were booked late, and those that reverse
//! another.

use axum::Extension;
use serde::Serialize;
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use super::statements::MovementParams;
use crate::{
    controller::{
        ApiError, BookReader, Success,
        query::{self, Params},
    },
    domain::{Id, Timestamp},
    features::books::{rules::Row, service::Bookkeeper},
};

pub const PATH: &str = "/api/v1/admin/statement/exceptions";
const MAX_ROWS: usize = 200;

#[skip_serializing_none]
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Exception {
    /// As in the file of movements.
    id: String,
    at: Timestamp,
    moved_at: Timestamp,
    kind: &'static str,
    amount_text: String,
    asset: String,
    asset_issuer: Option<String>,
    escrow_id: Id,
    tracking_number: Option<String>,
    is_late: bool,
    is_reversal: bool,
}

impl From<Row> for Exception {
    fn from(row: Row) -> Self {
        Self {
            id: row.id(),
            is_late: row.is_late(),
            is_reversal: row.is_reversal(),
            at: row.at,
            moved_at: row.movement.at,
            kind: row.movement.kind.into(),
            amount_text: row.movement.amount.to_string(),
            asset: row.movement.asset.code,
            asset_issuer: row.movement.asset.issuer,
            escrow_id: row.escrow,
            tracking_number: row.tracking_number,
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Exceptions {
    count: usize,
    /// The first 200, in order of time.
    rows: Vec<Exception>,
}

/// List a period's late items and reversals
#[utoipa::path(
    get,
    path = PATH,
    tag = "admin",
    operation_id = "listExceptions",
    params(MovementParams),
    responses((status = 200, description = "The rows", body = Success<Exceptions>)),
)]
pub async fn list(
    Extension(books): Extension<Bookkeeper>,
    BookReader(call): BookReader,
    params: Params<MovementParams>,
) -> Result<Success<Exceptions>, ApiError> {
    let filter = query::accept(params)?.into_filter()?;
    let (count, rows) = books.exceptions(&call, filter, MAX_ROWS).await?;

    let exceptions = Exceptions {
        count,
        rows: rows.into_iter().map(Exception::from).collect(),
    };
    Ok(Success::new("Rows retrieved successfully", exceptions))
}
