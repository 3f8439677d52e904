//! One comparison of the books with the contracts' storage. `check` uses it too, and then it only
//! reads.
//!
//! Storage is read at one ledger, and the books may be behind or ahead of that. So a difference is
//! only a suspicion at first. It is looked at again once the follower has passed that ledger.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures_util::future::try_join_all;

use super::{
    difference::{difference, differs, is_ahead, missing, unreadable},
    follower_wait::{Follower, Patience, wait_for_follower},
    holdings::Holdings,
    unsettled::Unsettled,
};
use crate::{
    domain::{Discrepancy, Escrow, Id, Timestamp, is_contract_address},
    features::chain::{
        rules::RaisedDiscrepancy,
        service::{error::WorkError, matching::unread_fundings, payees::wrong_payees},
        stellar::{Chain, ChainError, MAX_KEYS, StoredRecord, background_deadline},
        store::{ChainStore, NumberCursor, Obstacle},
    },
    service::patient_step,
};

/// One comparison keeps at most this many differences of each kind. The rest are found once these
/// have been put right.
const MAX_SUSPECTS: usize = 10_000;
/// The follower gets this long to apply an event that it has kept, which is enough for MongoDB to
/// restart.
const CATCH_UP_TIME: Duration = Duration::from_secs(300);

pub struct Comparison<'a> {
    store: &'a ChainStore,
    chain: &'a Chain,
    is_in_background: bool,
    /// The latest ledger at which storage was read.
    ledger: u32,
    /// The escrows that differed at first sight, each with what its contract stored then.
    suspects: BTreeMap<Id, Option<StoredRecord>>,
    /// Numbers that a contract is known to have, and no escrow had.
    unclaimed: BTreeSet<(String, u64)>,
    /// By escrow, the findings that do not depend on the follower.
    certain: BTreeMap<Option<Id>, Discrepancy>,
    pub(super) holdings: Holdings<'a>,
    pub compared: u64,
}

/// What is left of the suspects once the follower has caught up.
#[derive(Default)]
struct SecondLook {
    differing: Vec<Discrepancy>,
    /// These differ too, but the follower is about to change them or has just done so.
    under_way: Vec<Id>,
}

/// The first look.
impl<'a> Comparison<'a> {
    pub fn new(store: &'a ChainStore, chain: &'a Chain) -> Self {
        Self {
            store,
            chain,
            is_in_background: false,
            ledger: 0,
            suspects: BTreeMap::new(),
            unclaimed: BTreeSet::new(),
            certain: BTreeMap::new(),
            holdings: Holdings::new(store, chain),
            compared: 0,
        }
    }

    /// A comparison in the background remembers the numbers that it meets, and waits for the
    /// follower even if that has stalled.
    pub fn in_background(self) -> Self {
        Self {
            is_in_background: true,
            ..self
        }
    }

    /// For an escrow that was added: whether it could be compared, and agreed with its record.
    pub fn has_found_equal(&self, escrow: &Escrow) -> bool {
        self.listed_name(escrow).is_some() && !self.suspects.contains_key(&escrow.id)
    }

