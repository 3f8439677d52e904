//! Finds the numbers on chain of escrows that were recorded without one, as the backend does.
//!
//! [`Search::run`] is the only way. It tries three sources in order, and the first that knows
//! anything decides: the funding that the escrow lists, the settlement that it lists, and the
//! contract's storage.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;

use super::{CONCURRENT_LOOKUPS, by_terms::pair_by_terms};
use crate::{
    domain::{Asset, ChainEvent, Delivery, Escrow, Id, TxHash},
    features::chain::{
        rules::{Link, on_chain_id_from_funding, on_chain_id_from_settlement, trusted_assets},
        service::error::WorkError,
        stellar::{Chain, ChainError, StoredRecord, background_deadline},
        store::ChainStore,
    },
    service::step_deadline,
};

const SEARCH_TIMEOUT: Duration = Duration::from_secs(60);
/// The node is asked about each rival while a caller waits. If there are more, the escrow is left
/// to the background search.
const MAX_RIVALS: usize = 50;
const DELIVERIES_PER_READ: usize = 1000;

pub struct Search<'a> {
    pub(super) store: &'a ChainStore,
    pub(super) chain: &'a Chain,
    pub(super) contract: &'a str,
}

/// How far to look.
#[derive(Clone, Copy)]
pub enum Reach<'a> {
    /// Only at the transactions that the escrows list. These events stand in for one that the node
    /// has forgotten.
    Listed(&'a [ChainEvent]),
    /// Also at the storage around this number, which a reported settlement has. A caller is
    /// waiting.
    Around(u64),
    WholeContract,
}

/// An escrow without a number.
#[derive(Clone)]
pub(super) struct Candidate {
    pub escrow: Escrow,
    /// The assets that it may be in, by the word of somebody who is trusted to name an issuer.
    pub assets: Vec<Asset>,
}

/// What an escrow's own transactions say.
enum Testimony {
    /// Its number, and the asset that moved.
    Paid(u64, Asset),
    /// The node has one of them, and it is not what the escrow claims.
    Refuted,
    Silent,
}

type Ties = Vec<(Escrow, Link)>;

pub struct SearchResult {
    /// The escrows whose number is certain, each with the link that stores it.
    pub ties: Ties,
    /// Each of these fits one record alone, but nobody names the issuer of its asset.
    pub lacking_issuer: Vec<Id>,
}

impl<'a> Search<'a> {
    pub fn new(store: &'a ChainStore, chain: &'a Chain, contract: &'a str) -> Self {
        Self {
            store,
            chain,
            contract,
        }
    }

    pub async fn run(
        &self,
        escrows: Vec<Escrow>,
        reach: Reach<'_>,
    ) -> Result<SearchResult, WorkError> {
        let mut candidates = self.candidates(escrows).await?;

        // A contract may have very many settled escrows. The node is asked only about those that
        // fit a record.
        let mut unasked = Vec::new();
        if let Reach::WholeContract = reach {
            unasked.extend(candidates.extract_if(.., |candidate| !candidate.escrow.is_held()));
        }

        let (ties, mut silent) = self.by_transactions(candidates, reach).await?;
        silent.append(&mut unasked);

        let pairs = self.by_storage(silent, &ties, reach).await?;
        let mut result = SearchResult {
            ties,
            lacking_issuer: Vec::new(),
        };
        for (candidate, number) in pairs {
            // Storage shows only a token's address, which may be an imitation's.
            if candidate.assets.is_empty() {
                result.lacking_issuer.push(candidate.escrow.id);
            } else {
                result
                    .ties
                    .push((candidate.escrow, self.link(number, None)));
            }
        }

        self.drop_contested(&mut result.ties).await?;
        Ok(result)
    }

    fn link(&self, number: u64, paid_asset: Option<Asset>) -> Link {
        Link {
            contract_id: self.contract.to_owned(),
            on_chain_id: number,
            paid_asset,
        }
    }

    /// Every escrow of the contract that has no number and lists no settlement.
    pub async fn awaiting_number(&self) -> Result<Vec<Escrow>, WorkError> {
        let is_only_contract = self.chain.config.only_contract() == Some(self.contract);
        let deadline = Instant::now() + SEARCH_TIMEOUT;
        let escrows = &self.store.chain_escrows;
        Ok(escrows
            .awaiting_number(self.contract, is_only_contract, deadline)
            .await?)
    }

