//! An escrow, whichever layout it is stored in.

use std::sync::LazyLock;

use regex_lite::Regex;
use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use super::{
    correction::Correction, delivery::People, prepared::PreparedCall, settlement::Settlement,
    state::State,
};
use crate::domain::value::{Amount, Asset, Id, Timestamp, TxHash};

/// A contract's address, also after `retire` has marked it.
pub const CONTRACT_PATTERN: &str = "^C[A-Z2-7]{55}($|-retired-)";

#[derive(Clone, Debug, PartialEq)]
pub struct Escrow {
    pub id: Id,
    pub delivery: Option<Id>,
    pub contract_id: Option<String>,
    /// What the backend had stored as `contractId`, if proof has replaced that.
    pub former_contract_id: Option<String>,
    /// The escrow's number inside its contract.
    pub on_chain_id: Option<u64>,
    pub amount: Amount,
    pub asset: Option<String>,
    pub asset_issuer: Option<String>,
    pub funded_by: Option<String>,
    pub payee_address: Option<String>,
    /// The calls that a wallet was given to fund it with. The latest is last.
    pub prepared_calls: Vec<PreparedCall>,
    /// Whom the delivery named when the funding was recorded here.
    pub funded_for: People,
    /// Whom it named when the settlement was recorded here.
    pub settled_for: People,
    /// See [`Escrow::true_state`].
    pub state: State,
    pub locked_at: Option<Timestamp>,
    pub expires_at: Option<Timestamp>,
    /// When the backend's expiry job flagged it. This service only reads it.
    pub expired_at: Option<Timestamp>,
    pub released_at: Option<Timestamp>,
    pub refunded_at: Option<Timestamp>,
    pub resolved_at: Option<Timestamp>,
    pub resolved_by: Option<String>,
    pub resolution_notes: Option<String>,
    /// The status that staff gave the delivery in their resolution.
    pub resolved_delivery_status: Option<String>,
    pub settlement: Option<Settlement>,
    pub transactions: Vec<Transaction>,
    /// Oldest first.
    pub corrections: Vec<Correction>,
    pub created_at: Option<Timestamp>,
    pub updated_at: Option<Timestamp>,
    /// Whether a time of its funding or settlement is stored in a form that cannot be read.
    pub has_unreadable_time: bool,
}

impl Escrow {
    /// A delivery's escrow before it is funded.
    pub fn pending(id: Id, delivery: Id, amount: Amount, now: Timestamp) -> Self {
        Self {
            id,
            delivery: Some(delivery),
            contract_id: None,
            former_contract_id: None,
            on_chain_id: None,
            amount,
            asset: None,
            asset_issuer: None,
            funded_by: None,
            payee_address: None,
            prepared_calls: Vec::new(),
            funded_for: People::default(),
            settled_for: People::default(),
            state: State::Pending,
            locked_at: None,
            expires_at: None,
            expired_at: None,
            released_at: None,
            refunded_at: None,
            resolved_at: None,
            resolved_by: None,
            resolution_notes: None,
            resolved_delivery_status: None,
            settlement: None,
            transactions: Vec::new(),
            corrections: Vec::new(),
            created_at: Some(now),
            updated_at: None,
            has_unreadable_time: false,
        }
    }

    /// Its asset, as far as the record says. The issuer may be missing.
    pub fn named_asset(&self) -> Option<Asset> {
        let code = self.asset.as_ref()?;
        Some(Asset::canonical(code, self.asset_issuer.as_deref()))
    }

    /// Its contract, and its number there.
    pub fn name_on_chain(&self) -> Option<(&str, u64)> {
        self.contract_id.as_deref().zip(self.on_chain_id)
    }

    /// Whether it names no real contract. That is common, because the backend wants another
    /// `contractId` for each escrow, and takes any text.
    pub fn names_no_contract(&self) -> bool {
        let contract_id = self.contract_id.as_deref();
        self.on_chain_id.is_none() && !contract_id.is_some_and(is_contract_address)
    }

