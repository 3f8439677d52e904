//! Finds the numbers on chain of escrows that were recorded without one, as the backend does.
//!
//! A funding's transaction gives the number for as long as the node has it. After that, only the
//! contract's storage can. An escrow is tied to a stored record only if each fits the other and
//! nothing else.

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
        service::error::WorkError,
        stellar::{Chain, ChainError, MAX_KEYS, StoredRecord, with_backoff},
        store::ChainStore,
    },
    service::step_deadline,
};

/// Storage cannot be listed, but deliveries are numbered by a counter. So the numbers are tried in
/// order, until a whole stretch of this many has no record.
const STRETCH: u64 = 1000;
const MAX_STRETCHES: u64 = 2000;
const SEARCH_TIMEOUT: Duration = Duration::from_secs(60);
/// The node is asked about each rival while a caller waits. If there are more, the escrow is left
/// to the background search.
const MAX_RIVALS: usize = 50;
const KEPT_PER_PAGE: u16 = 1000;

/// A contract's stored records, by their number.
type Records = BTreeMap<u64, StoredRecord>;

#[derive(Default)]
pub struct Ties {
    pub tied: Vec<(Escrow, u64)>,
    /// These hold money, and cannot be settled until an admin gives them their number.
    pub untied: Vec<Id>,
}

impl Ties {
    /// Searches for every escrow of the contract that has no number and lists no settlement.
    pub async fn of_contract(
        store: &ChainStore,
        chain: &Chain,
        contract: &str,
    ) -> Result<Self, WorkError> {
        let search = Search {
            store,
            chain,
            contract,
        };

        let deadline = Instant::now() + SEARCH_TIMEOUT;
        let escrows = search.awaiting_number(deadline).await?;
        search.tie(escrows, None).await
    }

    /// The number that a reported settlement gives this escrow. A caller is waiting, so only the
    /// stretch around that number is searched for another record that fits.
    pub async fn by_settlement(
        store: &ChainStore,
        chain: &Chain,
        contract: &str,
        escrow: &Escrow,
        events: &[ChainEvent],
    ) -> Result<Option<u64>, WorkError> {
        let Some(number) = on_chain_id_from_settlement(escrow, contract, events) else {
            return Ok(None);
        };

        // The backend may have recorded this settlement on another escrow, which the follower will
        // then tie to it.
        let hashes = events.iter().take(1).flat_map(ChainEvent::hashes).collect();
        let listing = store
            .chain_escrows
            .find_unnumbered(hashes, step_deadline())
            .await?;
        let is_recorded_elsewhere = listing
            .iter()
            .any(|other| chain.config.contract_of(other) == Some(contract));
        if is_recorded_elsewhere {
            return Ok(None);
        }

        let search = Search {
            store,
            chain,
            contract,
        };
        let mut rivals = search.awaiting_number(step_deadline()).await?;
        rivals.retain(|rival| rival.amount == escrow.amount && !payers_differ(rival, escrow));
        if rivals.len() > MAX_RIVALS {
            return Ok(None);
        }

        let ties = search.tie(rivals, Some(number)).await?;
        let own_tie = ties.tied.iter().find(|(tied, _)| tied.id == escrow.id);
        Ok(own_tie.map(|(_, number)| *number))
    }
}

/// Whether both escrows name a payer, and not the same one.
fn payers_differ(one: &Escrow, other: &Escrow) -> bool {
    match (StoredRecord::payer_of(one), StoredRecord::payer_of(other)) {
        (Some(payer), Some(other_payer)) => payer != other_payer,
        _ => false,
    }
}

/// What the escrow's funding transaction says its number is. `NotFound` means that the node cannot
/// say.
pub async fn number_by_funding(
    chain: &Chain,
    escrow: &Escrow,
    deadline: Instant,
) -> Result<Option<u64>, ChainError> {
    let Some(hash) = escrow.funding_hash().filter(TxHash::is_hex) else {
        return Err(ChainError::NotFound);
    };

    let events = match chain.events_of(&hash, deadline).await {
        Ok(events) => events,
        Err(ChainError::Failed) => return Ok(None),
        Err(error) => return Err(error),
    };

    let Some(contract) = chain.config.contract_of(escrow) else {
        return Ok(None);
    };
    Ok(on_chain_id_from_funding(escrow, contract, &events))
}

struct Search<'a> {
    store: &'a ChainStore,
    chain: &'a Chain,
    contract: &'a str,
}

/// What the escrows' funding transactions say.
struct ByFunding {
    tied: Vec<(Escrow, u64)>,
    /// The node does not have their funding, or was not asked because they are settled.
    forgotten: Vec<Escrow>,
}

