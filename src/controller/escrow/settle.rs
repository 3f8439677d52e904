//! Releasing and refunding an escrow, which take the same body.

use serde::Deserialize;
use utoipa::ToSchema;

use crate::{
    controller::body::{Field, schema},
    domain::{Amount, Operation, Refund, Release, Request},
    service::Error,
};

/// Spaces around values and unknown fields are ignored.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(example = json!({
    "escrowId": "CEXAMPLE", "transactionHash": "tx_example_settle", "ledger": 12345,
}))]
pub struct SettleBody {
    /// An ObjectId in either letter case, or a contract id.
    #[schema(
        value_type = String,
        pattern = r"^\s*([0-9a-fA-F]{24}|C[!-~]{0,255})\s*$",
        example = "507f1f77bcf86cd799439011",
    )]
    escrow_id: Field,
    /// Stored as sent. Spellings of one 64-digit hex hash (letter case, `0x`) are the same hash.
    /// Only a dry run may leave it out.
    #[schema(value_type = Option<String>, pattern = r"^\s*[!-~]{1,256}\s*$", example = "0xabc123")]
    transaction_hash: Field,
    #[schema(required = false, schema_with = schema::ledger)]
    ledger: Field,
    #[schema(required = false, schema_with = schema::whole_amount)]
    amount: Field,
    #[schema(ignore, value_type = Option<bool>)]
    dry_run: Field,
}

impl SettleBody {
    pub fn into_release(self, is_dry_run: bool) -> Result<Request, Error> {
        self.into_request(|amount| Operation::Release(Release { amount }), is_dry_run)
    }

    pub fn into_refund(self, is_dry_run: bool) -> Result<Request, Error> {
        self.into_request(|amount| Operation::Refund(Refund { amount }), is_dry_run)
    }

    fn into_request(
        self,
        operation: fn(Option<Amount>) -> Operation,
        is_dry_run: bool,
    ) -> Result<Request, Error> {
        self.dry_run.refuse_dry_run()?;

        let target = self.escrow_id.escrow()?;
        let amount = self.amount.number(
            "amount must be a number: the escrow's whole amount",
            Amount::parse,
        )?;
        let evidence = self.transaction_hash.evidence(&self.ledger, is_dry_run)?;

        Ok(Request {
            target,
            operation: operation(amount),
            evidence,
        })
    }
}
