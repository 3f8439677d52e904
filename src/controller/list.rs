//! `/api/v1/escrows`.

use std::collections::BTreeMap;

use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    deliveries::Delivery,
    error::ApiError,
    extract::{App, Authenticated},
    query::{self, Params, given},
    reply::Success,
    view::Escrow,
};
use crate::{
    domain::{self, EscrowFilter},
    service::Error,
};

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListParams {
    #[param(pattern = r"^\s*(pending|locked|released|refunded|disputed|expired|resolved)?\s*$")]
    status: Option<String>,
    #[param(pattern = r"^\s*[!-~]{0,256}\s*$")]
    transaction_hash: Option<String>,
    /// It also finds a `formerContractId`.
    contract_id: Option<String>,
    /// The delivery's, exactly.
    tracking_number: Option<String>,
    /// The address that paid.
    payer: Option<String>,
    /// Whether the money is still held although the parcel is delivered or has its proof.
    #[param(value_type = Option<bool>)]
    awaiting_release: Option<String>,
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
    pub fn into_filter(self) -> Result<EscrowFilter, Error> {
        let invalid_status = format!("status must be one of: {}", domain::State::NAMES);

        Ok(EscrowFilter {
            state: given(self.status, &invalid_status, domain::State::known)?,
            hash: query::transaction_hash(self.transaction_hash)?,
            contract_id: query::text(self.contract_id),
            tracking_number: query::text(self.tracking_number),
            payer: query::text(self.payer),
            is_awaiting_release: query::flag("awaitingRelease", self.awaiting_release)?,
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
    /// Their deliveries, by id. Present only for those who see every escrow.
    #[serde(skip_serializing_if = "Option::is_none")]
    deliveries: Option<BTreeMap<String, Delivery>>,
    /// How many more may belong on this page, but cannot be read.
    unreadable: usize,
    /// Null on the last page. A page that has one may be short.
    #[schema(required)]
    next_cursor: Option<String>,
}

/// List escrows
///
/// `admin`, `service`, `finance` and `support` see all of them. Anyone else sees those of which they are a customer or the driver.
#[utoipa::path(
    get,
    path = "/api/v1/escrows",
    tag = "escrow",
    operation_id = "listEscrows",
    params(ListParams),
    responses((status = 200, description = "One page", body = Success<EscrowPage>)),
)]
pub async fn list(
    State(app): State<App>,
    caller: Authenticated,
    params: Params<ListParams>,
) -> Result<Success<EscrowPage>, ApiError> {
    let call = caller.begin(&app)?;
    let caller = app.access.admit(&call).await?;

    let mut params = query::accept(params)?;
    let cursor = query::cursor(params.cursor.take())?;
    let limit = query::page_size(params.limit.take())?;
    let filter = params.into_filter()?;

    let mut page = app
        .reads
        .list(&call, &caller, filter, cursor, limit)
        .await?;
    app.reads
        .explain_corrections(&caller, &mut page.escrows, call.deadline)
        .await?;

    let deliveries = app
        .reads
        .deliveries_of(&caller, &page.escrows, call.deadline)
        .await?;

    let page = EscrowPage {
        deliveries: deliveries.map(by_id),
        escrows: page.escrows.into_iter().map(Escrow::from).collect(),
        unreadable: page.unreadable.len(),
        next_cursor: page.next.map(|cursor| cursor.to_string()),
    };
    Ok(Success::new("Escrows retrieved successfully", page))
}

fn by_id(deliveries: domain::Deliveries) -> BTreeMap<String, Delivery> {
    deliveries
        .into_iter()
        .map(|(id, delivery)| (id.to_string(), Delivery::new(id, delivery)))
        .collect()
}
