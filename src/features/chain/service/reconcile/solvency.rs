//! What a contract owes, by the books.
//!
//! A balance is read at one ledger, while money goes on moving. So the debt is added up as of that
//! ledger: without what was funded after it, and with what was settled after it.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::Duration,
};

use super::unsettled::{PAGE_SIZE, Unsettled};
use crate::{
    domain::{
        Amount, Asset, ChainEvent, Deposit, Effect, Escrow, Id, Timestamp, Transaction,
        TransactionKind,
    },
    features::chain::{
        service::error::WorkError,
        store::{ChainStore, Obstacle},
    },
    service::patient_step,
};

/// Other writers' clocks may be behind, and so may a node of the pool.
pub const CLOCK_MARGIN: Duration = Duration::from_secs(60);
/// At most this many pages of changed escrows are read at a time.
pub const MAX_CHANGED_PAGES: usize = 2000;

/// A contract's id, and an asset's name.
pub type Holding = (String, Asset);

/// Where a funded escrow's money went. None if its asset lacks an issuer, since the token is then
/// unknown.
pub fn holding_of(escrow: &Escrow) -> Option<Holding> {
    let contract = escrow.contract_id.as_ref()?;
    let asset = escrow.named_asset()?;
    if !asset.is_exact() || !escrow.is_funded() {
        return None;
    }

    Some((contract.clone(), asset))
}

pub struct Balance {
    pub amount: Amount,
    pub ledger: u32,
}

/// The bounds of what a contract owes. They differ by what is in doubt, such as money that moved
/// meanwhile in a ledger that its record does not name.
#[derive(Default)]
pub struct Debt {
    pub least: Amount,
    pub most: Amount,
    /// The escrows that may be in this holding, but name no issuer or no real contract.
    pub unplaced: Amount,
}

pub type Debts = BTreeMap<Holding, Debt>;
/// The ledgers of settlements that their escrows do not show yet, by contract and number.
type KeptSettlements = HashMap<(String, u64), u32>;

/// When money moved, relative to the ledger at which a balance was read.
#[derive(PartialEq)]
enum Moved {
    /// The balance shows the movement.
    Before,
    /// It does not: the money moved later, or has not moved at all.
    NotYet,
    Unknown,
}

enum Owed {
    Surely,
    Perhaps,
    No,
}

pub struct Balances {
    pub read_at: Timestamp,
    pub by_holding: BTreeMap<Holding, Balance>,
}

impl Balances {
    /// The escrows that are `under_way` may or may not be owed, because the follower is about to
    /// change them. `unread` are fundings that it has yet to read.
    pub async fn debts(
        &self,
        store: &ChainStore,
        under_way: &[Id],
        unread: &[ChainEvent],
    ) -> Result<Debts, WorkError> {
        let mut debts = Debts::new();
        if self.by_holding.is_empty() {
            return Ok(debts);
        }
        for funding in unread {
            self.add_kept_funding(funding, None, &mut debts);
        }

        // Read the kept events first, because the follower lets go of an event only once its
        // escrow shows it.
        let kept_settlements = self.add_kept_events(store, &mut debts).await?;

        let mut seen = HashSet::new();
        let mut add_each_once = |escrows: Vec<Escrow>| {
            for escrow in escrows {
                if seen.insert(escrow.id) {
                    let settled_in = kept_settlement_of(&escrow, &kept_settlements);
                    let is_under_way = under_way.contains(&escrow.id);
                    self.add_escrow(&escrow, settled_in, is_under_way, &mut debts);
                }
            }
        };

        // Read the unsettled escrows before the changed ones, so that an escrow which is settled
        // meanwhile is met at least once.
        let mut unsettled = Unsettled::default();
        while let Some(page) = unsettled.next(store).await? {
            add_each_once(page.escrows);
        }

        let mut cursor = None;
        for _ in 0..MAX_CHANGED_PAGES {
            let changed = patient_step(|deadline| {
                store
                    .chain_escrows
                    .scan(Some(self.recently()), cursor, PAGE_SIZE, deadline)
            })
            .await?;
            add_each_once(changed.escrows);

            cursor = changed.next;
            if cursor.is_none() {
                return Ok(debts);
            }
        }

        Err(WorkError::gave_up(
            "escrows changed faster than they could be read",
        ))
    }

