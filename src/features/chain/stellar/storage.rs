//! What the contracts and their tokens store now, to hold the books against.

use std::{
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
use crate::domain::{Amount, Asset, Escrow, State};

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
    pub fn status(&self) -> String {
        self.record.status.to_string()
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
        let stored_as = |ours: &dyn Display| {
            format!(
                "the contract stores it as {}, and the books as {ours}",
                self.record.status
            )
        };
        if !escrow.is_funded() {
            return Some(stored_as(&"never funded"));
        }
        self.other_terms(escrow)
            .or_else(|| (!self.allows_state_of(escrow)).then(|| stored_as(&escrow.state)))
    }

    pub fn other_terms(&self, escrow: &Escrow) -> Option<String> {
        let (amount, token) = (self.amount(), self.token());
        if amount != escrow.amount {
            return Some(format!(
                "the contract stores the amount {amount}, and the books {}",
                escrow.amount
            ));
        }
        // Without its issuer, an asset's token is unknown.
        let asset = escrow
            .named_asset()
            .filter(|asset| asset.is_exact() && !self.is_in(asset))?;
        Some(format!(
            "the contract stores the token {token}, which is not the books' asset {asset}"
        ))
    }

    /// The backend stores any text as `fundedBy`, and only a real address says who paid.
    pub fn payer_of(escrow: &Escrow) -> Option<ScAddress> {
        escrow
            .funded_by
            .as_ref()?
            .trim()
            .to_uppercase()
            .parse()
            .ok()
    }

    /// A test of whether a record could be this escrow's, by all that the escrow says. `allowed` are the
    /// operator's assets, if any are listed.
    pub fn fitting<'a>(escrow: &'a Escrow, allowed: &'a [Asset]) -> impl Fn(&Self) -> bool + 'a {
        let payer = Self::payer_of(escrow);
        let issuer_unsaid = escrow.named_asset().filter(|it| !it.is_exact());
        move |stored| {
            let could_be = |asset: &Asset| match allowed {
                [] => !stored.is_in(&Asset::read("native", None)),
                _ => allowed
                    .iter()
                    .any(|it| it.is_meant_by(asset) && stored.is_in(it)),
            };
            payer.as_ref().is_none_or(|it| *it == stored.record.sender)
                && (escrow.is_held() || stored.allows_state_of(escrow))
                && stored.other_terms(escrow).is_none()
                && issuer_unsaid.as_ref().is_none_or(could_be)
        }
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
        Ok(self
            .records(&[(contract, number)], deadline)
            .await?
            .0
            .pop()
            .flatten())
    }

    /// Reads the records of at most [`MAX_KEYS`] contract ids and numbers. Returns them in the order of
    /// `names`, with the latest ledger that they reflect. A record that one shape of key does not find is
    /// asked for with the other. A node returns archived entries like any other.
    pub async fn records(
        &self,
        names: &[(&str, u64)],
        deadline: Instant,
    ) -> Result<(Vec<Option<StoredRecord>>, u32), ChainError> {
        let network = self.network(deadline).await?;
        let (mut records, mut ledger) = (vec![None; names.len()], 0);
        let first_shape = self.is_key_wrapped.load(Ordering::Relaxed);
        for is_wrapped in [first_shape, !first_shape] {
            let missing = names
                .iter()
                .zip(&mut records)
                .filter(|(_, record)| record.is_none());
            let keyed = missing.map(|((contract, number), record)| {
                Ok((record::key(contract, *number, is_wrapped)?, record))
            });
            let keyed: Vec<(String, &mut Option<StoredRecord>)> =
                keyed.collect::<Result<_, ChainError>>()?;
            let (entries, read_at) = self
                .rpc
                .ledger_entries(keyed.iter().map(|(key, _)| key).collect(), deadline)
                .await?;
            for (key, found) in keyed {
                if let Some(value) = value_of(entries.get(&key))? {
                    *found = Record::decode(&value).map(|record| StoredRecord {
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
        Ok(self
            .network(deadline)
            .await?
            .token_of(asset)
            .map(|id| id.to_string()))
    }

    /// What the contract holds of the token if the node has that entry, and at which ledger.
    pub async fn balance(
        &self,
        contract: &str,
        token: &str,
        deadline: Instant,
    ) -> Result<(Option<Amount>, u32), ChainError> {
        let key = record::storage_key(token, "Balance", ScVal::Address(contract.parse()?))?;
        let (entries, ledger) = self
            .rpc
            .ledger_entries([&key].into_iter().collect(), deadline)
            .await?;
        let units = value_of(entries.get(&key))?
            .and_then(|value| xdr::units(xdr::field(&value, "amount")?));
        Ok((units.map(Amount::from_chain_units), ledger))
    }
}

fn value_of(entry: Option<&String>) -> Result<Option<ScVal>, ChainError> {
    Ok(match entry.map(|it| xdr::decode(it)).transpose()? {
        Some(LedgerEntryData::ContractData(entry)) => Some(entry.val),
        _ => None,
    })
}
