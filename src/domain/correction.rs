//! What an admin may ask to have put right, and what the escrow keeps of it.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

use super::{Amount, Asset, ChainEvent, Escrow, Movement, State, Timestamp, TransactionKind, TxHash};

pub const MAX_CORRECTIONS: usize = 20;

const FUNDING_HASH: &str = "fundingHash";
const SETTLEMENT_HASH: &str = "transactionHash";

/// A field that is None stays as it is.
#[derive(Clone, Debug, Default)]
pub struct Amendment {
    pub reason: String,
    /// The escrow's `updatedAt`, as the admin last read it.
    pub read_at: Option<Timestamp>,
    pub state: Option<State>,
    pub amount: Option<Amount>,
    pub asset: Option<String>,
    pub asset_issuer: Option<String>,
    pub contract_id: Option<String>,
    pub on_chain_id: Option<u64>,
    pub settlement_hash: Option<TxHash>,
    pub payer_amount: Option<Amount>,
    pub delivery_status: Option<&'static str>,
    /// Under full proof, what the chain shows. It is no part of what was asked.
    pub on_chain: Option<OnChain>,
}

/// An escrow as its contract stores it.
#[derive(Clone, Debug)]
pub struct OnChain {
    pub state: State,
    pub amount: Amount,
    pub asset: Asset,
    /// How it was settled, if that transaction is known.
    pub payout: Option<ChainEvent>,
}

impl Amendment {
    fn fields(&self) -> [Option<String>; 9] {
        [
            self.state.as_ref().map(State::to_string),
            self.amount.as_ref().map(Amount::to_string),
            self.asset.clone(),
            self.asset_issuer.clone(),
            self.contract_id.clone(),
            self.on_chain_id.map(|id| id.to_string()),
            self.settlement_hash.as_ref().map(|hash| hash.key().to_owned()),
            self.payer_amount.as_ref().map(Amount::to_string),
            self.delivery_status.map(str::to_owned),
        ]
    }

    pub fn sets_nothing(&self) -> bool {
        self.fields().iter().all(Option::is_none)
    }

    /// The same for every repeat of a request.
    pub fn fingerprint(&self) -> String {
        let parts = self
            .fields()
            .into_iter()
            .chain([self.read_at.map(Timestamp::to_rfc3339), Some(self.reason.clone())]);
        let digest = Sha256::digest(parts.map(Option::unwrap_or_default).collect::<Vec<_>>().join("\n"));
        digest.iter().take(16).map(|byte| format!("{byte:02x}")).collect()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum FieldValue {
    Text(String),
    Number(Amount),
    Time(Timestamp),
}

/// By their names in the API. A field that had no value is absent.
pub type FieldValues = BTreeMap<String, FieldValue>;

#[derive(Clone, Debug, PartialEq)]
pub struct Correction {
    pub at: Timestamp,
    pub by: String,
    pub reason: String,
    pub before: FieldValues,
    pub after: FieldValues,
    pub fingerprint: String,
    /// The escrow's state just afterwards.
    pub left_as: State,
    /// The movements since the correction before it, as they stood, and its own adjustment.
    pub booked: Vec<Movement>,
}

impl Escrow {
    /// Every field that a correction may change or take away.
    pub(super) fn field_values(&self, delivery_status: Option<&str>) -> FieldValues {
        let text = |text: Option<&str>| text.map(|it| FieldValue::Text(it.to_owned()));
        let (number, time) = (
            |it: Option<&Amount>| it.cloned().map(FieldValue::Number),
            |it: Option<Timestamp>| it.map(FieldValue::Time),
        );
        let shares = self.settlement.as_ref();
        let values = [
            ("lockStatus", text(Some(&self.state.to_string()))),
            ("amount", number(Some(&self.amount))),
            ("asset", text(self.asset.as_deref())),
            ("assetIssuer", text(self.asset_issuer.as_deref())),
            ("contractId", text(self.contract_id.as_deref())),
            ("onChainId", number(self.on_chain_id.map(Amount::from).as_ref())),
            ("fundedBy", text(self.funded_by.as_deref())),
            ("payeeAddress", text(self.payee_address.as_deref())),
            (FUNDING_HASH, text(self.latest(TransactionKind::Fund).map(|it| it.hash.as_str()))),
            (SETTLEMENT_HASH, text(self.settling_transaction().map(|it| it.hash.as_str()))),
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
        let standing = self.settling_transaction();
        let others = self.transactions.iter().filter(|it| it.is_settlement() && Some(*it) != standing);
        values.extend(
            (2..)
                .zip(others)
                .map(|(n, it)| (format!("{SETTLEMENT_HASH}{n}"), FieldValue::Text(it.hash.clone()))),
        );
        values
    }

    /// Whether a correction took this transaction off the escrow, and it has not come back.
    pub fn has_undone(&self, hash: &TxHash) -> bool {
        let is_it = |(name, value): (&String, &FieldValue)| {
            (name == FUNDING_HASH || name.starts_with(SETTLEMENT_HASH))
                && matches!(value, FieldValue::Text(text) if hash.same_as(text))
        };
        self.corrections.iter().flat_map(|it| &it.before).any(is_it)
            && !self.transactions.iter().any(|entry| hash.same_as(&entry.hash))
    }
}
