//! What the contracts and their tokens store now, for comparison with the books.

use std::{
    collections::BTreeSet,
    fmt::Display,
    sync::{Arc, atomic::Ordering},
};

use stellar_xdr::{LedgerEntryData, ScAddress, ScVal};
use tokio::time::Instant;

use super::{
    Chain,
    error::ChainError,
    record::{self, Record, Status},
    token::Network,
    xdr,
};
use crate::domain::{Amount, Asset, Escrow, State, is_same_wallet};

/// The node's limit for `getLedgerEntries`.
pub const MAX_KEYS: usize = 200;

/// An escrow's record on chain.
#[derive(Clone)]
pub struct StoredRecord {
    record: Record,
    network: Arc<Network>,
}

impl StoredRecord {
    pub fn amount(&self) -> Amount {
        Amount::from_chain_units(self.record.units)
    }

    pub fn is_settled(&self) -> bool {
        self.record.status.is_settled()
    }

    /// In the contract's own word.
    pub fn status(&self) -> &Status {
        &self.record.status
    }

    pub fn recipient(&self) -> Option<String> {
        self.record.recipient.as_ref().map(ScAddress::to_string)
    }

    /// Whether it has the pending escrow's amount and asset, and its payer if that names one.
    pub fn is_awaited_by(&self, escrow: &Escrow) -> bool {
        let payer = self.payer();
        let is_its_payer = escrow
            .funded_by
            .as_ref()
            .is_none_or(|named| is_same_wallet(named, &payer));
        is_its_payer && self.other_terms(escrow).is_none()
    }

    pub fn payer(&self) -> String {
        self.record.sender.to_string()
    }

    pub fn driver(&self) -> String {
        self.record.driver.to_string()
    }

    pub fn token(&self) -> String {
        self.record.token.to_string()
    }

    pub fn is_in(&self, asset: &Asset) -> bool {
        self.network.is_token_of(&self.token(), asset.clone())
    }

    /// How the books differ from it, if they do.
    pub fn difference(&self, escrow: &Escrow) -> Option<String> {
        if !escrow.is_funded() {
            return Some(self.other_state("never funded"));
        }
        if let Some(difference) = self.other_terms(escrow) {
            return Some(difference);
        }
        if !self.allows_state_of(escrow) {
            return Some(self.other_state(&escrow.state));
        }
        None
    }

    fn other_state(&self, in_books: impl Display) -> String {
        let status = &self.record.status;
        format!("the contract stores it as {status}, and the books as {in_books}")
    }

    /// How the escrow's amount or asset differs from the record's, if either does.
    pub fn other_terms(&self, escrow: &Escrow) -> Option<String> {
        let amount = self.amount();
        if amount != escrow.amount {
            return Some(format!(
                "the contract stores the amount {amount}, and the books {}",
                escrow.amount
            ));
        }

        // Without its issuer, an asset's token is unknown.
        let asset = escrow.named_asset()?;
        if !asset.is_exact() || self.is_in(&asset) {
            return None;
        }
        let token = self.token();
        Some(format!(
            "the contract stores the token {token}, which is not the books' asset {asset}"
        ))
    }

    /// The backend stores any text as `fundedBy`, and only a real address says who paid.
    pub fn payer_of(escrow: &Escrow) -> Option<ScAddress> {
        let funded_by = escrow.funded_by.as_ref()?;
        funded_by.trim().to_uppercase().parse().ok()
    }

    /// Whether it has the payer, the state and the terms that the escrow names.
    pub fn fits(&self, escrow: &Escrow) -> bool {
        Self::payer_of(escrow).is_none_or(|payer| payer == self.record.sender)
            && (escrow.is_held() || self.allows_state_of(escrow))
            && self.other_terms(escrow).is_none()
    }

    /// The escrow's own state if that agrees, and otherwise the nearest.
    pub fn state_for(&self, escrow: &Escrow) -> State {
        match self.record.status {
            Status::Unknown(_) => escrow.state.clone(),
            _ if self.allows_state_of(escrow) => escrow.state.clone(),
            Status::Locked | Status::Holdback => State::Locked,
            Status::Paused => State::Disputed,
            Status::Released => State::Released,
            Status::Refunded => State::Refunded,
            Status::Split => State::Resolved,
        }
    }