    fn listed_name<'e>(&self, escrow: &'e Escrow) -> Option<(&'e str, u64)> {
        escrow
            .name_on_chain()
            .filter(|(contract, _)| self.chain.config.lists(contract))
    }

    /// Compares those of the escrows that have a number in a listed contract, and notes where money
    /// is owed.
    pub async fn add(&mut self, escrows: &[Escrow]) -> Result<(), WorkError> {
        let mut tied = Vec::new();
        let mut names = Vec::new();
        for escrow in escrows {
            self.holdings.note_escrow(escrow);
            if let Some(name) = self.listed_name(escrow) {
                tied.push(escrow);
                names.push(name);
            }
        }

        let mut records = Vec::new();
        for (chunk, ledger) in
            try_join_all(names.chunks(MAX_KEYS).map(|chunk| self.records(chunk))).await?
        {
            self.ledger = self.ledger.max(ledger);
            records.extend(chunk);
        }
        self.note_wrong_payees(&tied, &records).await?;

        let mut on_chain = Vec::new();
        for ((escrow, name), record) in tied.into_iter().zip(names).zip(records) {
            self.compared += 1;

            if let Some(record) = &record {
                on_chain.push(name);
                self.holdings.note_token(escrow, record);
            }
            if difference(escrow, record.as_ref()).is_some() && self.suspects.len() < MAX_SUSPECTS {
                self.suspects.insert(escrow.id, record);
            }
        }

        if self.is_in_background && !on_chain.is_empty() {
            patient_step(|deadline| self.store.numbers.remember(&on_chain, deadline)).await?;
        }
        Ok(())
    }

    async fn note_wrong_payees(
        &mut self,
        escrows: &[&Escrow],
        records: &[Option<StoredRecord>],
    ) -> Result<(), WorkError> {
        let mut held = Vec::new();
        for (escrow, record) in escrows.iter().zip(records) {
            if let Some(record) = record
                && escrow.is_held()
                && !record.is_settled()
            {
                held.push((*escrow, record));
            }
        }

        let find = |deadline| wrong_payees(self.store, self.chain, &held, deadline);
        for finding in patient_step(find).await? {
            self.note_certain(finding);
        }
        Ok(())
    }

    /// Finds those among the escrows with these ids that cannot be read, although a contract holds
    /// their money.
    pub async fn add_unreadable(&mut self, ids: &[String]) -> Result<(), WorkError> {
        let ids: Vec<Id> = ids.iter().filter_map(|id| id.parse().ok()).collect();
        if ids.is_empty() {
            return Ok(());
        }

        let read = |deadline| self.store.chain_escrows.unreadable(ids.clone(), deadline);
        for escrow in patient_step(read).await? {
            // The backend may have made up the contract's id.
            let config = &self.chain.config;
            let named = escrow
                .contract_id
                .as_deref()
                .filter(|id| is_contract_address(id));
            let contract = named.or(config.only_contract());
            let Some(contract) = contract.filter(|contract| config.lists(contract)) else {
                continue;
            };

            let record = match named.and(escrow.on_chain_id) {
                Some(number) => {
                    self.chain
                        .stored(contract, number, background_deadline())
                        .await?
                }
                None => None,
            };
            let holds_money = record
                .as_ref()
                .map_or(escrow.is_marked_held, |record| !record.is_settled());
            if holds_money {
                self.note_certain(unreadable(&escrow, contract, record.as_ref()));
                if let Some(record) = record {
                    self.holdings.note_unreadable(escrow.id, contract, record);
                }
            }
        }
        Ok(())
    }

    fn note_certain(&mut self, finding: Discrepancy) {
        if self.certain.len() < MAX_SUSPECTS {
            self.certain.insert(finding.escrow_id, finding);
        }
    }

    pub async fn add_unsettled(&mut self) -> Result<(), WorkError> {
        let mut pages = Unsettled::default();
        while let Some(page) = pages.next(self.store).await? {
            self.add(&page.escrows).await?;
            self.add_unreadable(&page.unreadable).await?;
        }
        Ok(())
    }

    /// Goes from a contract's known numbers to the books, which finds an escrow that was deleted or
    /// has lost its number. Returns where to go on, unless it has reached the end.
    pub async fn add_numbers(
        &mut self,
        mut cursor: NumberCursor,
        max_pages: usize,
    ) -> Result<Option<NumberCursor>, WorkError> {
        let contract = cursor.contract.clone();

        for _ in 0..max_pages {
            let (unclaimed, next) =
                patient_step(|deadline| self.store.numbers.unclaimed(cursor.clone(), deadline))
                    .await?;
            for number in unclaimed {
                self.add_unclaimed(&contract, number);
            }

            match next {
                Some(next) => cursor = next,
                None => return Ok(None),
            }
        }
        Ok(Some(cursor))
    }

    pub fn add_unclaimed(&mut self, contract: &str, number: u64) {
        if self.chain.config.lists(contract) && self.unclaimed.len() < MAX_SUSPECTS {
            self.unclaimed.insert((contract.to_owned(), number));
        }
    }

    /// Reads these escrows from the contracts' storage, and also returns the ledger that it read.
    async fn records(
        &self,
        names: &[(&str, u64)],
    ) -> Result<(Vec<Option<StoredRecord>>, u32), ChainError> {
        self.chain.records(names, background_deadline()).await
    }
}

