//! A discrepancy.

use serde::Serialize;
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use crate::domain::{Amount, Id, RaisedDiscrepancy, Timestamp};

#[skip_serializing_none]
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Discrepancy {
    id: Id,
    /// `unrecorded_funding`, `settled_against_rules`, `contradicts_record`, `history_gap`,
    /// `unexplained_transfer`, `unreadable_event`, `network_changed`, `contract_shortfall` or `wrong_payee`.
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
    /// What an `unrecorded_funding` paid in, or what a `contract_shortfall` lacks.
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

impl From<RaisedDiscrepancy> for Discrepancy {
    fn from(
        RaisedDiscrepancy { id, at, subject, acknowledged, refused_reports, is_outstanding }: RaisedDiscrepancy,
    ) -> Self {
        let reports = refused_reports.iter().map(|it| {
            format!(
                ". {} reported it for the delivery {}, and was told: {}",
                it.user_id, it.delivery, it.refusal
            )
        });
        let (asset, issuer) = subject.asset.map(|it| (it.code, it.issuer)).unzip();
        Self {
            amount_text: subject.amount.as_ref().map(Amount::to_string),
            id,
            kind: subject.kind,
            detail: std::iter::once(subject.detail).chain(reports).collect(),
            delivery_id: refused_reports.first().map(|it| it.delivery),
            at,
            escrow_id: subject.escrow_id,
            contract_id: subject.contract_id,
            on_chain_id: subject.on_chain_id.and_then(|id| id.parse().ok()),
            transaction_hash: subject.transaction_hash,
            amount: subject.amount,
            asset,
            asset_issuer: issuer.flatten(),
            acknowledged: acknowledged.map(|it| Acknowledgement { by: it.by, note: it.note, at: it.at }),
            payer: subject.payer,
            is_outstanding: is_outstanding.then_some(true),
        }
    }
}
