//! The old values that a correction keeps, and what they tell later.

use crate::domain::{
    Amount, Escrow, FUNDING_HASH, FieldValue, FieldValues, SETTLEMENT_HASH, Timestamp, Transaction,
    TransactionKind,
};

pub const FUNDING_LEDGER: &str = "fundingLedger";
pub const SETTLEMENT_LEDGER: &str = "settlementLedger";

impl Escrow {
    /// Every field that a correction may change or take away.
    pub fn field_values(&self, delivery_status: Option<&str>) -> FieldValues {
        let text = |text: Option<&str>| text.map(|it| FieldValue::Text(it.to_owned()));
        let (number, time) = (
            |it: Option<&Amount>| it.cloned().map(FieldValue::Number),
            |it: Option<Timestamp>| it.map(FieldValue::Time),
        );
        let ledger = |it: Option<&Transaction>| Some(FieldValue::Number(it?.ledger?.into()));
        let (shares, funding, standing) = (
            self.settlement.as_ref(),
            self.latest(TransactionKind::Fund),
            self.settling_transaction(),
        );
        let values = [
            ("lockStatus", text(Some(&self.state.to_string()))),
            ("amount", number(Some(&self.amount))),
            ("asset", text(self.asset.as_deref())),
            ("assetIssuer", text(self.asset_issuer.as_deref())),
            ("contractId", text(self.contract_id.as_deref())),
            (
                "onChainId",
                number(self.on_chain_id.map(Amount::from).as_ref()),
            ),
            ("fundedBy", text(self.funded_by.as_deref())),
            ("payeeAddress", text(self.payee_address.as_deref())),
            (FUNDING_HASH, text(funding.map(|it| it.hash.as_str()))),
            (FUNDING_LEDGER, ledger(funding)),
            (SETTLEMENT_HASH, text(standing.map(|it| it.hash.as_str()))),
            (SETTLEMENT_LEDGER, ledger(standing)),
            ("payerAmount", number(shares.map(|it| &it.payer_amount))),
            ("payeeAmount", number(shares.map(|it| &it.payee_amount))),
            (
                "feeAmount",
                number(shares.and_then(|it| it.fee_amount.as_ref())),
            ),
            ("lockedAt", time(self.locked_at)),
            ("expiresAt", time(self.expires_at)),
            ("releasedAt", time(self.released_at)),
            ("refundedAt", time(self.refunded_at)),
            ("resolvedAt", time(self.resolved_at)),
            ("resolvedBy", text(self.resolved_by.as_deref())),
            ("resolutionNotes", text(self.resolution_notes.as_deref())),
            ("deliveryStatus", text(delivery_status)),
        ];
        let mut values: FieldValues = values
            .into_iter()
            .filter_map(|(name, value)| Some((name.to_owned(), value?)))
            .collect();
        // The backend could settle an escrow twice.
        let others = self
            .transactions
            .iter()
            .filter(|it| it.is_settlement() && Some(*it) != standing);
        values.extend((2..).zip(others).map(|(n, it)| {
            (
                format!("{SETTLEMENT_HASH}{n}"),
                FieldValue::Text(it.hash.clone()),
            )
        }));
        values
    }
}
