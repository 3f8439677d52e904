//! `/api/v1/admin`.

use std::sync::Arc;

use axum::extract::State;
use serde::{Deserialize, Serialize};
use strum::VariantNames;
use utoipa::{IntoParams, ToSchema};

use super::{
    case_reader::CaseReader,
    error::ApiError,
    extract::{Admin, App, Authenticated, Segment},
    query::{self, NoParams, Params, accept, given},
    reply::Success,
    view::{AuditEntry, HeldLock, HeldLocks},
};
use crate::{
    domain::{self, AuditFilter, EscrowRef, Id, Outcome},
    service::{AuditQuery, Error, Page},
};

/// A blank parameter counts as absent.
#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AuditParams {
    /// An ObjectId or a contract id. The attempts under the escrow's other names are included.
    #[param(pattern = r"^\s*([0-9a-fA-F]{24}|C[!-~]{0,255})?\s*$")]
    escrow_id: Option<String>,
    /// In place of `escrowId`: the trail of this delivery's escrow, with any refused funding.
    #[param(pattern = r"^\s*([0-9a-fA-F]{24})?\s*$")]
    delivery_id: Option<String>,
    #[param(value_type = Option<Outcome>, inline)]
    outcome: Option<String>,
    #[param(pattern = r"^\s*[!-~]{0,256}\s*$")]
    transaction_hash: Option<String>,
    /// The one that a refused or failed request named.
    contract_id: Option<String>,
    /// The caller.
    user_id: Option<String>,
    request_id: Option<String>,
    /// A date or an RFC 3339 time; inclusive.
    from: Option<String>,
    /// A date or an RFC 3339 time; exclusive.
    to: Option<String>,
    #[param(value_type = Option<u16>, minimum = 1, maximum = 500, default = 50)]
    limit: Option<String>,
    /// The previous page's `nextCursor`.
    #[param(pattern = r"^\s*([0-9a-fA-F]{24})?\s*$")]
    cursor: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct UnlockParams {
    /// Unlock only if this is still the holder.
    holder: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct LockData {
    lock: HeldLock,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AuditPage {
    /// Newest first.
    entries: Vec<AuditEntry>,
    /// Null on the last page. With `userId`, `requestId` or `contractId`, a page that has one may be short.
    #[schema(required)]
    next_cursor: Option<Id>,
}

impl From<Page<domain::AuditEntry, Id>> for AuditPage {
    fn from(page: Page<domain::AuditEntry, Id>) -> Self {
        Self {
            entries: page.items.into_iter().map(AuditEntry::from).collect(),
            next_cursor: page.next_cursor,
        }
    }
}

/// List audit entries
///
/// Every attempt to change an escrow by a known caller, and every forced unlock.
#[utoipa::path(
    get,
    path = "/api/v1/admin/audit",
    tag = "admin",
    operation_id = "listAudit",
    params(AuditParams),
    responses((status = 200, description = "One page", body = Success<AuditPage>)),
)]
pub async fn audit(
    State(app): State<App>,
    CaseReader(call, _): CaseReader,
    params: Params<AuditParams>,
) -> Result<Success<AuditPage>, ApiError> {
    let query = audit_query(params)?;

    let page = app.admin.audit(&call, query).await?;

    let data = AuditPage::from(page);
    Ok(Success::new("Audit entries retrieved successfully", data))
}

/// List lock history
///
/// The audit entries, from all instances, that waited for a lock, failed to get one or removed one.
#[utoipa::path(
    get,
    path = "/api/v1/admin/locks/history",
    tag = "admin",
    operation_id = "listLockHistory",
    params(AuditParams),
    responses((status = 200, description = "One page", body = Success<AuditPage>)),
)]
pub async fn lock_history(
    State(app): State<App>,
    CaseReader(call, reader): CaseReader,
    params: Params<AuditParams>,
) -> Result<Success<AuditPage>, ApiError> {
    reader.may_read_locks().map_err(Error::from)?;
    let mut query = audit_query(params)?;
    query.filter.lock_events_only = true;

    let page = app.admin.audit(&call, query).await?;

    let data = AuditPage::from(page);
    Ok(Success::new("Lock history retrieved successfully", data))
}

/// List held locks
///
/// Up to 1,000, other programs' included. It needs only Redis.
#[utoipa::path(get, path = "/api/v1/admin/locks", tag = "admin", operation_id = "listLocks",
    responses((status = 200, description = "The locks, by key", body = Success<HeldLocks>)),
)]
pub async fn locks(
    State(app): State<App>,
    caller: Authenticated,
    params: Params<NoParams>,
) -> Result<Success<HeldLocks>, ApiError> {
    let call = caller.begin(&app)?;
    let reader = app.access.admit_despite_outage(&call).await?;
    reader.may_read_locks().map_err(Error::from)?;
    accept(params)?;

    let locks = app.admin.active_locks(&call).await?;

    Ok(Success::new("Locks retrieved successfully", locks.into()))
}

/// Remove a lock by force
///
/// Audited. It cannot make this service release twice, since the database checks every write.
#[utoipa::path(
    delete,
    path = "/api/v1/admin/locks/{escrowId}",
    tag = "admin",
    operation_id = "forceUnlock",
    params(
        ("escrowId" = String, Path, description = "As the list of locks gives it",
            example = "507f1f77bcf86cd799439011"),
        UnlockParams
    ),
    responses((status = 200, description = "The lock that was removed", body = Success<LockData>)),
)]
pub async fn force_unlock(
    State(app): State<App>,
    Admin(call, admin): Admin,
    Segment(name): Segment,
    params: Params<UnlockParams>,
) -> Result<Success<LockData>, ApiError> {
    let holder = accept(params)?.holder.filter(|holder| !holder.is_empty());

    let lock = Arc::clone(&app.admin)
        .force_unlock(call, admin, name, holder)
        .await?;

    let data = LockData { lock: lock.into() };
    Ok(Success::new("Lock removed successfully", data))
}

fn audit_query(params: Params<AuditParams>) -> Result<AuditQuery, Error> {
    let params = accept(params)?;

    let invalid_outcome = format!("outcome must be one of: {}", Outcome::VARIANTS.join(", "));
    let filter = AuditFilter {
        escrow: None,
        outcome: given(params.outcome, &invalid_outcome, |text| text.parse().ok())?,
        hash: query::transaction_hash(params.transaction_hash)?,
        contract_id: query::text(params.contract_id),
        user_id: query::text(params.user_id),
        request_id: query::text(params.request_id),
        period: query::period(params.from, params.to)?,
        lock_events_only: false,
        before: query::cursor(params.cursor)?,
        limit: query::page_size(params.limit)?,
    };

    let escrow = given(
        params.escrow_id,
        "Invalid escrowId format",
        EscrowRef::parse,
    )?;
    let delivery = given(params.delivery_id, "Invalid deliveryId format", |text| {
        text.parse().ok()
    })?;
    if escrow.is_some() && delivery.is_some() {
        return Err(Error::invalid("Give escrowId or deliveryId, not both"));
    }

    Ok(AuditQuery {
        escrow: escrow.or(delivery.map(EscrowRef::Delivery)),
        filter,
    })
}
