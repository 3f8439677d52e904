//! A [`Snapshot`] as a correction stores it, in its `before` and `after`.
//!
//! The keys are stored data and part of the API. No other file of this feature knows them.

use super::snapshot::Snapshot;
use crate::domain::{
    Amount, Correction, FUNDING_HASH, FieldValue, FieldValues, SETTLEMENT_HASH, State, whole_number,
};

const STATE: &str = "lockStatus";
const AMOUNT: &str = "amount";
const ASSET: &str = "asset";
const ASSET_ISSUER: &str = "assetIssuer";
const CONTRACT_ID: &str = "contractId";
const ON_CHAIN_ID: &str = "onChainId";
const FUNDED_BY: &str = "fundedBy";
const PAYEE_ADDRESS: &str = "payeeAddress";
const FUNDING_LEDGER: &str = "fundingLedger";
const SETTLEMENT_LEDGER: &str = "settlementLedger";
const PAYER_AMOUNT: &str = "payerAmount";
const PAYEE_AMOUNT: &str = "payeeAmount";
const FEE_AMOUNT: &str = "feeAmount";
const LOCKED_AT: &str = "lockedAt";
const EXPIRES_AT: &str = "expiresAt";
const RELEASED_AT: &str = "releasedAt";
const REFUNDED_AT: &str = "refundedAt";
const RESOLVED_AT: &str = "resolvedAt";
const RESOLVED_BY: &str = "resolvedBy";
const RESOLUTION_NOTES: &str = "resolutionNotes";
const DELIVERY_STATUS: &str = "deliveryStatus";

/// `transactionHash2`, `transactionHash3` and so on.
fn earlier_settlement_key(index: usize) -> String {
    format!("{SETTLEMENT_HASH}{}", index + 2)
}

impl Snapshot {
    pub fn to_values(&self) -> FieldValues {
        let text = |text: &Option<String>| text.clone().map(FieldValue::Text);
        let amount = |amount: &Option<Amount>| amount.clone().map(FieldValue::Number);
        let whole = |number: Option<u64>| number.map(Amount::from).map(FieldValue::Number);

        let fields = [
            (STATE, text(&self.state.as_ref().map(State::to_string))),
            (AMOUNT, amount(&self.amount)),
            (ASSET, text(&self.asset)),
            (ASSET_ISSUER, text(&self.asset_issuer)),
            (CONTRACT_ID, text(&self.contract_id)),
            (ON_CHAIN_ID, whole(self.on_chain_id)),
            (FUNDED_BY, text(&self.funded_by)),
            (PAYEE_ADDRESS, text(&self.payee_address)),
            (FUNDING_HASH, text(&self.funding_hash)),
            (FUNDING_LEDGER, whole(self.funding_ledger)),
            (SETTLEMENT_HASH, text(&self.settlement_hash)),
            (SETTLEMENT_LEDGER, whole(self.settlement_ledger)),
            (PAYER_AMOUNT, amount(&self.payer_amount)),
            (PAYEE_AMOUNT, amount(&self.payee_amount)),
            (FEE_AMOUNT, amount(&self.fee_amount)),
            (LOCKED_AT, self.locked_at.map(FieldValue::Time)),
            (EXPIRES_AT, self.expires_at.map(FieldValue::Time)),
            (RELEASED_AT, self.released_at.map(FieldValue::Time)),
            (REFUNDED_AT, self.refunded_at.map(FieldValue::Time)),
            (RESOLVED_AT, self.resolved_at.map(FieldValue::Time)),
            (RESOLVED_BY, text(&self.resolved_by)),
            (RESOLUTION_NOTES, text(&self.resolution_notes)),
            (DELIVERY_STATUS, text(&self.delivery_status)),
        ];

        let mut values = FieldValues::new();
        for (key, value) in fields {
            if let Some(value) = value {
                values.insert(key.to_owned(), value);
            }
        }
        for (index, hash) in self.earlier_settlements.iter().enumerate() {
            values.insert(
                earlier_settlement_key(index),
                FieldValue::Text(hash.clone()),
            );
        }
        values
    }

    pub fn from_values(values: &FieldValues) -> Self {
        let text = |key: &str| match values.get(key)? {
            FieldValue::Text(text) => Some(text.clone()),
            FieldValue::Number(number) => Some(number.to_string()),
            FieldValue::Time(_) => None,
        };
        let time = |key: &str| match values.get(key)? {
            FieldValue::Time(time) => Some(*time),
            FieldValue::Text(_) | FieldValue::Number(_) => None,
        };
        let amount = |key: &str| Amount::parse(&text(key)?);
        let whole = |key: &str| whole_number(&text(key)?);

        let earlier_settlements = (0..)
            .map_while(|index| text(&earlier_settlement_key(index)))
            .collect();

        Self {
            state: text(STATE).map(State::from),
            amount: amount(AMOUNT),
            asset: text(ASSET),
            asset_issuer: text(ASSET_ISSUER),
            contract_id: text(CONTRACT_ID),
            on_chain_id: whole(ON_CHAIN_ID),
            funded_by: text(FUNDED_BY),
            payee_address: text(PAYEE_ADDRESS),
            funding_hash: text(FUNDING_HASH),
            funding_ledger: whole(FUNDING_LEDGER),
            settlement_hash: text(SETTLEMENT_HASH),
            settlement_ledger: whole(SETTLEMENT_LEDGER),
            earlier_settlements,
            payer_amount: amount(PAYER_AMOUNT),
            payee_amount: amount(PAYEE_AMOUNT),
            fee_amount: amount(FEE_AMOUNT),
            locked_at: time(LOCKED_AT),
            expires_at: time(EXPIRES_AT),
            released_at: time(RELEASED_AT),
            refunded_at: time(REFUNDED_AT),
            resolved_at: time(RESOLVED_AT),
            resolved_by: text(RESOLVED_BY),
            resolution_notes: text(RESOLUTION_NOTES),
            delivery_status: text(DELIVERY_STATUS),
        }
    }

    /// The stored form of its values that the other snapshot does not share.
    pub fn values_not_in(&self, other: &Self) -> FieldValues {
        let others = other.to_values();
        let mut values = self.to_values();
        values.retain(|key, value| others.get(key) != Some(value));
        values
    }

    /// Whether each value that the correction changed is still as the correction left it.
    pub fn is_as_left_by(&self, correction: &Correction) -> bool {
        // The backend changes these by itself, which is no reason to refuse an undo.
        let unguarded = [DELIVERY_STATUS, EXPIRES_AT];

        let values = self.to_values();
        let changed = correction.before.keys().chain(correction.after.keys());
        changed
            .filter(|key| !unguarded.contains(&key.as_str()))
            .all(|key| values.get(key) == correction.after.get(key))
    }

    /// The snapshot with each value that the correction changed put back.
    pub fn without(&self, correction: &Correction) -> Self {
        let mut values = self.to_values();
        values.retain(|key, _| !correction.after.contains_key(key));
        values.extend(correction.before.clone());
        Self::from_values(&values)
    }
}