    /// Goes through the events that the follower has kept. It adds their fundings to the debts, and
    /// returns their settlements.
    async fn add_kept_events(
        &self,
        store: &ChainStore,
        debts: &mut Debts,
    ) -> Result<KeptSettlements, WorkError> {
        let mut settlements = KeptSettlements::new();
        let mut page = Vec::new();

        loop {
            page = patient_step(|deadline| store.inbox.page_after(page.last(), deadline)).await?;
            if page.is_empty() {
                return Ok(settlements);
            }

            // An escrow that contradicts its events is counted as it stands.
            for kept in page
                .iter()
                .filter(|kept| kept.obstacle != Obstacle::Contradicted)
            {
                let events = kept.events();

                let settlement = events
                    .iter()
                    .find(|event| matches!(event.effect, Effect::Settled(_)));
                if let Some(settlement) = settlement {
                    let name = (settlement.contract_id.clone(), settlement.on_chain_id);
                    settlements.insert(name, settlement.ledger);
                }

                for event in &events {
                    self.add_kept_funding(event, settlement, debts);
                }
            }
        }
    }

    /// An unrecorded funding is in the balance, and must not make up for money that is missing. It
    /// adds only to the upper bound, because an escrow that is not tied yet may record it too.
    fn add_kept_funding(
        &self,
        event: &ChainEvent,
        settlement: Option<&ChainEvent>,
        debts: &mut Debts,
    ) {
        let Effect::Funded(Ok(Deposit { amount, asset, .. })) = &event.effect else {
            return;
        };
        let asset = Asset::canonical(&asset.code, asset.issuer.as_deref());
        let holding = (event.contract_id.clone(), asset);
        let Some(balance) = self.by_holding.get(&holding) else {
            return;
        };

        let came_in = event.ledger <= balance.ledger;
        let went_out = settlement.is_some_and(|settlement| settlement.ledger <= balance.ledger);
        if came_in && !went_out {
            debts.entry(holding).or_default().most += amount;
        }
    }

    /// `settled_in` is the ledger of a settlement that the escrow does not show yet.
    fn add_escrow(
        &self,
        escrow: &Escrow,
        settled_in: Option<u32>,
        is_under_way: bool,
        debts: &mut Debts,
    ) {
        let own_holding = holding_of(escrow);
        for (holding, balance) in &self.by_holding {
            let is_own = own_holding.as_ref() == Some(holding);
            if !is_own && !may_be_in(escrow, holding) {
                continue;
            }

            let owed = self.owed(escrow, balance, settled_in);
            let debt = debts.entry(holding.clone()).or_default();
            match owed {
                Owed::No => {}
                _ if !is_own => debt.unplaced += &escrow.amount,
                Owed::Surely if !is_under_way => {
                    debt.least += &escrow.amount;
                    debt.most += &escrow.amount;
                }
                Owed::Surely | Owed::Perhaps => debt.most += &escrow.amount,
            }
        }
    }

    fn owed(&self, escrow: &Escrow, balance: &Balance, settled_in: Option<u32>) -> Owed {
        let funding = escrow.latest(TransactionKind::Fund);
        let came_in = self.when_moved(balance, funding, escrow.funded_at());
        let went_out = if !escrow.state.is_held() {
            self.when_moved(balance, escrow.settling_transaction(), escrow.settled_at())
        } else if settled_in.is_some_and(|ledger| ledger <= balance.ledger) {
            Moved::Before
        } else {
            Moved::NotYet
        };

        match (came_in, went_out) {
            (Moved::Before, Moved::NotYet) => Owed::Surely,
            (Moved::NotYet, _) | (_, Moved::Before) => Owed::No,
            _ => Owed::Perhaps,
        }
    }

    fn when_moved(
        &self,
        balance: &Balance,
        transaction: Option<&Transaction>,
        moved_at: Option<Timestamp>,
    ) -> Moved {
        let ledger = transaction.and_then(|transaction| transaction.ledger);
        let recorded_at = transaction
            .and_then(|transaction| transaction.recorded_at)
            .or(moved_at);

        // Only a recently recorded ledger is believed, since an old one may never have been proved.
        let is_recent = recorded_at.is_some_and(|at| at >= self.recently());
        if is_recent && let Some(ledger) = ledger {
            return if ledger <= balance.ledger.into() {
                Moved::Before
            } else {
                Moved::NotYet
            };
        }

        if recorded_at.is_none_or(|at| at < self.read_at) {
            Moved::Before
        } else {
            Moved::Unknown
        }
    }

    fn recently(&self) -> Timestamp {
        self.read_at.minus(CLOCK_MARGIN)
    }
}

fn kept_settlement_of(escrow: &Escrow, settlements: &KeptSettlements) -> Option<u32> {
    let (contract, number) = escrow.name_on_chain()?;
    settlements.get(&(contract.to_owned(), number)).copied()
}

/// The backend's escrows often name no issuer, and a made-up contract.
fn may_be_in(escrow: &Escrow, (contract, asset): &Holding) -> bool {
    let may_be_its_contract =
        escrow.contract_id.as_ref() == Some(contract) || escrow.names_no_contract();
    let may_be_its_asset = escrow
        .named_asset()
        .is_none_or(|named| asset.is_meant_by(&named));
    escrow.is_funded() && may_be_its_contract && may_be_its_asset
}
