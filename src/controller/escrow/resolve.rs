//! Resolving a dispute.

use serde::Deserialize;
use utoipa::ToSchema;

use crate::{
    controller::body::{Field, required, schema},
    domain::{Annotate, DeliveryStep, Operation, Request, Resolve},
    service::Error,
};

/// Spaces around values and unknown fields are ignored.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(example = json!({
    "escrowId": "CEXAMPLE", "transactionHash": "tx_example_split",
    "payerAmount": 60, "reason": "Damaged",
}))]
pub struct ResolveBody {
    /// An ObjectId in either letter case, or a contract id.
    #[schema(
        value_type = String,
        pattern = r"^\s*([0-9a-fA-F]{24}|C[!-~]{0,255})\s*$",
        example = "507f1f77bcf86cd799439011",
    )]
    escrow_id: Field,
    /// Only a dry run may leave it out.
    #[schema(value_type = Option<String>, pattern = r"^\s*[!-~]{1,256}\s*$", example = "0xabc123")]
    transaction_hash: Field,
    #[schema(required = false, schema_with = schema::ledger)]
    ledger: Field,
    #[schema(schema_with = schema::payer_amount)]
    payer_amount: Field,
    #[schema(value_type = Option<String>, max_length = 2000, example = "Damaged")]
    reason: Field,
    /// `completed` or `cancelled`. Without it, a split leaves the delivery as it is.
    #[schema(
        value_type = Option<String>,
        pattern = r"^\s*(completed|cancelled)?\s*$",
        example = "completed",
    )]
    delivery_status: Field,
    #[schema(ignore, value_type = Option<bool>)]
    dry_run: Field,
}

impl ResolveBody {
    pub fn into_request(self, is_dry_run: bool) -> Result<Request, Error> {
        self.dry_run.refuse_dry_run()?;

        let target = self.escrow_id.escrow()?;
        let evidence = self.transaction_hash.evidence(&self.ledger, is_dry_run)?;
        let payer_amount = self.payer_amount.payer_amount()?;
        let delivery_status = self.delivery_status.text(
            "deliveryStatus must be completed or cancelled",
            delivery_step,
        )?;
        let payer_amount = required("payerAmount", payer_amount)?;
        let reason = self.reason.prose("reason")?;

        let resolution = Resolve {
            payer_amount,
            notes: Annotate {
                reason,
                delivery_status,
            },
        };
        Ok(Request {
            target,
            operation: Operation::Resolve(resolution),
            evidence,
        })
    }
}

fn delivery_step(status: &str) -> Option<DeliveryStep> {
    match status.to_lowercase().as_str() {
        "completed" => Some(DeliveryStep::Complete),
        "cancelled" | "canceled" => Some(DeliveryStep::CancelRegardless),
        _ => None,
    }
}
