//! Whether a contract holds what it owes.
//!
//! A balance is read at one ledger, while money goes on moving. So the debt is added up as of that ledger:
//! without what was funded after it, and with what was settled after it.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::Duration,
};

use super::unsettled::{PAGE_SIZE, Unsettled};
use crate::{
    domain::{
        Amount, Asset, Deposit, Discrepancy, DiscrepancyKind, Effect, Escrow, Id, Timestamp,
        Transaction, TransactionKind,
    },
    features::chain::store::ChainStore,
    runtime::RoundError,
    service::step_deadline,
};

/// Other writers' clocks may be behind, and so may a node of the pool.
pub const CLOCK_MARGIN: Duration = Duration::from_secs(60);
/// At most this many pages of changed escrows are read at a time.
pub const MAX_CHANGED_PAGES: usize = 2000;

/// A contract's id, and an asset's name.
pub type Holding = (String, Asset);

/// Where a funded escrow's money went. Without its issuer, an asset's token is unknown.
pub fn holding_of(escrow: &Escrow) -> Option<Holding> {
    escrow.contract_id.clone().zip(
        escrow
            .named_asset()
            .filter(|it| it.is_exact() && escrow.is_funded()),
    )
}

pub struct Balance {
    pub amount: Amount,
    pub ledger: u32,
}

/// The two differ by what is in doubt, such as money that moved meanwhile in a ledger that its record does not name.
#[derive(Default)]
struct Debt {
    least: Amount,
    most: Amount,
}

type Debts = BTreeMap<Holding, Debt>;
/// A contract's id, and an escrow's number there.
type NameOnChain = (String, u64);

pub struct Balances {
    pub read_at: Timestamp,
    pub of: BTreeMap<Holding, Balance>,
}

#[derive(Default)]
pub struct Solvency {
    pub shortfalls: Vec<Discrepancy>,
    /// The holdings whose balance is certainly enough.
    pub covered: Vec<Holding>,
}

impl Balances {
    /// The escrows that are `under_way` may or may not be owed, because the follower is about to change them.
    pub async fn against(
        &self,
        store: &ChainStore,
        under_way: &[Id],
    ) -> Result<Solvency, RoundError> {
        let (mut debts, mut solvency) = (self.debts(store, under_way).await?, Solvency::default());
        for (
            holding @ (contract, asset),
            Balance {
                amount: balance, ..
            },
        ) in &self.of
        {
            let Debt { least: owed, most } = debts.remove(holding).unwrap_or_default();
            if *balance >= most {
                solvency.covered.push(holding.clone());
            } else if *balance < owed {
                let detail = format!(
                    "The contract holds {balance} {asset}, and its unsettled escrows add up to {owed}"
                );
                solvency.shortfalls.push(Discrepancy {
                    amount: Some(&owed - balance),
                    asset: Some(asset.clone()),
                    ..Discrepancy::in_contract(DiscrepancyKind::ContractShortfall, contract, detail)
                });
            }
        }
        Ok(solvency)
    }

    async fn debts(&self, store: &ChainStore, under_way: &[Id]) -> Result<Debts, RoundError> {
        let (mut debts, mut seen) = (BTreeMap::new(), HashSet::new());
        if self.of.is_empty() {
            return Ok(debts);
        }
        // First, because the follower lets go of an event only once its escrow shows it.
        let kept_settlements = self.add_kept(store, &mut debts).await?;
        let mut add = |escrows: Vec<Escrow>| {
            for escrow in escrows.iter().filter(|it| seen.insert(it.id)) {
                let name = escrow.contract_id.clone().zip(escrow.on_chain_id);
                let settled_in = name.and_then(|it| kept_settlements.get(&it).copied());
                self.add_debt(
                    escrow,
                    settled_in,
                    under_way.contains(&escrow.id),
                    &mut debts,
                );
            }
        };
        // In this order, so that an escrow which is settled meanwhile is met at least once.
        let mut unsettled = Unsettled::default();
        while let Some(escrows) = unsettled.next(store).await? {
            add(escrows);
        }
        let mut cursor = None;
        for _ in 0..MAX_CHANGED_PAGES {
            let changed = store
                .chain_escrows
                .scan(Some(self.recently()), cursor, PAGE_SIZE, step_deadline())
                .await?;
            add(changed.escrows);
            cursor = changed.next;
            if cursor.is_none() {
                return Ok(debts);
            }
        }
        Err("escrows changed faster than they could be read".into())
    }