/// The second look.
impl Comparison<'_> {
    /// Returns what still differs once the follower has caught up. `standing` is what was raised
    /// before.
    pub async fn findings(
        &mut self,
        standing: &[RaisedDiscrepancy],
    ) -> Result<Vec<Discrepancy>, WorkError> {
        let mut findings: Vec<Discrepancy> = self.certain.values().cloned().collect();

        let balances = self.holdings.read_balances().await?;
        if self.suspects.is_empty() && self.unclaimed.is_empty() && balances.by_holding.is_empty() {
            return Ok(findings);
        }

        let ledgers = balances.by_holding.values().map(|balance| balance.ledger);
        let ledger = ledgers.fold(self.ledger, u32::max);
        let patience = if self.is_in_background {
            Patience::Insist
        } else {
            Patience::GoOnWithout
        };
        let mut unread = Vec::new();
        for contract in &self.chain.config.contracts {
            // A funding that the follower has not read yet is no surplus.
            if wait_for_follower(self.store, contract, ledger, patience).await?
                == Follower::IsBehind
            {
                unread.extend(unread_fundings(self.store, self.chain, contract).await?);
            }
        }

        findings.extend(self.missing_from_books().await?);
        let look = self.look_again().await?;
        findings.extend(look.differing);

        let debts = balances.debts(self.store, &look.under_way, &unread).await?;
        findings.extend(self.holdings.compare(&balances, debts, standing).await?);
        Ok(findings)
    }

    async fn missing_from_books(&self) -> Result<Vec<Discrepancy>, WorkError> {
        let unclaimed: Vec<(&str, u64)> = self
            .unclaimed
            .iter()
            .map(|(contract, number)| (contract.as_str(), *number))
            .collect();
        let mut findings = Vec::new();

        for names in unclaimed.chunks(MAX_KEYS) {
            let (records, _ledger) = self.records(names).await?;

            for (&(contract, number), record) in names.iter().zip(records) {
                if let Some(record) = record
                    && self.is_missing(contract, number).await?
                {
                    findings.push(missing(contract, number, &record));
                }
            }
        }
        Ok(findings)
    }

    async fn is_missing(&self, contract: &str, number: u64) -> Result<bool, WorkError> {
        // Ask about the follower first, because it lets go of an event only once its escrow exists.
        if self.is_with_follower(contract, number, None).await? {
            return Ok(false);
        }

        let numbered = patient_step(|deadline| {
            self.store
                .chain_escrows
                .find_on_chain(contract.to_owned(), vec![number], deadline)
        })
        .await?;
        Ok(numbered.is_empty())
    }

    /// Reads the suspects again, first from the books and then from the contracts' storage.
    async fn look_again(&self) -> Result<SecondLook, WorkError> {
        let suspect_ids: Vec<Id> = self.suspects.keys().copied().collect();
        let mut look = SecondLook::default();

        for ids in suspect_ids.chunks(MAX_KEYS) {
            let mut escrows =
                patient_step(|deadline| self.store.escrows.all_readable(ids.to_vec(), deadline))
                    .await?;
            escrows.retain(|escrow| {
                let first_record = self.suspects.get(&escrow.id).and_then(Option::as_ref);
                self.listed_name(escrow).is_some() && difference(escrow, first_record).is_some()
            });

            let names: Vec<(&str, u64)> =
                escrows.iter().filter_map(Escrow::name_on_chain).collect();
            let (records, ledger) = self.records(&names).await?;

            for ((escrow, name), record) in escrows.iter().zip(names).zip(records) {
                let record = record.as_ref();
                let Some(why) = difference(escrow, record) else {
                    continue;
                };

                if is_ahead(escrow, record, ledger) {
                    continue;
                }
                if self.is_under_way(escrow, name).await? {
                    look.under_way.push(escrow.id);
                } else {
                    look.differing.push(differs(escrow, name, record, &why));
                }
            }
        }
        Ok(look)
    }

    /// Whether the follower is about to change the escrow, or has just done so.
    async fn is_under_way(
        &self,
        escrow: &Escrow,
        (contract, number): (&str, u64),
    ) -> Result<bool, WorkError> {
        if self
            .is_with_follower(contract, number, Some(escrow))
            .await?
        {
            return Ok(true);
        }

        let current =
            patient_step(|deadline| self.store.escrows.readable(escrow.id, deadline)).await?;
        Ok(current.as_ref() != Some(escrow))
    }

    /// Whether the follower has kept an event that it may still apply, or has raised the funding as
    /// unrecorded.
    async fn is_with_follower(
        &self,
        contract: &str,
        number: u64,
        escrow: Option<&Escrow>,
    ) -> Result<bool, WorkError> {
        let Some(kept) =
            patient_step(|deadline| self.store.inbox.entry(contract, number, deadline)).await?
        else {
            return Ok(false);
        };
        let is_recent = |at: Timestamp| at.elapsed() < CATCH_UP_TIME;

        Ok(match escrow {
            _ if kept.obstacle == Obstacle::Contradicted => false,
            // An event that was kept before the funding was recorded had no chance until then.
            Some(escrow) if escrow.is_funded() => {
                is_recent(kept.kept_at) || escrow.updated_at.is_some_and(is_recent)
            }
            _ => is_recent(kept.kept_at) || kept.obstacle == Obstacle::Unrecorded,
        })
    }
}
