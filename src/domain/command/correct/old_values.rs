//! The old values that a correction keeps, and what they tell later.

use crate::domain::{
    Amount, ChainEvent, Escrow, FieldValue, FieldValues, Timestamp, Transaction, TransactionKind, TxHash,
};

pub const FUNDING_HASH: &str = "fundingHash";
pub const FUNDING_LEDGER: &str = "fundingLedger";
pub const SETTLEMENT_HASH: &str = "transactionHash";
pub const SETTLEMENT_LEDGER: &str = "settlementLedger";

impl Escrow {
    /// Every field that a correction may change or take away.
    pub(in crate::domain) fn field_values(&self, delivery_status: Option<&str>) -> FieldValues {
        let text = |text: Option<&str>| text.map(|it| FieldValue::Text(it.to_owned()));
        let (number, time) = (
            |it: Option<&Amount>| it.cloned().map(FieldValue::Number),
            |it: Option<Timestamp>| it.map(FieldValue::Time),
        );
        let ledger = |it: Option<&Transaction>| Some(FieldValue::Number(it?.ledger?.into()));
        let (shares, funding, standing) =
            (self.settlement.as_ref(), self.latest(TransactionKind::Fund), self.settling_transaction());
        let values = [
            ("lockStatus", text(Some(&self.state.to_string()))),
            ("amount", number(Some(&self.amount))),
            ("asset", text(self.asset.as_deref())),
            ("assetIssuer", text(self.asset_issuer.as_deref())),
            ("contractId", text(self.contract_id.as_deref())),
            ("onChainId", number(self.on_chain_id.map(Amount::from).as_ref())),
            ("fundedBy", text(self.funded_by.as_deref())),
            ("payeeAddress", text(self.payee_address.as_deref())),
            (FUNDING_HASH, text(funding.map(|it| it.hash.as_str()))),
            (FUNDING_LEDGER, ledger(funding)),
            (SETTLEMENT_HASH, text(standing.map(|it| it.hash.as_str()))),
            (SETTLEMENT_LEDGER, ledger(standing)),
            ("payerAmount", number(shares.map(|it| &it.payer_amount))),
            ("payeeAmount", number(shares.map(|it| &it.payee_amount))),
            ("feeAmount", number(shares.and_then(|it| it.fee_amount.as_ref()))),
            ("lockedAt", time(self.locked_at)),
            ("expiresAt", time(self.expires_at)),
            ("releasedAt", time(self.released_at)),
            ("refundedAt", time(self.refunded_at)),
            ("resolvedAt", time(self.resolved_at)),
            ("resolvedBy", text(self.resolved_by.as_deref())),
            ("resolutionNotes", text(self.resolution_notes.as_deref())),
            ("deliveryStatus", text(delivery_status)),
        ];
        let mut values: FieldValues =
            values.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect();
        // The backend could settle an escrow twice.
        let others = self.transactions.iter().filter(|it| it.is_settlement() && Some(*it) != standing);
        values.extend(
            (2..)
                .zip(others)
                .map(|(n, it)| (format!("{SETTLEMENT_HASH}{n}"), FieldValue::Text(it.hash.clone()))),
        );
        values
    }

    pub fn has_undone(&self, hash: &TxHash) -> bool {
        self.undone_at(hash).is_some()
    }

    /// When a correction took this proved payment off the escrow. One transaction may serve several
    /// escrows, so the payment must have the number that the escrow had then, if it had one.
    pub fn payment_undone_at(&self, payment: &ChainEvent) -> Option<Timestamp> {
        let undone_at = payment.hashes().filter_map(|hash| self.undone_at(hash)).max()?;

        let mut since = self.corrections.iter().filter(|correction| correction.at >= undone_at);
        let number_then = match since.find_map(|correction| correction.before.get("onChainId")) {
            Some(FieldValue::Number(number)) => Some(number.clone()),
            _ => self.on_chain_id.map(Amount::from),
        };
        if number_then.is_some_and(|number| number != Amount::from(payment.on_chain_id)) {
            return None;
        }
        Some(undone_at)
    }

    /// When a correction took this transaction off the escrow, unless it has come back.
    pub fn undone_at(&self, hash: &TxHash) -> Option<Timestamp> {
        let is_it = |(name, value): (&String, &FieldValue)| {
            (name == FUNDING_HASH || name.starts_with(SETTLEMENT_HASH))
                && matches!(value, FieldValue::Text(text) if hash.same_as(text))
        };
        let correction = self.corrections.iter().rfind(|it| it.before.iter().any(is_it))?;
        (!self.transactions.iter().any(|entry| hash.same_as(&entry.hash))).then_some(correction.at)
    }
}
