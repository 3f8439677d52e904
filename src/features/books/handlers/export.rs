//! `/api/v1/admin/escrows.csv`.

use axum::{Extension, response::Response};

use super::csv;
use crate::{
    controller::{
        ApiError, BookReader,
        list::ListParams,
        query::{self, Params},
    },
    features::books::service::Bookkeeper,
};

/// Export escrows
///
/// The whole list as one CSV file. If it fails halfway, the last row says so and the connection is cut.
#[utoipa::path(
    get,
    path = "/api/v1/admin/escrows.csv",
    tag = "admin",
    operation_id = "exportEscrows",
    params(ListParams),
    responses(
        (status = 200, description = "With a header row", body = String, content_type = "text/csv"),
    ),
)]
pub async fn export(
    Extension(books): Extension<Bookkeeper>,
    BookReader(call): BookReader,
    params: Params<ListParams>,
) -> Result<Response, ApiError> {
    let filter = query::accept(params)?.into_filter()?;
    let pages = books.export(&call, filter).await?;

    Ok(csv::escrows(pages))
}
