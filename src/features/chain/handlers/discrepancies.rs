//! `/api/v1/admin/discrepancies`.

use std::sync::Arc;

use axum::{
    Extension,
    extract::{Request, State},
};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::{IntoParams, ToSchema};

use crate::{
    controller::{
        Admin, ApiError, App, Authenticated, CaseReader, Segment, Success,
        body::{self, Field, required},
        query::{self, NoParams, Params},
    },
    domain::{Amount, Id, Timestamp},
    features::chain::{
        rules::{self, DiscrepancyState, RaisedDiscrepancy},
        service::ChainService,
    },
    service::Error,
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListParams {
    /// `acknowledged` lists those that a person has closed.
    #[param(pattern = r"^\s*(open|acknowledged)?\s*$", default = "open")]
    state: Option<String>,
    #[param(value_type = Option<u16>, minimum = 1, maximum = 500, default = 50)]
    limit: Option<String>,
    /// The previous page's `nextCursor`.
    #[param(pattern = r"^\s*([0-9a-fA-F]{24})?\s*$")]
    cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct DiscrepancyPage {
    /// Newest first.
    entries: Vec<Discrepancy>,
    /// Null on the last page.
    #[schema(required)]
    next_cursor: Option<Id>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct DiscrepancyData {
    discrepancy: Discrepancy,
    /// Whether it was closed before this request, whose note is then not kept.
    was_closed: bool,
}

/// List discrepancies
///
/// Where the chain and the books differ. It is empty unless payments are proved on chain.
#[utoipa::path(
    get,
    path = "/api/v1/admin/discrepancies",
    tag = "admin",
    operation_id = "listDiscrepancies",
    params(ListParams),
    responses((status = 200, description = "One page", body = Success<DiscrepancyPage>)),
)]
pub async fn list(
    Extension(service): Extension<Arc<ChainService>>,
    CaseReader(call, _): CaseReader,
    params: Params<ListParams>,
) -> Result<Success<DiscrepancyPage>, ApiError> {
    let params = query::accept(params)?;
    let state = query::given(params.state, "state must be open or acknowledged", |text| {
        text.parse().ok()
    })?;
    let state = state.unwrap_or(DiscrepancyState::Open);
    let cursor = query::cursor(params.cursor)?;
    let limit = query::page_size(params.limit)?;

    let page = service.discrepancies(&call, state, cursor, limit).await?;

    let page = DiscrepancyPage {
        entries: page.items.into_iter().map(Into::into).collect(),
        next_cursor: page.next_cursor,
    };
    Ok(Success::new("Discrepancies retrieved successfully", page))
}

#[derive(Deserialize, ToSchema)]
pub struct AcknowledgeBody {
    #[schema(value_type = String, max_length = 2000, pattern = r"\S", example = "Refunded by hand")]
    note: Field,
}

/// Acknowledge a discrepancy
///
/// Keeps the note, and is audited. It closes any kind but `contract_shortfall`, and changes no escrow.
#[utoipa::path(
    post,
    path = "/api/v1/admin/discrepancies/{id}/acknowledge",
    tag = "admin",
    operation_id = "acknowledgeDiscrepancy",
    params((
        "id" = String,
        Path,
        pattern = r"^\s*[0-9a-fA-F]{24}\s*$",
        example = "507f1f77bcf86cd799439011"
    )),
    request_body = AcknowledgeBody,
    responses((status = 200, description = "It is acknowledged", body = Success<DiscrepancyData>)),
)]
pub async fn acknowledge(
    State(app): State<App>,
    Extension(service): Extension<Arc<ChainService>>,
    caller: Authenticated,
    Segment(id): Segment,
    params: Params<NoParams>,
    http: Request,
) -> Result<Success<DiscrepancyData>, ApiError> {
    let body = body::read::<AcknowledgeBody>(http, caller.deadline).await;
    let Admin(call, admin) = caller.into_admin(&app).await?;

    query::accept(params)?;
    let id = id
        .parse()
        .map_err(|_| Error::invalid("Invalid discrepancy id format"))?;
    let note = required("note", body?.note.prose("note")?)?;

    let closed = service.acknowledge(call, admin, id, note).await?;

    let message = if closed.was_open {
        "Discrepancy acknowledged successfully".to_owned()
    } else if let Some(rules::Acknowledgement { by, note, .. }) = &closed.discrepancy.acknowledged {
        format!("It was already closed by {by}, who noted: {note}")
    } else {
        "It had already closed by itself".to_owned()
    };
    let data = DiscrepancyData {
        discrepancy: closed.discrepancy.into(),
        was_closed: !closed.was_open,
    };
    Ok(Success::new(message, data))
}

#[skip_serializing_none]
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Discrepancy {
    id: Id,
    /// `unrecorded_funding`, `settled_against_rules`, `contradicts_record`, `history_gap`,
    /// `unexplained_transfer`, `unreadable_event`, `network_changed`, `contract_shortfall`, `contract_surplus` or `wrong_payee`.
    #[schema(example = "settled_against_rules")]
    kind: String,
    detail: String,
    at: Timestamp,
    escrow_id: Option<Id>,
    /// The delivery for which an `unrecorded_funding` was first reported, and refused.
    delivery_id: Option<Id>,
    contract_id: Option<String>,
    on_chain_id: Option<u64>,
    transaction_hash: Option<String>,
    /// What an `unrecorded_funding` paid in, what a `contract_shortfall` lacks, or what a `contract_surplus` has too much.
    amount: Option<Amount>,
    /// The same as text, of which JavaScript loses no digit.
    amount_text: Option<String>,
    asset: Option<String>,
    asset_issuer: Option<String>,
    payer: Option<String>,
    acknowledged: Option<Acknowledgement>,
    /// Present while its cause still holds, even if it was acknowledged.
    is_outstanding: Option<bool>,
}

#[derive(Serialize, ToSchema)]
pub struct Acknowledgement {
    by: String,
    note: String,
    at: Timestamp,
}

impl From<rules::Acknowledgement> for Acknowledgement {
    fn from(acknowledgement: rules::Acknowledgement) -> Self {
        let rules::Acknowledgement { by, note, at } = acknowledgement;
        Self { by, note, at }
    }
}

impl From<RaisedDiscrepancy> for Discrepancy {
    fn from(raised: RaisedDiscrepancy) -> Self {
        let is_outstanding = raised.is_outstanding();
        let subject = raised.subject;

        let mut detail = subject.detail;
        for report in &raised.refused_reports {
            detail += &format!(
                ". {} reported it for the delivery {}, and was told: {}",
                report.user_id, report.delivery, report.refusal
            );
        }

        let (asset, asset_issuer) = match subject.asset {
            Some(asset) => (Some(asset.code), asset.issuer),
            None => (None, None),
        };

        Self {
            amount_text: subject.amount.as_ref().map(Amount::to_string),
            id: raised.id,
            kind: subject.kind,
            detail,
            delivery_id: raised.refused_reports.first().map(|report| report.delivery),
            at: raised.at,
            escrow_id: subject.escrow_id,
            contract_id: subject.contract_id,
            on_chain_id: subject.on_chain_id.and_then(|id| id.parse().ok()),
            transaction_hash: subject.transaction_hash,
            amount: subject.amount,
            asset,
            asset_issuer,
            acknowledged: raised.acknowledged.map(Acknowledgement::from),
            payer: subject.payer,
            is_outstanding: is_outstanding.then_some(true),
        }
    }
}