    /// Expiry and some disputes exist only in the backend, so those states agree with `Locked`.
    fn allows_state_of(&self, escrow: &Escrow) -> bool {
        let is_proved_split = escrow.resolved_at.is_some() && escrow.is_proved();
        match self.record.status {
            Status::Locked | Status::Holdback => escrow.state.is_held(),
            Status::Paused => escrow.state == State::Disputed,
            Status::Released => {
                escrow.is_settled() && escrow.payer_share().is_none_or(|share| share.is_zero())
            }
            Status::Refunded => {
                matches!(escrow.state, State::Refunded | State::Resolved) || is_proved_split
            }
            Status::Split => escrow.is_settled(),
            Status::Unknown(_) => false,
        }
    }
}

impl Chain {
    pub async fn stored(
        &self,
        contract: &str,
        number: u64,
        deadline: Instant,
    ) -> Result<Option<StoredRecord>, ChainError> {
        let (mut records, _) = self.records(&[(contract, number)], deadline).await?;
        Ok(records.pop().flatten())
    }

    /// Reads the records of at most [`MAX_KEYS`] contract ids and numbers. Returns them in the
    /// order of `names`, with the latest ledger that they reflect. A record that one shape of key
    /// does not find is asked for with the other. A node returns archived entries like any other.
    pub async fn records(
        &self,
        names: &[(&str, u64)],
        deadline: Instant,
    ) -> Result<(Vec<Option<StoredRecord>>, u32), ChainError> {
        let network = self.network(deadline).await?;
        let mut records = vec![None; names.len()];
        let mut ledger = 0;

        let first_shape = self.is_key_wrapped.load(Ordering::Relaxed);
        for is_wrapped in [first_shape, !first_shape] {
            let mut missing = Vec::new();
            for (&(contract, number), slot) in names.iter().zip(&mut records) {
                if slot.is_none() {
                    missing.push((record::key(contract, number, is_wrapped)?, slot));
                }
            }

            let keys = missing.iter().map(|(key, _)| key).collect();
            let (entries, read_at) = self.rpc.ledger_entries(keys, deadline).await?;

            for (key, slot) in missing {
                if let Some(value) = value_of(entries.get(&key))? {
                    *slot = Record::decode(&value).map(|record| StoredRecord {
                        record,
                        network: Arc::clone(&network),
                    });
                    self.is_key_wrapped.store(is_wrapped, Ordering::Relaxed);
                }
            }
            ledger = ledger.max(read_at);
        }
        Ok((records, ledger))
    }

    /// The id of the asset's own token, if its code can have one.
    pub async fn token_of(
        &self,
        asset: &Asset,
        deadline: Instant,
    ) -> Result<Option<String>, ChainError> {
        let network = self.network(deadline).await?;
        Ok(network.token_of(asset).map(|id| id.to_string()))
    }

    /// What the contract holds of the token if the node has that entry, and at which ledger.
    pub async fn balance(
        &self,
        contract: &str,
        token: &str,
        deadline: Instant,
    ) -> Result<(Option<Amount>, u32), ChainError> {
        let key = record::storage_key(token, "Balance", ScVal::Address(contract.parse()?))?;
        let keys = BTreeSet::from([&key]);
        let (entries, ledger) = self.rpc.ledger_entries(keys, deadline).await?;

        let units = value_of(entries.get(&key))?
            .and_then(|value| xdr::units(xdr::field(&value, "amount")?));
        Ok((units.map(Amount::from_chain_units), ledger))
    }
}

fn value_of(entry: Option<&String>) -> Result<Option<ScVal>, ChainError> {
    let Some(entry) = entry else {
        return Ok(None);
    };
    match xdr::decode(entry)? {
        LedgerEntryData::ContractData(data) => Ok(Some(data.val)),
        _ => Ok(None),
    }
}
