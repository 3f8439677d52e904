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
use tokio::time::{Instant, sleep};

use super::{
    solvency::{Balance, Balances, Holding, holding_of},
    unsettled::Unsettled,
};
use crate::{
    domain::{Amount, Asset, Discrepancy, DiscrepancyKind, Escrow, Id, Timestamp, TransactionKind},
    features::chain::{
        service::{error::WorkError, payees::wrong_payees},
        stellar::{Chain, ChainError, MAX_KEYS, StoredRecord, ledger_of, with_backoff},
        store::{ChainStore, NumberCursor},
    },
    service::step_deadline,
};

/// One comparison keeps at most this many differences. The rest are found once these have been put
/// right.
const MAX_SUSPECTS: usize = 10_000;
const FOLLOWER_WAIT: Duration = Duration::from_secs(60);
const FOLLOWER_POLL: Duration = Duration::from_millis(200);
/// The follower gets this long to apply an event that it has kept, which is enough for MongoDB to
/// restart.
const CATCH_UP_TIME: Duration = Duration::from_secs(300);

pub struct Comparison<'a> {
    store: &'a ChainStore,
    chain: &'a Chain,
    /// The latest ledger at which storage was read.
    ledger: u32,
    /// The escrows that differed at first sight, each with what its contract stored then.
    suspects: BTreeMap<Id, Option<StoredRecord>>,
    /// Numbers that a contract is known to have, and no escrow had.
    unclaimed: Vec<(&'a str, u64)>,
    /// By escrow, those that hold money which the contract will pay to a wrong payee.
    wrong_payees: BTreeMap<Option<Id>, Discrepancy>,
    is_in_background: bool,
    /// The holdings in which money is owed, until their balance is found to be enough.
    uncovered: BTreeSet<Holding>,
    /// Codes are stored in upper case, so a record is the surest way to an asset's token.
    tokens: BTreeMap<Asset, String>,
    pub compared: u64,
}

/// What is left of the suspects once the follower has caught up.
#[derive(Default)]
struct SecondLook {
    differing: Vec<Discrepancy>,
    /// These differ too, but the follower is about to change them or has just done so.
    under_way: Vec<Id>,
}

