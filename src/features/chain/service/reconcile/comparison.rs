//! One comparison of the books with the contracts' storage. `check` uses it too, and then it only reads.
//!
//! Storage is read at one ledger, and the books may be behind or ahead of that. So a difference is only
//! a suspicion at first. It is looked at again once the follower has passed that ledger.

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
        stellar::{Chain, MAX_KEYS, StoredRecord, ledger_of, with_backoff},
        store::{ChainStore, NumberCursor},
    },
    runtime::RoundError,
    service::step_deadline,
};

/// One comparison keeps at most this many differences. The rest are found once these have been put right.
const MAX_SUSPECTS: usize = 10_000;
const FOLLOWER_WAIT: Duration = Duration::from_secs(60);
const FOLLOWER_POLL: Duration = Duration::from_millis(200);
/// The follower gets this long to apply an event that it has kept, which is enough for MongoDB to restart.
const CATCH_UP_TIME: Duration = Duration::from_secs(300);

pub struct Comparison<'a> {
    store: &'a ChainStore,
    chain: &'a Chain,
    /// The latest ledger at which storage was read.
    ledger: u32,
    suspects: BTreeMap<Id, Option<StoredRecord>>,
    /// Numbers that a contract is known to have, and no escrow had.
    unclaimed: Vec<(&'a str, u64)>,
    is_in_background: bool,
    /// Those in which money is owed, until their balance is found to be enough.
    uncovered: BTreeSet<Holding>,
    /// Codes are stored in upper case, so a record is the surest way to an asset's token.
    tokens: BTreeMap<Asset, String>,
    pub compared: u64,
}

impl<'a> Comparison<'a> {
    pub fn new(store: &'a ChainStore, chain: &'a Chain) -> Self {
        Self {
            store,
            chain,
            ledger: 0,
            suspects: BTreeMap::new(),
            unclaimed: Vec::new(),
            is_in_background: false,
            uncovered: BTreeSet::new(),
            tokens: BTreeMap::new(),
            compared: 0,
        }
    }

    /// A comparison in the background remembers the numbers that it meets, and waits for the follower even if that has stalled.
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

    pub fn may_still_lack(&self, shortfall: &Discrepancy) -> bool {
        let holding = shortfall.contract_id.clone().zip(shortfall.asset.clone());
        holding.is_some_and(|holding| self.uncovered.contains(&holding))
    }

    pub fn suspects(&self, id: Id) -> bool {
        self.suspects.contains_key(&id)
    }

    /// Reads these escrows from the contracts' storage, and also returns the ledger at which it did.
    async fn records(
        &self,
        names: &[(&str, u64)],
    ) -> Result<(Vec<Option<StoredRecord>>, u32), String> {
        with_backoff(|deadline| self.chain.records(names, deadline))
            .await
            .map_err(|error| error.cause())
    }

    /// Compares those of the escrows that have a number in a listed contract, and notes where money is owed.
    pub async fn add(&mut self, escrows: &[Escrow]) -> Result<(), RoundError> {
        let holdings = escrows
            .iter()
            .filter(|it| it.state.is_held())
            .filter_map(holding_of);
        self.uncovered
            .extend(holdings.filter(|(contract, _)| self.chain.config.lists(contract)));
        let tied = escrows.iter().filter(|it| self.is_listed(it));
        let tied: Vec<(&Escrow, (&str, u64))> = tied.filter_map(with_name).collect();
        let names: Vec<(&str, u64)> = tied.iter().map(|(_, name)| *name).collect();
        let replies = try_join_all(names.chunks(MAX_KEYS).map(|names| self.records(names))).await?;
        self.ledger = replies
            .iter()
            .map(|(_, ledger)| *ledger)
            .fold(self.ledger, u32::max);
        let records = replies.into_iter().flat_map(|(records, _)| records);
        let mut on_chain = Vec::new();
        for ((escrow, name), record) in tied.into_iter().zip(records) {
            self.compared += 1;
            on_chain.extend(record.as_ref().map(|_| name));
            if let Some((asset, record)) = escrow.named_asset().zip(record.as_ref())
                && !self.tokens.contains_key(&asset)
                && record.is_in(&asset)
            {
                self.tokens.insert(asset, record.token());
            }
            if difference(escrow, record.as_ref()).is_some() && self.suspects.len() < MAX_SUSPECTS {
                self.suspects.insert(escrow.id, record);
            }
        }
        if self.is_in_background && !on_chain.is_empty() {
            self.store
                .numbers
                .remember(&on_chain, step_deadline())
                .await?;
        }
        Ok(())
    }

