//! `POST /api/v1/escrow/prepare`.

use std::sync::Arc;

use axum::{
    Extension,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde::Deserialize;
use utoipa::ToSchema;

use crate::{
    controller::{
        ApiError, Success,
        body::{Field, required, schema},
        escrow::{Change, EscrowData, reply},
        query::ChangeParams,
    },
    domain::{Action, EscrowRef, Request, chain_address},
    features::chain::{rules::PrepareRequest, service::ChainService},
    service::Error,
};

/// Spaces around values and unknown fields are ignored.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(example = json!({
    "deliveryId": "507f191e810c19729de860ea",
    "payer": "GAAZI4TCR3TY5OJHCTJC2A4QSY6CJWJH5IAJTGKIN2ER7LBNVKOCCWN7",
}))]
pub struct PrepareBody {
    #[schema(value_type = String, pattern = r"^\s*[0-9a-fA-F]{24}\s*$")]
    delivery_id: Field,
    /// The wallet that will sign and pay: a `G…` or `C…` address. An `M…` address means its account.
    #[schema(value_type = String)]
    payer: Field,
    /// The address that may release on chain. By default the wallet of the delivery's recipient, or else the payer.
    #[schema(value_type = Option<String>)]
    recipient: Field,
    /// By default the first of `STELLAR_CONTRACT_IDS`.
    #[schema(value_type = Option<String>)]
    contract_id: Field,
    #[schema(required = false, schema_with = schema::on_chain_id)]
    on_chain_id: Field,
    #[schema(required = false, schema_with = schema::amount)]
    amount: Field,
    /// A code, `CODE:ISSUER` or `native`. Staff give it, and `amount`, if the delivery has none.
    #[schema(value_type = Option<String>)]
    asset: Field,
    /// The account that issued the asset.
    #[schema(value_type = Option<String>)]
    asset_issuer: Field,
    #[schema(ignore, value_type = Option<bool>)]
    dry_run: Field,
}

impl PrepareBody {
    fn into_request(self, _is_dry_run: bool) -> Result<PrepareRequest, Error> {
        self.dry_run.refuse_dry_run()?;
        let issuer = self.asset_issuer.label("assetIssuer")?;
        let contract_id = self.contract_id.label("contractId")?;

        Ok(PrepareRequest {
            delivery: required("deliveryId", self.delivery_id.id("deliveryId")?)?,
            payer: required("payer", address(&self.payer, "payer")?)?,
            recipient: address(&self.recipient, "recipient")?,
            contract_id: contract_id.map(|id| id.to_uppercase()),
            on_chain_id: self.on_chain_id.on_chain_id()?,
            amount: self.amount.amount()?,
            asset: self.asset.asset(issuer.as_deref())?,
        })
    }
}

fn address(field: &Field, name: &str) -> Result<Option<String>, Error> {
    let invalid = format!("{name} must be a Stellar address that starts with G, C or M");
    field.text(&invalid, chain_address)
}

/// Prepare a payment
///
/// Stores the delivery's `pending` escrow, and returns the contract call that funds it. The service then records
/// the payment by itself. It needs full proof, and is allowed for the delivery's customer, `admin` and `service`.
#[utoipa::path(post, path = "/api/v1/escrow/prepare", tag = "escrow", request_body = PrepareBody, params(ChangeParams), responses(
    (status = 201, description = "Prepared", body = Success<EscrowData>),
    (status = 200, description = "Prepared again. The escrow keeps its number, unless another payment has taken that",
        body = Success<EscrowData>,
        headers(("Idempotent-Replayed" = String, description = "`true` if the terms are the same"))),
))]
pub async fn prepare(
    Extension(chain): Extension<Arc<ChainService>>,
    change: Change,
) -> Result<Response, ApiError> {
    let (change, asked) = change.read(PrepareBody::into_request).await?;
    let service = chain.service_for(asked.as_ref().ok());
    let request = asked.map(|asked| Request {
        target: EscrowRef::Delivery(asked.delivery),
        operation: asked.into_operation(),
        evidence: None,
    });
    if change.is_dry_run {
        return change.run(service, Action::Prepare, request).await;
    }

    let deadline = change.call.deadline;
    let applied = service
        .submit(change.call, Action::Prepare, request)
        .await
        .map_err(ApiError::logged)?;
    let call = chain.funding_call(&applied.escrow, deadline).await?;

    let is_first = !applied.is_replay && applied.escrow.prepared_calls.len() == 1;
    let status = if is_first {
        StatusCode::CREATED
    } else {
        StatusCode::OK
    };
    Ok((status, reply(Action::Prepare, applied, call, false)).into_response())
}