impl<'a> Comparison<'a> {
    pub fn new(store: &'a ChainStore, chain: &'a Chain) -> Self {
        Self {
            store,
            chain,
            ledger: 0,
            suspects: BTreeMap::new(),
            unclaimed: Vec::new(),
            wrong_payees: BTreeMap::new(),
            is_in_background: false,
            uncovered: BTreeSet::new(),
            tokens: BTreeMap::new(),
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

    pub fn is_listed(&self, escrow: &Escrow) -> bool {
        escrow
            .contract_id
            .as_ref()
            .is_some_and(|id| self.chain.config.lists(id))
    }

    /// Whether the balance that this shortfall is about has not been found to be enough.
    pub fn may_still_lack(&self, shortfall: &Discrepancy) -> bool {
        match (&shortfall.contract_id, &shortfall.asset) {
            (Some(contract), Some(asset)) => {
                self.uncovered.contains(&(contract.clone(), asset.clone()))
            }
            _ => false,
        }
    }

    pub fn suspects(&self, id: Id) -> bool {
        self.suspects.contains_key(&id)
    }

    /// Compares those of the escrows that have a number in a listed contract, and notes where money
    /// is owed.
    pub async fn add(&mut self, escrows: &[Escrow]) -> Result<(), WorkError> {
        for escrow in escrows {
            self.note_debt(escrow);
        }

        let (tied, names): (Vec<&Escrow>, Vec<(&str, u64)>) = escrows
            .iter()
            .filter(|escrow| self.is_listed(escrow))
            .filter_map(with_name)
            .unzip();
        let replies = try_join_all(names.chunks(MAX_KEYS).map(|chunk| self.records(chunk))).await?;

        let mut records = Vec::new();
        for (chunk, ledger) in replies {
            self.ledger = self.ledger.max(ledger);
            records.extend(chunk);
        }

        self.note_wrong_payees(&tied, &records).await?;

        let mut on_chain = Vec::new();
        for ((escrow, name), record) in tied.into_iter().zip(names).zip(records) {
            self.compared += 1;

            if let Some(record) = &record {
                on_chain.push(name);
                self.note_token(escrow, record);
            }
            if difference(escrow, record.as_ref()).is_some() && self.suspects.len() < MAX_SUSPECTS {
                self.suspects.insert(escrow.id, record);
            }
        }

        if self.is_in_background && !on_chain.is_empty() {
            let numbers = &self.store.numbers;
            numbers.remember(&on_chain, step_deadline()).await?;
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

        for finding in wrong_payees(self.store, self.chain, &held, step_deadline()).await? {
            if self.wrong_payees.len() < MAX_SUSPECTS {
                self.wrong_payees.insert(finding.escrow_id, finding);
            }
        }
        Ok(())
    }

    fn note_debt(&mut self, escrow: &Escrow) {
        if escrow.state.is_held()
            && let Some((contract, asset)) = holding_of(escrow)
            && self.chain.config.lists(&contract)
        {
            self.uncovered.insert((contract, asset));
        }
    }

    fn note_token(&mut self, escrow: &Escrow, record: &StoredRecord) {
        if let Some(asset) = escrow.named_asset()
            && !self.tokens.contains_key(&asset)
            && record.is_in(&asset)
        {
            self.tokens.insert(asset, record.token());
        }
    }

    pub async fn add_unsettled(&mut self) -> Result<(), WorkError> {
        let mut pages = Unsettled::default();
        while let Some(escrows) = pages.next(self.store).await? {
            self.add(&escrows).await?;
        }
        Ok(())
    }

    /// Goes from the contracts to the books, which finds an escrow that was deleted or has lost its
    /// number.
    pub async fn add_unclaimed(&mut self) -> Result<(), WorkError> {
        for contract in &self.chain.config.contracts {
            let mut numbers = BTreeSet::new();
            let mut next = Some(NumberCursor::start(contract));

            while let Some(cursor) = next
                && numbers.len() < MAX_SUSPECTS
            {
                let (unclaimed, rest) = self
                    .store
                    .numbers
                    .unclaimed(cursor, step_deadline())
                    .await?;
                numbers.extend(unclaimed);
                next = rest;
            }

            for number in numbers {
                self.unclaimed.push((contract, number));
            }
        }
        Ok(())
    }

    /// Looks at each suspect again, and returns what still differs.
    pub async fn findings(
        &mut self,
        has_open_shortfall: bool,
    ) -> Result<Vec<Discrepancy>, WorkError> {
        let mut findings: Vec<Discrepancy> = self.wrong_payees.values().cloned().collect();
        let mut balances = self.balances().await?;

        // A funding that the follower has yet to read makes the balance look better than it is. So
        // this first look is skipped if it could close a shortfall.
        if !has_open_shortfall {
            self.check_solvency(&mut balances, &[]).await?;
        }
        if self.suspects.is_empty() && self.unclaimed.is_empty() && balances.by_holding.is_empty() {
            return Ok(findings);
        }

        self.wait_for_follower().await?;

        findings.extend(self.missing_from_books().await?);

        let SecondLook {
            differing,
            under_way,
        } = self.look_again().await?;
        findings.extend(differing);

        let shortfalls = self.check_solvency(&mut balances, &under_way).await?;
        findings.extend(shortfalls);
        Ok(findings)
    }

    async fn missing_from_books(&self) -> Result<Vec<Discrepancy>, WorkError> {
        let mut missing = Vec::new();

        for names in self.unclaimed.chunks(MAX_KEYS) {
            let (records, _ledger) = self.records(names).await?;

            for (&(contract, number), record) in names.iter().zip(records) {
                if let Some(record) = record
                    && self.is_missing(contract, number).await?
                {
                    let detail = format!(
                        "The contract has escrow number {number}, of {}, and the books no longer \
                         have it. Restore its document, or report its funding again",
                        record.amount()
                    );
                    missing.push(contradiction(contract, number, detail));
                }
            }
        }

        Ok(missing)
    }

    async fn is_missing(&self, contract: &str, number: u64) -> Result<bool, WorkError> {
        // Ask about the follower first, because it lets go of an event only once its escrow exists.
        if self.is_with_follower(contract, number, None).await? {
            return Ok(false);
        }

        let numbered = self
            .store
            .chain_escrows
            .find_on_chain(contract.to_owned(), vec![number], step_deadline())
            .await?;
        Ok(numbered.is_empty())
    }

    /// Reads the suspects again, first from the books and then from the contracts' storage.
    async fn look_again(&self) -> Result<SecondLook, WorkError> {
        let suspect_ids: Vec<Id> = self.suspects.keys().copied().collect();
        let mut look = SecondLook::default();

        for ids in suspect_ids.chunks(MAX_KEYS) {
            let mut escrows = self
                .store
                .escrows
                .all_readable(ids.to_vec(), step_deadline())
                .await?;
            escrows.retain(|escrow| {
                let first_record = self.suspects.get(&escrow.id).and_then(Option::as_ref);
                difference(escrow, first_record).is_some()
            });

            let (tied, names): (Vec<&Escrow>, Vec<(&str, u64)>) =
                escrows.iter().filter_map(with_name).unzip();
            let (records, ledger) = self.records(&names).await?;

            for ((escrow, (contract, number)), record) in tied.into_iter().zip(names).zip(records) {
                let Some(why) = difference(escrow, record.as_ref()) else {
                    continue;
                };
                if is_ahead(escrow, record.as_ref(), ledger) {
                    continue;
                }
                if self.is_under_way(escrow, contract, number).await? {
                    look.under_way.push(escrow.id);
                    continue;
                }

                let detail = format!("Escrow {} differs: {why}", escrow.id);
                look.differing.push(Discrepancy {
                    escrow_id: Some(escrow.id),
                    ..contradiction(contract, number, detail)
                });
            }
        }

        Ok(look)
    }

    /// Whether the follower is about to change the escrow, or has just done so.
    async fn is_under_way(
        &self,
        escrow: &Escrow,
        contract: &str,
        number: u64,
    ) -> Result<bool, WorkError> {
        if self
            .is_with_follower(contract, number, Some(escrow))
            .await?
        {
            return Ok(true);
        }

        let escrows = &self.store.escrows;
        let current = escrows.readable(escrow.id, step_deadline()).await?;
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
        let waiting = self
            .store
            .discrepancies
            .waiting_for(contract, number, step_deadline())
            .await?;

        let is_recent = |at: Timestamp| at.elapsed() < CATCH_UP_TIME;
        let is_with_follower = waiting.iter().any(|kept| match escrow {
            // An event that was kept before the funding was recorded had no chance until then.
            Some(escrow) if escrow.is_funded() => {
                is_recent(kept.at) || escrow.updated_at.is_some_and(is_recent)
            }
            _ => is_recent(kept.at) || kept.subject.is(DiscrepancyKind::UnrecordedFunding),
        });
        Ok(is_with_follower)
    }

    /// Reads these escrows from the contracts' storage, and also returns the ledger that it read.
    async fn records(
        &self,
        names: &[(&str, u64)],
    ) -> Result<(Vec<Option<StoredRecord>>, u32), ChainError> {
        with_backoff(|deadline| self.chain.records(names, deadline)).await
    }

    /// Reads the balance of each holding in which money is owed.
    async fn balances(&mut self) -> Result<Balances, WorkError> {
        let read_at = Timestamp::now();
        let mut by_holding = BTreeMap::new();

        for holding in &self.uncovered {
            let (contract, asset) = holding;
            let derived_token = self.chain.token_of(asset, step_deadline()).await?;
            let recorded_token = self.tokens.get(asset);
            let Some(token) = recorded_token.or(derived_token.as_ref()) else {
                continue;
            };

            let (amount, ledger) =
                with_backoff(|deadline| self.chain.balance(contract, token, deadline)).await?;
            self.ledger = self.ledger.max(ledger);

            let amount = match amount {
                Some(amount) => amount,
                // A token never deletes a balance. If a record shows that there was one, the node
                // has only lost it.
                None if recorded_token.is_some() => continue,
                None => Amount::default(),
            };
            by_holding.insert(holding.clone(), Balance { amount, ledger });
        }

        Ok(Balances {
            read_at,
            by_holding,
        })
    }

    /// Returns the shortfalls, and strikes off the balances that are enough.
    async fn check_solvency(
        &mut self,
        balances: &mut Balances,
        under_way: &[Id],
    ) -> Result<Vec<Discrepancy>, WorkError> {
        let solvency = balances.solvency(self.store, under_way).await?;

        for holding in &solvency.covered {
            self.uncovered.remove(holding);
            balances.by_holding.remove(holding);
        }
        Ok(solvency.shortfalls)
    }

    /// Waits until the follower has passed the ledger at which storage was read.
    async fn wait_for_follower(&self) -> Result<(), WorkError> {
        let until = Instant::now() + FOLLOWER_WAIT;

        for contract in &self.chain.config.contracts {
            while self.should_wait_for(contract, until).await? {
                sleep(FOLLOWER_POLL).await;
            }
        }
        Ok(())
    }

    async fn should_wait_for(&self, contract: &str, until: Instant) -> Result<bool, WorkError> {
        let position = self.store.follower.get(contract, step_deadline()).await?;
        let position = position.as_ref();

        if self.is_in_background && position.is_some_and(|position| position.is_lost) {
            return Err(WorkError::gave_up("the node is on another network"));
        }

        let read_to = position.and_then(|position| ledger_of(&position.cursor).ok());
        let end_of_ledger = (self.ledger, true);
        if read_to >= Some(end_of_ledger) {
            return Ok(false);
        }

        let has_time = Instant::now() < until;
        if !self.is_in_background {
            // `check` goes on without a follower that is stopped or slow.
            let is_running =
                position.is_some_and(|position| position.read_until.elapsed() < FOLLOWER_WAIT);
            return Ok(is_running && has_time);
        }

        if !has_time {
            let why = format!("the follower has not reached ledger {}", self.ledger);
            return Err(WorkError::GaveUp(why));
        }
        Ok(true)
    }
}

fn contradiction(contract: &str, number: u64, detail: String) -> Discrepancy {
    Discrepancy {
        on_chain_id: Some(number.to_string()),
        ..Discrepancy::in_contract(DiscrepancyKind::ContradictsRecord, contract, detail)
    }
}

/// Pairs the escrow with its contract and its number there, if it has both.
fn with_name(escrow: &Escrow) -> Option<(&Escrow, (&str, u64))> {
    Some((escrow, escrow.name_on_chain()?))
}

/// How the escrow differs from what its contract stores, if it does.
fn difference(escrow: &Escrow, record: Option<&StoredRecord>) -> Option<String> {
    let Some(record) = record else {
        if escrow.is_funded() {
            return Some("the contract has no escrow with its number".to_owned());
        }
        return None;
    };

    if let Some(difference) = record.difference(escrow) {
        return Some(difference);
    }

    if let Some(shares) = &escrow.settlement
        && escrow.is_settled()
        && shares.total() != escrow.amount
    {
        let total = shares.total();
        return Some(format!(
            "its shares add up to {total}, not {}",
            escrow.amount
        ));
    }

    None
}

/// Whether the books have just recorded something from a ledger that the answering node has yet to
/// see.
fn is_ahead(escrow: &Escrow, record: Option<&StoredRecord>, ledger: u32) -> bool {
    let unseen = match record {
        None => escrow.latest(TransactionKind::Fund),
        Some(record) if escrow.is_proved() && !record.is_settled() => escrow.settling_transaction(),
        Some(_) => None,
    };
    let Some(transaction) = unseen else {
        return false;
    };

    let is_in_later_ledger = transaction.ledger > Some(ledger.into());
    let is_recent = transaction
        .recorded_at
        .is_some_and(|at| at.elapsed() < FOLLOWER_WAIT);
    is_in_later_ledger && is_recent
}