impl Search<'_> {
    async fn awaiting_number(&self, deadline: Instant) -> Result<Vec<Escrow>, WorkError> {
        let is_only_contract = self.chain.config.only_contract() == Some(self.contract);
        let escrows = self
            .store
            .chain_escrows
            .awaiting_number(self.contract, is_only_contract, deadline)
            .await?;
        Ok(escrows)
    }

    /// `reported` is the number in a settlement whose caller is waiting.
    async fn tie(&self, escrows: Vec<Escrow>, reported: Option<u64>) -> Result<Ties, WorkError> {
        let mut untied: Vec<Id> = escrows
            .iter()
            .filter(|escrow| escrow.is_held())
            .map(|escrow| escrow.id)
            .collect();

        let ByFunding {
            mut tied,
            forgotten,
        } = self.by_funding(escrows).await?;

        if !forgotten.is_empty() {
            let is_any_held = forgotten.iter().any(Escrow::is_held);
            let mut records = self.free_records(reported, is_any_held).await?;
            for (_, number) in &tied {
                records.remove(number);
            }
            tied.extend(self.by_terms(forgotten, &records));
        }

        self.drop_contested(&mut tied).await?;

        let tied_ids: BTreeSet<Id> = tied.iter().map(|(escrow, _)| escrow.id).collect();
        untied.retain(|id| !tied_ids.contains(id));
        Ok(Ties { tied, untied })
    }

    /// Drops each tie whose number another escrow has, or would get too. The backend lets two
    /// escrows name one funding, and lets one name another's.
    async fn drop_contested(&self, tied: &mut Vec<(Escrow, u64)>) -> Result<(), WorkError> {
        let numbers = tied.iter().map(|(_, number)| *number).collect();

        let mut claims: BTreeMap<u64, usize> = BTreeMap::new();
        for number in self.claimed(numbers).await? {
            claims.insert(number, 1);
        }
        for (_, number) in tied.iter() {
            *claims.entry(*number).or_default() += 1;
        }

        tied.retain(|(_, number)| claims.get(number) == Some(&1));
        Ok(())
    }

    async fn by_funding(&self, escrows: Vec<Escrow>) -> Result<ByFunding, WorkError> {
        // Do not ask about the settled ones. There may be very many, and the follower ties those
        // that the node still knows.
        let (held, mut forgotten): (Vec<_>, Vec<_>) =
            escrows.into_iter().partition(Escrow::is_held);

        let ask = |escrow: Escrow| async move {
            let answer =
                with_backoff(|deadline| number_by_funding(self.chain, &escrow, deadline)).await;
            (escrow, answer)
        };
        let mut answers = stream::iter(held)
            .map(ask)
            .buffered(CONCURRENT_LOOKUPS)
            .boxed();

        let mut tied = Vec::new();
        while let Some((escrow, answer)) = answers.next().await {
            match answer {
                Ok(Some(number)) => tied.push((escrow, number)),
                Ok(None) => {}
                Err(ChainError::NotFound) => forgotten.push(escrow),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(ByFunding { tied, forgotten })
    }

    /// The records that no escrow has, whose funding the node has forgotten, and whose money is
    /// still held or has only just left.
    async fn free_records(
        &self,
        reported: Option<u64>,
        is_any_held: bool,
    ) -> Result<Records, WorkError> {
        let mut records = match reported {
            Some(number) => self.unclaimed_around(number).await?,
            None if is_any_held => self.all_unclaimed_and_unsettled().await?,
            None => Records::new(),
        };

        // Read the unread events before the kept ones, so that an event which the follower reads
        // meanwhile shows in at least one.
        let mut newly_funded = BTreeSet::new();
        if is_any_held {
            newly_funded.extend(unread_fundings(self.store, self.chain, self.contract).await?);
        }
        let mut changed = BTreeSet::new();
        for event in self.kept_events().await? {
            if matches!(event.effect, Effect::Funded(_)) {
                newly_funded.insert(event.on_chain_id);
            } else {
                changed.insert(event.on_chain_id);
            }
        }

        let changed_records = self.stored(&changed - &newly_funded).await?;
        records.extend(self.without_claimed(changed_records).await?);

        records.retain(|number, _| !newly_funded.contains(number));
        Ok(records)
    }

    /// The reported record and the unsettled ones in the stretch around it, if no escrow has them.
    async fn unclaimed_around(&self, reported: u64) -> Result<Records, WorkError> {
        let first = reported.saturating_sub(STRETCH / 2);
        let last = reported.saturating_add(STRETCH / 2);
        let stored = self.stored(first..=last).await?;

        let mut records = self.without_claimed(stored).await?;
        records.retain(|number, record| !record.is_settled() || *number == reported);
        Ok(records)
    }

    async fn all_unclaimed_and_unsettled(&self) -> Result<Records, WorkError> {
        let mut records = Records::new();

        for stretch in 0..MAX_STRETCHES {
            let first = stretch * STRETCH;
            let stored = self.stored(first..first + STRETCH).await?;
            if stored.is_empty() {
                break;
            }

            for (number, record) in self.without_claimed(stored).await? {
                if !record.is_settled() {
                    records.insert(number, record);
                }
            }
        }

        Ok(records)
    }

    /// The records that the contract has under these numbers.
    async fn stored(&self, numbers: impl IntoIterator<Item = u64>) -> Result<Records, WorkError> {
        let names: Vec<(&str, u64)> = numbers
            .into_iter()
            .map(|number| (self.contract, number))
            .collect();

        let mut reads = Vec::new();
        for chunk in names.chunks(MAX_KEYS) {
            reads.push(with_backoff(move |deadline| self.chain.records(chunk, deadline)).boxed());
        }
        let replies = try_join_all(reads).await?;

        let answers = replies.into_iter().flat_map(|(records, _ledger)| records);
        let mut records = Records::new();
        for ((_, number), answer) in names.iter().zip(answers) {
            if let Some(record) = answer {
                records.insert(*number, record);
            }
        }
        Ok(records)
    }

    async fn without_claimed(&self, mut records: Records) -> Result<Records, WorkError> {
        let numbers = records.keys().copied().collect();
        for number in self.claimed(numbers).await? {
            records.remove(&number);
        }
        Ok(records)
    }

    /// Those of the numbers that an escrow already has.
    async fn claimed(&self, numbers: Vec<u64>) -> Result<Vec<u64>, WorkError> {
        let mut claimed = Vec::new();

        for chunk in numbers.chunks(STRETCH as usize) {
            let numbered = self
                .store
                .chain_escrows
                .find_on_chain(self.contract.to_owned(), chunk.to_vec(), step_deadline())
                .await?;

            let readable = numbered.into_iter().filter_map(|found| found.escrow.ok());
            claimed.extend(readable.filter_map(|escrow| escrow.on_chain_id));
        }

        Ok(claimed)
    }

    /// This contract's events that the follower has read and could not apply yet.
    async fn kept_events(&self) -> Result<Vec<ChainEvent>, WorkError> {
        let mut kept = Vec::new();
        let mut after = None;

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

            for discrepancy in &page {
                let (mut events, _unreadable) = discrepancy.waiting_events();
                events.retain(|event| event.contract_id == self.contract);
                kept.extend(events);
            }
        }
    }

    /// Ties each escrow that fits exactly one record, if no other escrow fits that record too.
    fn by_terms(&self, escrows: Vec<Escrow>, records: &Records) -> Vec<(Escrow, u64)> {
        let mut by_amount: BTreeMap<String, Vec<(u64, &StoredRecord)>> = BTreeMap::new();
        for (number, record) in records {
            let amount = record.amount().to_string();
            by_amount.entry(amount).or_default().push((*number, record));
        }

        // Escrows with the same terms fit the same records, so each group is compared once.
        let mut groups: BTreeMap<_, Vec<Escrow>> = BTreeMap::new();
        for escrow in escrows {
            let terms = (
                escrow.amount.to_string(),
                escrow.named_asset(),
                escrow.funded_by.clone(),
                escrow.state.to_string(),
            );
            groups.entry(terms).or_default().push(escrow);
        }

        let mut escrows_per_record: BTreeMap<u64, usize> = BTreeMap::new();
        let mut tied = Vec::new();
        for ((amount, ..), group) in groups {
            let (Some(first), Some(candidates)) = (group.first(), by_amount.get(&amount)) else {
                continue;
            };

            let fits = StoredRecord::fitting(first, &self.chain.config.assets);
            let fitting: Vec<u64> = candidates
                .iter()
                .filter(|(_, record)| fits(record))
                .map(|(number, _)| *number)
                .collect();

            for number in &fitting {
                *escrows_per_record.entry(*number).or_default() += group.len();
            }
            if let [only] = fitting[..] {
                tied.push((first.clone(), only));
            }
        }

        tied.retain(|(_, number)| escrows_per_record.get(number) == Some(&1));
        tied
    }
}
