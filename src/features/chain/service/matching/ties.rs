//! Finds the numbers on chain of escrows that were recorded without one, as the backend records them.
//!
//! A funding's transaction gives the number for as long as the node has it. After that, only the contract's
//! storage can. An escrow is tied to a stored record only if each fits the other and nothing else.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures_util::{FutureExt, StreamExt, future::try_join_all, stream};
use tokio::time::Instant;

use super::{CONCURRENT_LOOKUPS, unread::unread_fundings};
use crate::{
    domain::{ChainEvent, Effect, Escrow, Id, TxHash},
    features::chain::{
        rules::{on_chain_id_from_funding, on_chain_id_from_settlement},
        stellar::{Chain, ChainError, MAX_KEYS, StoredRecord, with_backoff},
        store::ChainStore,
    },
    runtime::RoundError,
    service::step_deadline,
};

/// Storage cannot be listed, but deliveries are numbered by a counter. So the numbers are tried in order,
/// until a whole stretch of this many has no record.
const STRETCH: u64 = 1000;
const MAX_STRETCHES: u64 = 2000;
const SEARCH_TIMEOUT: Duration = Duration::from_secs(60);
/// The node is asked about each while a caller waits. Among more, the escrow is left to the background search.
const MAX_RIVALS: usize = 50;
const KEPT_PER_PAGE: u16 = 1000;

#[derive(Default)]
pub struct Ties {
    pub tied: Vec<(Escrow, u64)>,
    /// These hold money, and cannot be settled until an admin gives them their number.
    pub untied: Vec<Id>,
}

impl Ties {
    /// For every escrow of the contract that has no number and lists no settlement.
    pub async fn of_contract(
        store: &ChainStore,
        chain: &Chain,
        contract: &str,
    ) -> Result<Self, RoundError> {
        let search = Search {
            store,
            chain,
            contract,
        };
        search
            .tie(
                search
                    .awaiting_number(Instant::now() + SEARCH_TIMEOUT)
                    .await?,
                None,
            )
            .await
    }

    /// The number that a reported settlement gives this escrow. A caller is waiting, so only the stretch
    /// around that number is searched for another record that fits.
    pub async fn by_settlement(
        store: &ChainStore,
        chain: &Chain,
        contract: &str,
        escrow: &Escrow,
        events: &[ChainEvent],
    ) -> Result<Option<u64>, RoundError> {
        let Some(number) = on_chain_id_from_settlement(escrow, contract, events) else {
            return Ok(None);
        };
        // The backend may have recorded this settlement on another escrow, which the follower will then tie to it.
        let hashes = events.iter().take(1).flat_map(ChainEvent::hashes).collect();
        let listing = store
            .chain_escrows
            .find_unnumbered(hashes, step_deadline())
            .await?;
        if listing
            .iter()
            .any(|it| chain.config.contract_of(it) == Some(contract))
        {
            return Ok(None);
        }
        let search = Search {
            store,
            chain,
            contract,
        };
        let mut rivals = search.awaiting_number(step_deadline()).await?;
        let other_payer = |it: &Escrow| {
            StoredRecord::payer_of(it)
                .zip(StoredRecord::payer_of(escrow))
                .is_some_and(|(one, other)| one != other)
        };
        rivals.retain(|it| it.amount == escrow.amount && !other_payer(it));
        if rivals.len() > MAX_RIVALS {
            return Ok(None);
        }
        let Self { tied, .. } = search.tie(rivals, Some(number)).await?;
        Ok(tied
            .into_iter()
            .find(|(it, _)| it.id == escrow.id)
            .map(|(_, number)| number))
    }
}

/// What the escrow's funding transaction says its number is. `NotFound` means that the node cannot say.
pub async fn number_by_funding(
    chain: &Chain,
    escrow: &Escrow,
    deadline: Instant,
) -> Result<Option<u64>, ChainError> {
    match chain
        .events_of(
            &escrow
                .funding_hash()
                .filter(TxHash::is_hex)
                .ok_or(ChainError::NotFound)?,
            deadline,
        )
        .await
    {
        Err(ChainError::Failed) => Ok(None),
        events => {
            let events = events?;
            Ok(chain
                .config
                .contract_of(escrow)
                .and_then(|it| on_chain_id_from_funding(escrow, it, &events)))
        }
    }
}

