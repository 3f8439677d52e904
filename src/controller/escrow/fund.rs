//! Funding an escrow.

use serde::Deserialize;
use utoipa::ToSchema;

use crate::{
    controller::body::{Field, object, required, schema},
    domain::{EscrowRef, Fund, NewDelivery, Operation, Request},
    service::Error,
};

/// Spaces around values and unknown fields are ignored.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(example = json!({
    "deliveryId": "65a50a28c0ffee00000000d0", "createDelivery": {}, "contractId": "CEXAMPLE",
    "amount": 100, "asset": "XLM", "transactionHash": "tx_example_fund",
}))]
pub struct FundBody {
    #[schema(
        value_type = String,
        pattern = r"^\s*[0-9a-fA-F]{24}\s*$",
        example = "507f191e810c19729de860ea",
    )]
    delivery_id: Field,
    #[schema(value_type = String, pattern = r"^\s*C[!-~]{0,255}\s*$", example = "CABC123")]
    contract_id: Field,
    /// Only a dry run may leave it out.
    #[schema(value_type = Option<String>, pattern = r"^\s*[!-~]{1,256}\s*$", example = "0xdef456")]
    transaction_hash: Field,
    #[schema(schema_with = schema::amount)]
    amount: Field,
    /// A code, `CODE:ISSUER` or `native`.
    #[schema(
        value_type = String,
        pattern = r"^\s*[0-9A-Za-z]{1,12}(:[0-9A-Za-z]+)?\s*$",
        example = "XLM",
    )]
    asset: Field,
    /// The account that issued the asset.
    #[schema(value_type = Option<String>, max_length = 256, pattern = r"^[^\x00-\x1f\x7f-\x9f]*$")]
    asset_issuer: Field,
    /// The payer's address.
    #[schema(value_type = Option<String>, max_length = 256, pattern = r"^[^\x00-\x1f\x7f-\x9f]*$")]
    funded_by: Field,
    #[schema(required = false, schema_with = schema::ledger)]
    ledger: Field,
    #[schema(required = false, schema_with = schema::on_chain_id)]
    on_chain_id: Field,
    #[schema(value_type = Option<NewDeliveryBody>)]
    create_delivery: Field,
    #[schema(ignore, value_type = Option<bool>)]
    dry_run: Field,
}

/// Creates the delivery if it does not exist.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct NewDeliveryBody {
    #[schema(value_type = Option<String>, max_length = 256, pattern = r"^[^\x00-\x1f\x7f-\x9f]*$")]
    user_id: Field,
    #[schema(value_type = Option<String>, max_length = 256, pattern = r"^[^\x00-\x1f\x7f-\x9f]*$")]
    driver_id: Field,
    #[schema(value_type = Option<String>, pattern = r"^\s*([0-9a-fA-F]{24})?\s*$")]
    recipient: Field,
}

impl FundBody {
    pub fn into_request(self, is_dry_run: bool) -> Result<Request, Error> {
        self.dry_run.refuse_dry_run()?;

        let delivery = required("deliveryId", self.delivery_id.id("deliveryId")?)?;
        let contract_id = required("contractId", self.contract_id.contract_id()?)?;
        let evidence = self.transaction_hash.evidence(&self.ledger, is_dry_run)?;
        let amount = required("amount", self.amount.amount()?)?;
        let issuer = self.asset_issuer.label("assetIssuer")?;
        let asset = required("asset", self.asset.asset(issuer.as_deref())?)?;

        let funding = Fund {
            delivery,
            contract_id,
            amount,
            asset: asset.code,
            asset_issuer: asset.issuer,
            funded_by: self.funded_by.label("fundedBy")?,
            on_chain_id: self.on_chain_id.on_chain_id()?,
            create_delivery: self.create_delivery.json().map(new_delivery).transpose()?,
        };

        Ok(Request {
            target: EscrowRef::Delivery(delivery),
            operation: Operation::Fund(Box::new(funding)),
            evidence,
        })
    }
}

fn new_delivery(json: &str) -> Result<NewDelivery, Error> {
    let body: NewDeliveryBody = object("createDelivery", json)?;
    Ok(NewDelivery {
        user_id: body.user_id.label("createDelivery.userId")?,
        driver_id: body.driver_id.label("createDelivery.driverId")?,
        recipient: body.recipient.id("createDelivery.recipient")?,
    })
}