    /// The backend may have listed several fundings, and the last one counts.
    pub fn funding_hash(&self) -> Option<TxHash> {
        TxHash::parse(&self.latest(TransactionKind::Fund)?.hash)
    }

    /// Whether this is its `contractId`, or was until proof replaced it.
    pub fn has_contract_id(&self, contract: &str) -> bool {
        self.contract_id.as_deref() == Some(contract)
            || self.former_contract_id.as_deref() == Some(contract)
    }

    /// Sets its contract and its number there. The first `contractId` to be replaced is kept.
    pub fn tie_to(&mut self, contract: &str, number: u64) {
        let replaced = self.contract_id.replace(contract.to_owned());
        if self.former_contract_id.is_none() && replaced.as_deref() != Some(contract) {
            self.former_contract_id = replaced;
        }
        self.on_chain_id = Some(number);
    }

    /// Takes the issuer of what was paid, if it names none. Anyone can issue an asset with a given
    /// code, and such a payment must not be added up with the real thing.
    pub fn adopt_issuer(&mut self, paid: &Asset) {
        if self.named_asset().is_some_and(|named| !named.is_exact()) {
            self.asset_issuer.clone_from(&paid.issuer);
        }
    }

    pub fn lists(&self, kind: TransactionKind, hash: &TxHash) -> bool {
        self.transactions
            .iter()
            .any(|entry| entry.is(kind) && hash.same_as(&entry.hash))
    }

    fn lists_any(&self, kind: TransactionKind) -> bool {
        self.transactions.iter().any(|entry| entry.is(kind))
    }

    pub fn latest(&self, kind: TransactionKind) -> Option<&Transaction> {
        self.transactions.iter().rfind(|entry| entry.is(kind))
    }

    /// The transaction that its state rests on, should it list several.
    pub fn settling_transaction(&self) -> Option<&Transaction> {
        if self.state == State::Released
            && let Some(release) = self.latest(TransactionKind::Release)
        {
            return Some(release);
        }
        self.transactions
            .iter()
            .rfind(|entry| entry.is_settlement())
    }

    pub fn correction_count(&self) -> i32 {
        self.corrections.len().try_into().unwrap_or(i32::MAX)
    }

    pub fn lists_settlement(&self) -> bool {
        self.lists_any(TransactionKind::Release) || self.lists_any(TransactionKind::Refund)
    }

    pub fn is_settled_by(&self, hash: &TxHash) -> bool {
        self.lists(TransactionKind::Release, hash) || self.lists(TransactionKind::Refund, hash)
    }

    /// The state that the whole record shows, where `state` is only what its state field says.
    /// Every escrow is read through this, so commands, lists and totals agree.
    ///
    /// The backend's writes are unconditional and may overwrite a settled state, so a listed
    /// settlement outranks the field. And when its admin cancels an expired escrow, it writes
    /// `resolved` although no money has moved.
    pub fn true_state(&self) -> State {
        let lists_release = self.lists_any(TransactionKind::Release);
        let lists_refund = self.lists_any(TransactionKind::Refund);
        let shares = self.settlement.as_ref();

        // A settled state stands if the rest of the record bears it out.
        let is_borne_out = match self.state {
            State::Released => lists_release,
            State::Refunded => lists_refund && shares.is_none(),
            State::Resolved => shares.is_some() || self.expired_at.is_none(),
            _ => false,
        };
        if is_borne_out {
            return self.state.clone();
        }

        if lists_release {
            return State::Released;
        }
        if lists_refund {
            // A split is listed as a refund too.
            let is_split = shares.is_some_and(|shares| shares.state() == State::Resolved);
            return if is_split {
                State::Resolved
            } else {
                State::Refunded
            };
        }

        match self.state {
            // An admin cancelled it after it had expired.
            State::Resolved => State::Expired,
            _ => self.state.clone(),
        }
    }

