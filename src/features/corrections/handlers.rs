//! Correcting an escrow.

use axum::{Extension, response::Response};
use serde::Deserialize;
use utoipa::ToSchema;

use super::{rules::Correct, service::Corrections};
use crate::{
    controller::{
        ApiError, Success,
        body::{Field, required, schema},
        escrow::{Change, EscrowData},
        query::ChangeParams,
    },
    domain::{Action, Asset, Delivery, EscrowRef, Evidence, Request, State, Timestamp},
    service::Error,
};

/// A field that is left out stays as it is. An unknown one is refused, since a misspelt field would ask for something else.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(example = json!({
    "escrowId": "CEXAMPLE",
    "reason": "Released by mistake",
    "updatedAt": "2026-01-15T10:30:00.000Z",
    "lockStatus": "locked",
    "deliveryStatus": "in_progress",
}))]
pub struct CorrectBody {
    #[schema(value_type = String, pattern = r"^\s*([0-9a-fA-F]{24}|C[!-~]{0,255})\s*$")]
    escrow_id: Field,
    #[schema(value_type = String, max_length = 2000, pattern = r"\S")]
    reason: Field,
    /// The escrow's, as last read. It is required if the escrow has one.
    #[schema(value_type = Option<String>, format = DateTime)]
    updated_at: Field,
    /// Puts back what the last correction changed. Only `deliveryStatus` may be set with it.
    #[schema(value_type = Option<bool>)]
    undo: Field,
    /// `pending` undoes the funding, and `locked` then brings it back.
    #[schema(
        value_type = Option<String>,
        pattern = r"^\s*(pending|locked|released|refunded|disputed|expired|resolved)?\s*$"
    )]
    lock_status: Field,
    #[schema(required = false, schema_with = schema::amount)]
    amount: Field,
    /// A code, `CODE:ISSUER` or `native`.
    #[schema(
        value_type = Option<String>,
        pattern = r"^\s*([0-9A-Za-z]{1,12}(:[0-9A-Za-z]+)?)?\s*$"
    )]
    asset: Field,
    /// `none` takes the issuer away.
    #[schema(value_type = Option<String>, max_length = 256, pattern = r"^[^\x00-\x1f\x7f-\x9f]*$")]
    asset_issuer: Field,
    #[schema(value_type = Option<String>, pattern = r"^\s*(C[!-~]{0,255})?\s*$")]
    contract_id: Field,
    #[schema(required = false, schema_with = schema::on_chain_id)]
    on_chain_id: Field,
    /// The settlement's.
    #[schema(value_type = Option<String>, pattern = r"^\s*[!-~]{0,256}\s*$")]
    transaction_hash: Field,
    #[schema(required = false, schema_with = schema::payer_amount)]
    payer_amount: Field,
    /// A time in the future, for an escrow that holds money. One that has expired is locked again.
    #[schema(value_type = Option<String>, format = DateTime)]
    expires_at: Field,
    #[schema(
        value_type = Option<String>,
        pattern = r"^\s*(pending|funded|assigned|in_progress|completed|cancelled)?\s*$"
    )]
    delivery_status: Field,
}

impl CorrectBody {
    fn into_correction(self) -> Result<(EscrowRef, Correct), Error> {
        let target = self.escrow_id.escrow()?;
        let (asset, asset_issuer) = self.asset_and_issuer()?;

        let request = Correct {
            reason: required("reason", self.reason.prose("reason")?)?,
            read_at: self.read_at()?,
            state: self.state()?,
            amount: self.amount.amount()?,
            asset,
            asset_issuer,
            contract_id: self.contract_id.contract_id()?,
            on_chain_id: self.on_chain_id.on_chain_id()?,
            settlement_hash: self.transaction_hash.optional_hash()?,
            payer_amount: self.payer_amount.payer_amount()?,
            expires_at: self.expires_at()?,
            delivery_status: self.delivery_status()?,
            is_undo: self.undo()?.unwrap_or(false),
            ..Correct::default()
        };

        if request.is_undo && request.sets_escrow() {
            return Err(Error::invalid(
                "undo puts the old values back, so no field but deliveryStatus can be set with it",
            ));
        }
        Ok((target, request))
    }

    /// The asset and its issuer, as [`Correct`] takes them. Either field may name an issuer.
    fn asset_and_issuer(&self) -> Result<(Option<String>, Option<Option<String>>), Error> {
        let label = self.asset_issuer.label("assetIssuer")?;
        let named_issuer = label
            .as_deref()
            .filter(|label| !label.eq_ignore_ascii_case("none"));

        let (code, issuer) = match self.asset.asset(named_issuer)? {
            Some(asset) => (Some(asset.code), asset.issuer),
            None => (None, Asset::read("", named_issuer).issuer),
        };

        if label.is_none() && issuer.is_none() {
            return Ok((code, None));
        }
        Ok((code, Some(issuer)))
    }

    fn read_at(&self) -> Result<Option<Timestamp>, Error> {
        let invalid = "updatedAt must be an RFC 3339 time, as the escrow has it";
        self.updated_at.text(invalid, Timestamp::parse)
    }

    fn expires_at(&self) -> Result<Option<Timestamp>, Error> {
        let invalid = "expiresAt must be an RFC 3339 time";
        self.expires_at.text(invalid, Timestamp::parse)
    }

    fn state(&self) -> Result<Option<State>, Error> {
        let invalid = format!("lockStatus must be one of: {}", State::NAMES);
        self.lock_status.text(&invalid, State::known)
    }

    fn delivery_status(&self) -> Result<Option<&'static str>, Error> {
        let statuses = Delivery::STATUSES;
        let invalid = format!("deliveryStatus must be one of: {}", statuses.join(", "));

        self.delivery_status.text(&invalid, |text| {
            let name = text
                .to_lowercase()
                .replace("canceled", "cancelled")
                .replace([' ', '-'], "_");
            statuses.into_iter().find(|status| *status == name)
        })
    }

    fn undo(&self) -> Result<Option<bool>, Error> {
        let invalid = "undo must be true or false";
        self.undo
            .number(invalid, |text| text.to_lowercase().parse().ok())
    }
}

/// Correct an escrow
///
/// Puts a mistake right, and adds what changed to the escrow's `corrections`. Under full proof the result
/// must agree with the chain, and a request that sets no field adopts what the chain shows. Allowed for `admin`.
#[utoipa::path(
    post,
    path = "/api/v1/escrow/correct",
    tag = "escrow",
    request_body = CorrectBody,
    params(ChangeParams),
    responses((
        status = 200,
        description = "Corrected, now or by an earlier request like this one",
        body = Success<EscrowData>,
        headers((
            "Idempotent-Replayed" = String,
            description = "`true` on a repeat, which changed nothing"
        ))
    )),
)]
pub async fn correct(
    Extension(corrections): Extension<Corrections>,
    change: Change,
) -> Result<Response, ApiError> {
    let (change, body) = change
        .read(|body: CorrectBody, _| body.into_correction())
        .await?;

    let (target, correction) = match body {
        Ok(read) => read,
        // A request that could not be read is still reported and audited.
        Err(bad) => {
            let service = corrections.escrow_service;
            return change.run(service, Action::Correct, Err(bad)).await;
        }
    };

    let hash = correction.settlement_hash.clone();
    let request = Request {
        target,
        operation: correction.clone().into_operation(),
        evidence: hash.map(|hash| Evidence::claimed(hash, None)),
    };
    let service = corrections.service_for(correction);
    change.run(service, Action::Correct, Ok(request)).await
}