struct Search<'a> {
    store: &'a ChainStore,
    chain: &'a Chain,
    contract: &'a str,
}

impl Search<'_> {
    async fn awaiting_number(&self, deadline: Instant) -> Result<Vec<Escrow>, RoundError> {
        let is_only = self.chain.config.only_contract() == Some(self.contract);
        Ok(self
            .store
            .chain_escrows
            .awaiting_number(self.contract, is_only, deadline)
            .await?)
    }
    async fn tie(&self, escrows: Vec<Escrow>, reported: Option<u64>) -> Result<Ties, RoundError> {
        let held = Vec::from_iter(escrows.iter().filter(|it| it.is_held()).map(|it| it.id));
        let (mut tied, forgotten) = self.by_funding(escrows).await?;
        if !forgotten.is_empty() {
            let mut records = self
                .free_records(reported, forgotten.iter().any(Escrow::is_held))
                .await?;
            tied.iter()
                .for_each(|(_, number)| _ = records.remove(number));
            tied.extend(self.by_terms(forgotten, &records));
        }
        // The backend lets two escrows name one funding, and lets one name another's.
        let mut claims: BTreeMap<u64, usize> = BTreeMap::new();
        for number in self
            .claimed(tied.iter().map(|(_, number)| *number).collect())
            .await?
        {
            claims.insert(number, 1);
        }
        tied.iter()
            .for_each(|(_, number)| *claims.entry(*number).or_default() += 1);
        tied.retain(|(_, number)| claims.get(number) == Some(&1));
        let tied_ids = BTreeSet::from_iter(tied.iter().map(|(escrow, _)| escrow.id));
        Ok(Ties {
            untied: held
                .into_iter()
                .filter(|id| !tied_ids.contains(id))
                .collect(),
            tied,
        })
    }

    /// Returns the escrows that their funding ties, and those whose funding the node does not have.
    async fn by_funding(
        &self,
        escrows: Vec<Escrow>,
    ) -> Result<(Vec<(Escrow, u64)>, Vec<Escrow>), RoundError> {
        // There may be very many settled ones, and the follower ties those that the node still knows.
        let (held, mut forgotten): (Vec<_>, Vec<_>) =
            escrows.into_iter().partition(Escrow::is_held);
        let ask = |escrow: Escrow| async move {
            (
                with_backoff(|deadline| number_by_funding(self.chain, &escrow, deadline)).await,
                escrow,
            )
        };
        let (mut tied, mut answers) = (
            Vec::new(),
            stream::iter(held)
                .map(ask)
                .buffered(CONCURRENT_LOOKUPS)
                .boxed(),
        );
        while let Some((answer, escrow)) = answers.next().await {
            match answer {
                Ok(number) => tied.extend(number.map(|number| (escrow, number))),
                Err(ChainError::NotFound) => forgotten.push(escrow),
                Err(error) => return Err(error.cause().into()),
            }
        }
        Ok((tied, forgotten))
    }

    /// The records that no escrow has, whose funding the node has forgotten, and whose money is still held
    /// or has only just left.
    async fn free_records(
        &self,
        reported: Option<u64>,
        is_any_held: bool,
    ) -> Result<BTreeMap<u64, StoredRecord>, RoundError> {
        let mut records = BTreeMap::new();
        if let Some(number) = reported {
            let around = number.saturating_sub(STRETCH / 2)..=number.saturating_add(STRETCH / 2);
            records = self.unclaimed(around).await?.0;
            records.retain(|other, it| !it.is_settled() || *other == number);
        }
        let stretches = if reported.is_none() && is_any_held {
            MAX_STRETCHES
        } else {
            0
        };
        for stretch in 0..stretches {
            let (found, is_empty) = self
                .unclaimed(stretch * STRETCH..(stretch + 1) * STRETCH)
                .await?;
            records.extend(found.into_iter().filter(|(_, it)| !it.is_settled()));
            if is_empty {
                break;
            }
        }
        // In this order, so that an event which the follower reads meanwhile shows in at least one.
        let mut newly_funded = BTreeSet::new();
        if is_any_held {
            newly_funded.extend(unread_fundings(self.store, self.chain, self.contract).await?);
        }
        let (fundings, others): (Vec<_>, Vec<_>) = self
            .kept_events()
            .await?
            .into_iter()
            .partition(|it| matches!(it.effect, Effect::Funded(_)));
        newly_funded.extend(fundings.iter().map(|it| it.on_chain_id));
        let changed = BTreeSet::from_iter(others.iter().map(|it| it.on_chain_id));
        records.extend(self.unclaimed(&changed - &newly_funded).await?.0);
        records.retain(|number, _| !newly_funded.contains(number));
        Ok(records)
    }

    /// The records with these numbers that no escrow has, and whether the contract has none of them at all.
    async fn unclaimed(
        &self,
        numbers: impl IntoIterator<Item = u64>,
    ) -> Result<(BTreeMap<u64, StoredRecord>, bool), RoundError> {
        let names = Vec::from_iter(numbers.into_iter().map(|number| (self.contract, number)));
        let reads = Vec::from_iter(names.chunks(MAX_KEYS).map(|names| {
            with_backoff(move |deadline| self.chain.records(names, deadline)).boxed()
        }));
        let replies = try_join_all(reads).await.map_err(|error| error.cause())?;
        let found = names
            .iter()
            .zip(replies.into_iter().flat_map(|(records, _)| records));
        let mut records =
            BTreeMap::from_iter(found.filter_map(|((_, number), record)| Some((*number, record?))));
        let is_empty = records.is_empty();
        self.claimed(records.keys().copied().collect())
            .await?
            .iter()
            .for_each(|it| _ = records.remove(it));
        Ok((records, is_empty))
    }

    async fn claimed(&self, numbers: Vec<u64>) -> Result<Vec<u64>, RoundError> {
        let mut claimed = Vec::new();
        for numbers in numbers.chunks(STRETCH as usize) {
            let found = self.store.chain_escrows.find_on_chain(
                self.contract.to_owned(),
                numbers.to_vec(),
                step_deadline(),
            );
            claimed.extend(
                found
                    .await?
                    .into_iter()
                    .filter_map(|it| it.escrow.ok()?.on_chain_id),
            );
        }
        Ok(claimed)
    }

    async fn kept_events(&self) -> Result<Vec<ChainEvent>, RoundError> {
        let (mut kept, mut after) = (Vec::new(), None);
        loop {
            let page = self
                .store
                .discrepancies
                .waiting(after, KEPT_PER_PAGE, step_deadline())
                .await?;
            let Some(last) = page.last() else {
                return Ok(kept);
            };
            after = Some(last.order);
            kept.extend(
                page.iter()
                    .flat_map(|it| it.waiting_events().0)
                    .filter(|it| it.contract_id == self.contract),
            );
        }
    }

    fn by_terms(
        &self,
        escrows: Vec<Escrow>,
        records: &BTreeMap<u64, StoredRecord>,
    ) -> Vec<(Escrow, u64)> {
        let mut by_amount: BTreeMap<String, Vec<(u64, &StoredRecord)>> = BTreeMap::new();
        for (number, record) in records {
            by_amount
                .entry(record.amount().to_string())
                .or_default()
                .push((*number, record));
        }
        // Escrows that say the same fit the same records, so each kind is compared once.
        let mut alike: BTreeMap<_, Vec<Escrow>> = BTreeMap::new();
        for it in escrows {
            let terms = (
                it.amount.to_string(),
                it.named_asset(),
                it.funded_by.clone(),
                it.state.to_string(),
            );
            alike.entry(terms).or_default().push(it);
        }
        let (mut suitors, mut sure) = (BTreeMap::<u64, usize>::new(), Vec::new());
        for ((amount, ..), escrows) in alike {
            let Some(first) = escrows.first() else {
                continue;
            };
            let fits = StoredRecord::fitting(first, &self.chain.config.assets);
            let candidates = by_amount.get(&amount).into_iter().flatten();
            let numbers = Vec::from_iter(
                candidates
                    .filter(|(_, it)| fits(it))
                    .map(|(number, _)| *number),
            );
            numbers
                .iter()
                .for_each(|it| *suitors.entry(*it).or_default() += escrows.len());
            if let [only] = numbers[..] {
                sure.push((first.clone(), only));
            }
        }
        sure.retain(|(_, number)| suitors.get(number) == Some(&1));
        sure
    }
}