    /// Whether money has ever gone in. The backend's expiry job also ends pending escrows, and its
    /// admin can then lock or settle one, so the state alone does not tell.
    pub fn is_funded(&self) -> bool {
        if self.state == State::Pending {
            return false;
        }
        if !self.transactions.is_empty() {
            return true;
        }
        if self.locked_at.is_some() {
            return !self.was_locked_only_by_an_admin();
        }

        // With no `lockedAt` at all, one that has expired was still pending then.
        let has_expired = self.expired_at.is_some() || self.state == State::Expired;
        self.has_unreadable_time || !has_expired
    }

    /// Whether its `lockedAt` comes from the backend's admin, and not from a funding.
    ///
    /// The admin sets `lockedAt` and `resolvedAt` at once to lock an escrow again, and each later
    /// step moves `resolvedAt` on. An imported funding can have such times too, but it has a payer
    /// or no expiry.
    fn was_locked_only_by_an_admin(&self) -> bool {
        let may_be_imported = self.funded_by.is_some() || self.expires_at.is_none();
        let has_admins_times = self.locked_at == self.resolved_at
            || (self.locked_at < self.resolved_at && !may_be_imported);

        has_admins_times && self.settlement.is_none() && !self.was_corrected_to_funded()
    }

    /// Whether the last correction up to `resolvedAt` left it funded, and has not been undone.
    fn was_corrected_to_funded(&self) -> bool {
        let mut corrections = self.corrections.iter();
        let Some(last) = corrections.rfind(|correction| Some(correction.at) <= self.resolved_at)
        else {
            return false;
        };

        // An undo takes `lockedAt` back to before the correction that funded the escrow.
        let is_undone = last.stood.is_empty() && self.locked_at < Some(last.at);
        !last.left.is_empty() && !is_undone
    }

    /// Money counts as held until the record says where it went, which `resolved` alone does not.
    pub fn is_held(&self) -> bool {
        let is_unexplained =
            self.state == State::Resolved && self.settlement.is_none() && !self.lists_settlement();
        self.is_funded() && (self.state.is_held() || is_unexplained)
    }

    /// What went back to the payer, if the escrow is settled and says.
    pub fn payer_share(&self) -> Option<Amount> {
        match (&self.settlement, &self.state) {
            (Some(settlement), state) if state.is_settled() => {
                Some(settlement.payer_amount.clone())
            }
            (_, State::Released) => Some(Amount::default()),
            (_, State::Refunded) => Some(self.amount.clone()),
            _ => None,
        }
    }

    /// Whether staff resolved this settlement. The backend's admin also signs earlier steps, such
    /// as an extension.
    pub fn is_resolved_by_staff(&self) -> bool {
        self.resolved_by.is_some() && self.resolved_at >= self.settled_at()
    }

    /// Whether its settlement was proved on chain, which alone tells the fee.
    pub fn is_proved(&self) -> bool {
        self.settlement
            .as_ref()
            .is_some_and(|shares| shares.fee_amount.is_some())
    }

    pub fn is_settled(&self) -> bool {
        self.state.is_settled()
    }
}

pub fn is_contract_address(text: &str) -> bool {
    static PATTERN: LazyLock<Result<Regex, regex_lite::Error>> =
        LazyLock::new(|| Regex::new(CONTRACT_PATTERN));

    PATTERN.as_ref().is_ok_and(|pattern| pattern.is_match(text))
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Transaction {
    pub hash: String,
    /// A [`TransactionKind`], or whatever else is stored.
    #[serde(rename = "type")]
    pub kind: String,
    pub ledger: Option<u64>,
    pub recorded_at: Option<Timestamp>,
}

impl Transaction {
    pub fn is(&self, kind: TransactionKind) -> bool {
        self.kind == kind.name()
    }

    pub fn is_settlement(&self) -> bool {
        self.is(TransactionKind::Release) || self.is(TransactionKind::Refund)
    }
}

/// The only kinds that the backend's schema accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum TransactionKind {
    Fund,
    Release,
    Refund,
}

impl TransactionKind {
    pub const ALL: [Self; 3] = [Self::Fund, Self::Release, Self::Refund];

    pub fn name(self) -> &'static str {
        self.into()
    }
}