    /// Goes from the contracts to the books, which finds an escrow that was deleted or has lost its number.
    pub async fn add_unclaimed(&mut self) -> Result<(), RoundError> {
        for contract in &self.chain.config.contracts {
            let (mut numbers, mut next) = (BTreeSet::new(), Some(NumberCursor::start(contract)));
            while let Some(cursor) = next.filter(|_| numbers.len() < MAX_SUSPECTS) {
                let (unclaimed, rest) = self
                    .store
                    .numbers
                    .unclaimed(cursor, step_deadline())
                    .await?;
                numbers.extend(unclaimed);
                next = rest;
            }
            self.unclaimed.extend(
                numbers
                    .into_iter()
                    .map(|number| (contract.as_str(), number)),
            );
        }
        Ok(())
    }

    async fn missing_from_books(&self) -> Result<Vec<Discrepancy>, RoundError> {
        let (escrows, mut found) = (&self.store.chain_escrows, Vec::new());
        for names in self.unclaimed.chunks(MAX_KEYS) {
            let (records, _) = self.records(names).await?;
            for (&(contract, number), record) in names.iter().zip(records) {
                let Some(record) = record else { continue };
                // In this order, because the follower lets go of an event only once its escrow exists.
                if !self.is_with_follower(contract, number, None).await?
                    && escrows
                        .find_on_chain(contract.to_owned(), vec![number], step_deadline())
                        .await?
                        .is_empty()
                {
                    let detail = format!(
                        "The contract has escrow number {number}, of {}, and the books no longer have it. Restore its document, or report its funding again",
                        record.amount()
                    );
                    found.push(contradiction(contract, number, detail));
                }
            }
        }
        Ok(found)
    }

    pub async fn add_unsettled(&mut self) -> Result<(), RoundError> {
        let mut pages = Unsettled::default();
        while let Some(escrows) = pages.next(self.store).await? {
            self.add(&escrows).await?;
        }
        Ok(())
    }

    /// Looks at each suspect again, and returns what still differs. `is_short` says whether a shortfall is open.
    pub async fn findings(&mut self, is_short: bool) -> Result<Vec<Discrepancy>, RoundError> {
        let mut balances = self.balances().await?;
        // A funding that the follower has yet to read flatters the balance, so this first look closes no shortfall.
        if !is_short {
            self.shortfalls(&mut balances, &[]).await?;
        }
        if self.suspects.is_empty() && self.unclaimed.is_empty() && balances.of.is_empty() {
            return Ok(Vec::new());
        }
        self.wait_for_follower().await?;
        let (mut found, mut under_way) = (self.missing_from_books().await?, Vec::new());
        for ids in Vec::from_iter(self.suspects.keys().copied()).chunks(MAX_KEYS) {
            let mut escrows = self
                .store
                .escrows
                .all_readable(ids.to_vec(), step_deadline())
                .await?;
            escrows.retain(|it| {
                difference(it, self.suspects.get(&it.id).and_then(Option::as_ref)).is_some()
            });
            let (escrows, names): (Vec<&Escrow>, Vec<(&str, u64)>) =
                escrows.iter().filter_map(with_name).unzip();
            let (records, ledger) = self.records(&names).await?;
            for ((escrow, (contract, number)), record) in
                escrows.into_iter().zip(&names).zip(records)
            {
                let Some(why) = difference(escrow, record.as_ref()) else {
                    continue;
                };
                if is_ahead(escrow, record.as_ref(), ledger) {
                    continue;
                }
                if self.is_under_way(escrow, contract, *number).await? {
                    under_way.push(escrow.id);
                } else {
                    let finding = contradiction(
                        contract,
                        *number,
                        format!("Escrow {} differs: {why}", escrow.id),
                    );
                    found.push(Discrepancy {
                        escrow_id: Some(escrow.id),
                        ..finding
                    });
                }
            }
        }
        found.extend(self.shortfalls(&mut balances, &under_way).await?);
        Ok(found)
    }

    /// Whether the follower is about to change the escrow, or has just done so.
    async fn is_under_way(
        &self,
        escrow: &Escrow,
        contract: &str,
        number: u64,
    ) -> Result<bool, RoundError> {
        Ok(self
            .is_with_follower(contract, number, Some(escrow))
            .await?
            || self
                .store
                .escrows
                .readable(escrow.id, step_deadline())
                .await?
                .as_ref()
                != Some(escrow))
    }