    /// The number of an escrow whose settlement a caller reports. `settlement` are that
    /// transaction's events.
    pub async fn number_for_report(
        &self,
        escrow: &Escrow,
        settlement: &[ChainEvent],
    ) -> Result<Option<u64>, WorkError> {
        // The backend lets another escrow list the same funding, and may have recorded this
        // settlement on another.
        let funding = escrow.funding_hash();
        let mut escrows = self.unnumbered_listing(Vec::from_iter(&funding)).await?;
        escrows.retain(|other| other.id != escrow.id && other.amount == escrow.amount);
        escrows.push(escrow.clone());

        let hashes = settlement
            .iter()
            .take(1)
            .flat_map(ChainEvent::hashes)
            .collect();
        let is_recorded_elsewhere = !self.unnumbered_listing(hashes).await?.is_empty();
        let reach = match on_chain_id_from_settlement(escrow, self.contract, settlement) {
            Some(number) if !is_recorded_elsewhere => Reach::Around(number),
            _ => Reach::Listed(&[]),
        };

        let ties = self.run(escrows, reach).await?.ties;
        Ok(ties
            .into_iter()
            .find(|(tied, _)| tied.id == escrow.id)
            .map(|(_, link)| link.on_chain_id))
    }

    async fn unnumbered_listing(&self, hashes: Vec<&TxHash>) -> Result<Vec<Escrow>, WorkError> {
        let mut listing = self
            .store
            .chain_escrows
            .find_unnumbered(hashes, step_deadline())
            .await?;
        listing.retain(|escrow| self.chain.config.contract_of(escrow) == Some(self.contract));
        Ok(listing)
    }

    pub(super) async fn candidates(
        &self,
        escrows: Vec<Escrow>,
    ) -> Result<Vec<Candidate>, WorkError> {
        let mut candidates = Vec::new();

        for page in escrows.chunks(DELIVERIES_PER_READ) {
            let ids = page.iter().filter_map(|escrow| escrow.delivery).collect();
            let deliveries = self.store.escrows.deliveries(ids, step_deadline()).await?;

            for escrow in page {
                let delivery = escrow.delivery.and_then(|id| deliveries.get(&id));
                let agreed = delivery.and_then(Delivery::agreed_asset);
                let assets = trusted_assets(escrow, agreed, &self.chain.config.assets);
                candidates.push(Candidate {
                    escrow: escrow.clone(),
                    assets,
                });
            }
        }
        Ok(candidates)
    }

    /// Returns the ties that the escrows' own transactions make, and the escrows of which those say
    /// nothing.
    async fn by_transactions(
        &self,
        candidates: Vec<Candidate>,
        reach: Reach<'_>,
    ) -> Result<(Ties, Vec<Candidate>), WorkError> {
        let questions: Vec<_> = candidates
            .iter()
            .map(|candidate| self.testimony(candidate, reach))
            .collect();
        let answers: Vec<Testimony> = stream::iter(questions)
            .buffered(CONCURRENT_LOOKUPS)
            .try_collect()
            .await?;

        let mut ties = Ties::new();
        let mut silent = Vec::new();
        for (candidate, answer) in candidates.into_iter().zip(answers) {
            match answer {
                Testimony::Paid(number, asset) => {
                    ties.push((candidate.escrow, self.link(number, Some(asset))));
                }
                Testimony::Refuted => {}
                Testimony::Silent => silent.push(candidate),
            }
        }
        Ok((ties, silent))
    }

    async fn testimony(
        &self,
        candidate: &Candidate,
        reach: Reach<'_>,
    ) -> Result<Testimony, ChainError> {
        let escrow = &candidate.escrow;
        let settlement_hash = escrow
            .settling_transaction()
            .and_then(|entry| TxHash::parse(&entry.hash));

        let (number, events) =
            if let Some(events) = self.events_of(escrow.funding_hash(), escrow, reach).await? {
                (
                    on_chain_id_from_funding(escrow, self.contract, &events),
                    events,
                )
            } else if let Some(events) = self.events_of(settlement_hash, escrow, reach).await? {
                (
                    on_chain_id_from_settlement(escrow, self.contract, &events),
                    events,
                )
            } else {
                return Ok(Testimony::Silent);
            };

        let Some(number) = number else {
            return Ok(Testimony::Refuted);
        };

        let paid = events
            .iter()
            .filter(|event| event.contract_id == self.contract && event.on_chain_id == number)
            .filter_map(ChainEvent::asset)
            .find(|asset| self.may_have_paid(candidate, asset));
        Ok(match paid {
            Some(asset) => Testimony::Paid(number, asset.clone()),
            None => Testimony::Refuted,
        })
    }