    /// Goes through the events that the follower has kept. It adds their fundings, which are in the balance and must
    /// not make up for what is missing, and returns the ledgers of their settlements.
    async fn add_kept(
        &self,
        store: &ChainStore,
        debts: &mut Debts,
    ) -> Result<HashMap<NameOnChain, u32>, RoundError> {
        let (mut after, mut settlements) = (None, HashMap::new());
        loop {
            let page = store
                .discrepancies
                .waiting(after, PAGE_SIZE, step_deadline())
                .await?;
            let Some(last) = page.last() else {
                return Ok(settlements);
            };
            after = Some(last.order);
            for (events, _) in page.iter().map(|kept| kept.waiting_events()) {
                let settlement = events
                    .iter()
                    .find(|it| matches!(it.effect, Effect::Settled(_)));
                settlements.extend(
                    settlement.map(|it| ((it.contract_id.clone(), it.on_chain_id), it.ledger)),
                );
                for funding in &events {
                    let Effect::Funded(Ok(Deposit { amount, asset, .. })) = &funding.effect else {
                        continue;
                    };
                    let asset = Asset::canonical(&asset.code, asset.issuer.as_deref());
                    let holding = (funding.contract_id.clone(), asset);
                    let Some(Balance { ledger, .. }) = self.of.get(&holding) else {
                        continue;
                    };
                    // It is in doubt, because an escrow that is not tied yet may record it too.
                    if funding.ledger <= *ledger && settlement.is_none_or(|it| it.ledger > *ledger)
                    {
                        debts.entry(holding).or_default().most += amount;
                    }
                }
            }
        }
    }

    fn recently(&self) -> Timestamp {
        self.read_at.minus(CLOCK_MARGIN)
    }

    /// `settled_in` is the ledger of a settlement that the escrow does not show yet.
    fn add_debt(
        &self,
        escrow: &Escrow,
        settled_in: Option<u32>,
        is_under_way: bool,
        debts: &mut Debts,
    ) {
        let Some((holding, balance)) = holding_of(escrow).and_then(|it| self.of.get_key_value(&it))
        else {
            return;
        };
        // Whether the balance shows this movement, if that can be told.
        let shows = |entry: Option<&Transaction>, moved_at: Option<Timestamp>| {
            let recorded_at = entry.and_then(|it| it.recorded_at).or(moved_at);
            // Only a recent ledger is believed, since an old one may never have been proved.
            match entry
                .and_then(|it| it.ledger)
                .filter(|_| recorded_at >= Some(self.recently()))
            {
                Some(ledger) => Some(ledger <= balance.ledger.into()),
                None => (recorded_at < Some(self.read_at)).then_some(true),
            }
        };
        let came_in = shows(escrow.latest(TransactionKind::Fund), escrow.funded_at());
        let went_out = match escrow.state.is_held() {
            true => Some(settled_in.is_some_and(|ledger| ledger <= balance.ledger)),
            false => shows(escrow.settling_transaction(), escrow.settled_at()),
        };
        let debt = debts.entry(holding.clone()).or_default();
        if came_in == Some(true) && went_out == Some(false) && !is_under_way {
            debt.least += &escrow.amount;
        }
        if came_in != Some(false) && went_out != Some(true) {
            debt.most += &escrow.amount;
        }
    }
}