    /// Whether the follower has kept an event that it may still apply, or has raised the funding as unrecorded.
    async fn is_with_follower(
        &self,
        contract: &str,
        number: u64,
        escrow: Option<&Escrow>,
    ) -> Result<bool, RoundError> {
        let kept = self
            .store
            .discrepancies
            .waiting_for(contract, number, step_deadline())
            .await?;
        let is_recent = |at: Timestamp| at.elapsed() < CATCH_UP_TIME;
        Ok(kept
            .iter()
            .any(|it| match escrow.filter(|it| it.is_funded()) {
                // An event that was kept before the funding was recorded has had no chance until then.
                Some(escrow) => is_recent(it.at) || escrow.updated_at.is_some_and(is_recent),
                None => is_recent(it.at) || it.subject.is(DiscrepancyKind::UnrecordedFunding),
            }))
    }

    async fn balances(&mut self) -> Result<Balances, RoundError> {
        let mut balances = Balances {
            read_at: Timestamp::now(),
            of: BTreeMap::new(),
        };
        for holding @ (contract, asset) in &self.uncovered {
            let derived = self
                .chain
                .token_of(asset, step_deadline())
                .await
                .map_err(|error| error.cause())?;
            let Some(token) = self.tokens.get(asset).or(derived.as_ref()) else {
                continue;
            };
            let (amount, ledger) =
                with_backoff(|deadline| self.chain.balance(contract, token, deadline))
                    .await
                    .map_err(|error| error.cause())?;
            self.ledger = self.ledger.max(ledger);
            // A token never deletes a balance. If a record shows that there was one, the node has only lost it.
            let amount = amount.or((!self.tokens.contains_key(asset)).then(Amount::default));
            balances
                .of
                .extend(amount.map(|amount| (holding.clone(), Balance { amount, ledger })));
        }
        Ok(balances)
    }

    /// Also strikes off the balances that are enough.
    async fn shortfalls(
        &mut self,
        balances: &mut Balances,
        under_way: &[Id],
    ) -> Result<Vec<Discrepancy>, RoundError> {
        let solvency = balances.against(self.store, under_way).await?;
        for holding in &solvency.covered {
            self.uncovered.remove(holding);
            balances.of.remove(holding);
        }
        Ok(solvency.shortfalls)
    }

    async fn wait_for_follower(&self) -> Result<(), RoundError> {
        let until = Instant::now() + FOLLOWER_WAIT;
        for contract in &self.chain.config.contracts {
            loop {
                let position = self.store.follower.get(contract, step_deadline()).await?;
                let is_lost = position.as_ref().is_some_and(|it| it.is_lost);
                let read_to = position.as_ref().and_then(|it| ledger_of(&it.cursor).ok());
                let has_passed = read_to >= Some((self.ledger, true));
                let is_running = position.is_some_and(|it| it.read_until.elapsed() < FOLLOWER_WAIT)
                    && Instant::now() < until;
                match self.is_in_background {
                    true if is_lost => return Err("the node is on another network".into()),
                    _ if has_passed => break,
                    false if !is_running => break,
                    true if Instant::now() >= until => {
                        return Err(
                            format!("the follower has not reached ledger {}", self.ledger).into(),
                        );
                    }
                    _ => sleep(FOLLOWER_POLL).await,
                }
            }
        }
        Ok(())
    }
}

fn contradiction(contract: &str, number: u64, detail: String) -> Discrepancy {
    let finding = Discrepancy::in_contract(DiscrepancyKind::ContradictsRecord, contract, detail);
    Discrepancy {
        on_chain_id: Some(number.to_string()),
        ..finding
    }
}

/// Pairs the escrow with its contract and its number there, if it has both.
fn with_name(escrow: &Escrow) -> Option<(&Escrow, (&str, u64))> {
    Some((escrow, escrow.name_on_chain()?))
}

fn difference(escrow: &Escrow, record: Option<&StoredRecord>) -> Option<String> {
    let shares = escrow
        .settlement
        .as_ref()
        .filter(|shares| escrow.is_settled() && shares.total() != escrow.amount);
    match record {
        None => escrow
            .is_funded()
            .then(|| "the contract has no escrow with its number".to_owned()),
        Some(record) => record.difference(escrow).or_else(|| {
            Some(format!(
                "its shares add up to {}, not {}",
                shares?.total(),
                escrow.amount
            ))
        }),
    }
}

/// Whether the books have just recorded something from a ledger that the answering node has yet to see.
fn is_ahead(escrow: &Escrow, record: Option<&StoredRecord>, ledger: u32) -> bool {
    let unseen = match record {
        None => escrow.latest(TransactionKind::Fund),
        Some(record) => escrow
            .settling_transaction()
            .filter(|_| escrow.is_proved() && !record.is_settled()),
    };
    unseen.is_some_and(|it| {
        it.ledger > Some(ledger.into())
            && it
                .recorded_at
                .is_some_and(|at| at.elapsed() < FOLLOWER_WAIT)
    })
}