    /// None if nothing is known of the transaction. One that failed has no events.
    async fn events_of(
        &self,
        hash: Option<TxHash>,
        escrow: &Escrow,
        reach: Reach<'_>,
    ) -> Result<Option<Vec<ChainEvent>>, ChainError> {
        let Some(hash) = hash.filter(TxHash::is_hex) else {
            return Ok(None);
        };

        let mut at_hand = Vec::new();
        if let Reach::Listed(events) = reach {
            let is_its_own =
                |event: &&ChainEvent| event.hashes().any(|own| own.key() == hash.key());
            at_hand.extend(events.iter().filter(is_its_own).cloned());
        }

        match self.chain.events_of(&hash, background_deadline()).await {
            Ok(events) => Ok(Some(events)),
            Err(ChainError::Failed) => Ok(Some(Vec::new())),
            Err(ChainError::NotFound) if at_hand.is_empty() => Ok(None),
            // The transaction may have served other escrows too, so the terms must agree.
            Err(ChainError::NotFound) => {
                at_hand.retain(|event| event.check_terms(escrow).is_ok());
                Ok(Some(at_hand))
            }
            Err(error) => Err(error),
        }
    }

    /// `paid` is a real Stellar asset, since a transfer of an imitation proves nothing.
    fn may_have_paid(&self, candidate: &Candidate, paid: &Asset) -> bool {
        if candidate.assets.is_empty() && self.chain.config.assets.is_empty() {
            // Nobody names an issuer, so the link stores the one that the escrow's own transaction shows.
            return candidate
                .escrow
                .named_asset()
                .is_none_or(|named| paid.is_meant_by(&named));
        }
        candidate
            .assets
            .iter()
            .any(|trusted| paid.is_meant_by(trusted))
    }

    /// An escrow is paired with a stored record only if each fits the other and nothing else.
    async fn by_storage(
        &self,
        mut silent: Vec<Candidate>,
        ties: &Ties,
        reach: Reach<'_>,
    ) -> Result<Vec<(Candidate, u64)>, WorkError> {
        if silent.is_empty() {
            return Ok(Vec::new());
        }

        let mut taken: BTreeSet<u64> = numbers_of(ties).collect();
        let reported = match reach {
            Reach::Listed(_) => return Ok(Vec::new()),
            Reach::WholeContract => None,
            Reach::Around(number) => {
                let rivals = self.rivals_of(&silent).await?;
                if rivals.len() > MAX_RIVALS {
                    return Ok(Vec::new());
                }
                let (tied_rivals, silent_rivals) = self
                    .by_transactions(self.candidates(rivals).await?, reach)
                    .await?;
                taken.extend(numbers_of(&tied_rivals));
                silent.extend(silent_rivals);
                Some(number)
            }
        };

        let is_any_held = silent.iter().any(|candidate| candidate.escrow.is_held());
        let mut records = self.free_records(reported, is_any_held).await?;
        records.retain(|number, _| !taken.contains(number));

        let mut found = Vec::new();
        for (candidate, number) in pair_by_terms(silent, &records) {
            let was_asked = candidate.escrow.is_held() || reported.is_some();
            if was_asked || matches!(self.testimony(&candidate, reach).await?, Testimony::Silent) {
                found.push((candidate, number));
            }
        }
        Ok(found)
    }

    /// The other escrows without a number that a record of these could fit as well.
    async fn rivals_of(&self, candidates: &[Candidate]) -> Result<Vec<Escrow>, WorkError> {
        let ids: BTreeSet<Id> = candidates
            .iter()
            .map(|candidate| candidate.escrow.id)
            .collect();
        let is_alike = |rival: &Escrow| {
            candidates
                .iter()
                .any(|own| own.escrow.amount == rival.amount && !payers_differ(&own.escrow, rival))
        };

        let mut rivals = self.awaiting_number().await?;
        rivals.retain(|rival| !ids.contains(&rival.id) && is_alike(rival));
        Ok(rivals)
    }

    /// Drops each tie whose number another escrow has, or would get too. The backend lets two
    /// escrows name one funding, and lets one name another's.
    async fn drop_contested(&self, ties: &mut Ties) -> Result<(), WorkError> {
        let numbers = numbers_of(ties).collect();

        let mut claimants: BTreeMap<u64, BTreeSet<Id>> = BTreeMap::new();
        for escrow in self.numbered(numbers).await? {
            if let Some(number) = escrow.on_chain_id {
                claimants.entry(number).or_default().insert(escrow.id);
            }
        }
        for (escrow, link) in ties.iter() {
            claimants
                .entry(link.on_chain_id)
                .or_default()
                .insert(escrow.id);
        }

        claimants.retain(|_, ids| ids.len() == 1);
        ties.retain(|(_, link)| claimants.contains_key(&link.on_chain_id));
        Ok(())
    }
}

fn numbers_of(ties: &Ties) -> impl Iterator<Item = u64> {
    ties.iter().map(|(_, link)| link.on_chain_id)
}

/// Whether both escrows name a payer, and not the same one.
fn payers_differ(one: &Escrow, other: &Escrow) -> bool {
    match (StoredRecord::payer_of(one), StoredRecord::payer_of(other)) {
        (Some(payer), Some(other_payer)) => payer != other_payer,
        _ => false,
    }
}
