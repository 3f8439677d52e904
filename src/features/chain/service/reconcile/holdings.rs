//! Each contract's balance of each asset, against what the books say that it owes.

use std::collections::{BTreeMap, BTreeSet};

use super::solvency::{Balance, Balances, Debts, Holding, holding_of};
use crate::{
    domain::{Amount, Asset, Discrepancy, DiscrepancyKind, Escrow, Id, Timestamp},
    features::chain::{
        rules::RaisedDiscrepancy,
        service::{
            error::WorkError,
            matching::{Records, Search},
        },
        stellar::{Chain, StoredRecord, background_deadline},
        store::{BalanceFigures, ChainStore},
    },
};

/// A surplus names this many of the records that may explain it.
const MAX_NAMED: usize = 20;

pub struct Holdings<'a> {
    store: &'a ChainStore,
    chain: &'a Chain,
    /// Those whose balance is read.
    watched: BTreeSet<Holding>,
    /// Those in which money is owed, until their balance is found to be enough.
    uncovered: BTreeSet<Holding>,
    /// Codes are stored in upper case, so a record is the surest way to an asset's token.
    tokens: BTreeMap<Asset, String>,
    /// The contract and the held record of each escrow that cannot be read.
    unreadable: BTreeMap<Id, (String, StoredRecord)>,
    /// By how much each balance exceeds what is surely owed. No surplus can be greater.
    room_for_surplus: BTreeMap<Holding, Amount>,
    pub figures: Vec<BalanceFigures>,
}

impl<'a> Holdings<'a> {
    pub fn new(store: &'a ChainStore, chain: &'a Chain) -> Self {
        let mut watched = BTreeSet::new();
        for contract in &chain.config.contracts {
            for asset in &chain.config.assets {
                watched.insert((contract.clone(), canonical(asset)));
            }
        }
        Self {
            store,
            chain,
            watched,
            uncovered: BTreeSet::new(),
            tokens: BTreeMap::new(),
            unreadable: BTreeMap::new(),
            room_for_surplus: BTreeMap::new(),
            figures: Vec::new(),
        }
    }

    /// If the operator lists no assets, every asset that an escrow has been in counts as listed.
    pub fn add(&mut self, contract: &str, asset: &Asset) {
        let config = &self.chain.config;
        if config.assets.is_empty() && config.lists(contract) {
            self.watched.insert((contract.to_owned(), asset.clone()));
        }
    }

    pub fn note_escrow(&mut self, escrow: &Escrow) {
        let config = &self.chain.config;
        if let Some(contract) = config.contract_of(escrow)
            && let Some(asset) = escrow.named_asset()
            && asset.is_exact()
            && escrow.is_funded()
        {
            self.add(contract, &asset);
        }

        if let Some((contract, asset)) = holding_of(escrow)
            && escrow.state.is_held()
            && config.lists(&contract)
        {
            self.uncovered.insert((contract, asset));
        }
    }

    /// Such an escrow is raised by itself, so its money is not a surplus as well.
    pub fn note_unreadable(&mut self, id: Id, contract: &str, record: StoredRecord) {
        self.unreadable.insert(id, (contract.to_owned(), record));
    }

    pub fn note_token(&mut self, escrow: &Escrow, record: &StoredRecord) {
        if let Some(asset) = escrow.named_asset()
            && !self.tokens.contains_key(&asset)
            && record.is_in(&asset)
        {
            self.tokens.insert(asset, record.token());
        }
    }

    /// Whether the balance that this shortfall is about has not been found to be enough.
    pub fn may_still_lack(&self, shortfall: &Discrepancy) -> bool {
        holding_in(shortfall).is_some_and(|holding| self.uncovered.contains(&holding))
    }

    /// The most that can be left of this surplus, if its balance was read.
    pub fn most_left_of(&self, surplus: &Discrepancy) -> Option<&Amount> {
        self.room_for_surplus.get(&holding_in(surplus)?)
    }

    pub async fn read_balances(&self) -> Result<Balances, WorkError> {
        let read_at = Timestamp::now();
        let mut by_holding = BTreeMap::new();

        for holding in self.watched.union(&self.uncovered) {
            let (contract, asset) = holding;
            let listed = self
                .chain
                .config
                .assets
                .iter()
                .find(|listed| canonical(listed) == *asset);
            let derived_token = self
                .chain
                .token_of(listed.unwrap_or(asset), background_deadline())
                .await?;
            let recorded_token = self.tokens.get(asset);
            let Some(token) = recorded_token.or(derived_token.as_ref()) else {
                continue;
            };

            let (amount, ledger) = self
                .chain
                .balance(contract, token, background_deadline())
                .await?;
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

    /// Returns the shortfalls and the surpluses. `standing` has those that were raised before.
    pub async fn compare(
        &mut self,
        balances: &Balances,
        mut debts: Debts,
        standing: &[RaisedDiscrepancy],
    ) -> Result<Vec<Discrepancy>, WorkError> {
        let mut findings = Vec::new();

        for (holding, balance) in &balances.by_holding {
            let balance = &balance.amount;
            let debt = debts.remove(holding).unwrap_or_default();
            let mut explained = &debt.most + &debt.unplaced;
            for (contract, record) in self.unreadable.values() {
                if *contract == holding.0 && record.is_in(&holding.1) {
                    explained += &record.amount();
                }
            }

            if *balance >= debt.most {
                self.uncovered.remove(holding);
            }
            let room = (balance - &debt.least).max(Amount::default());
            self.room_for_surplus.insert(holding.clone(), room);
            if *balance < debt.least {
                findings.push(shortfall(holding, balance, &debt.least));
            }
            if *balance > explained && self.watched.contains(holding) {
                findings.push(self.surplus(holding, balance, &explained, standing).await?);
            }

            let (contract, asset) = holding.clone();
            self.figures.push(BalanceFigures {
                contract_id: contract,
                asset,
                balance: balance.clone(),
                debt: explained,
            });
        }
        Ok(findings)
    }

    async fn surplus(
        &self,
        (contract, asset): &Holding,
        balance: &Amount,
        owed: &Amount,
        standing: &[RaisedDiscrepancy],
    ) -> Result<Discrepancy, WorkError> {
        let detail = format!(
            "The contract holds {balance} {asset}, and its unsettled escrows and unrecorded \
             fundings add up to {owed}"
        );
        let mut surplus = Discrepancy {
            amount: Some(balance - owed),
            asset: Some(asset.clone()),
            ..Discrepancy::in_contract(DiscrepancyKind::ContractSurplus, contract, detail)
        };

        // The search takes many calls, so it is not repeated for a surplus that is known.
        let is_known = |old: &&RaisedDiscrepancy| {
            old.covers(&surplus)
                || (old.is_about_same_holding(&surplus) && old.subject.amount == surplus.amount)
        };
        if let Some(old) = standing.iter().find(is_known) {
            surplus.detail = old.subject.detail.clone();
            return Ok(surplus);
        }

        let records = Search::new(self.store, self.chain, contract)
            .unexplained_records(asset)
            .await?;
        surplus.detail = format!("{}. {}", surplus.detail, name_records(&records));
        Ok(surplus)
    }
}

fn name_records(records: &Records) -> String {
    let names: Vec<String> = records
        .iter()
        .take(MAX_NAMED)
        .map(|(number, record)| format!("number {number} ({})", record.amount()))
        .collect();
    let names = names.join(", ");

    match records.len() {
        0 => "No held record was found that explains it, and anyone can send money to a contract"
            .to_owned(),
        1..=MAX_NAMED => format!("No unsettled escrow explains the held {names}"),
        count => format!("No unsettled escrow explains {count} held records, among them {names}"),
    }
}

fn holding_in(finding: &Discrepancy) -> Option<Holding> {
    finding.contract_id.clone().zip(finding.asset.clone())
}

fn canonical(asset: &Asset) -> Asset {
    Asset::canonical(&asset.code, asset.issuer.as_deref())
}

fn shortfall((contract, asset): &Holding, balance: &Amount, owed: &Amount) -> Discrepancy {
    let detail =
        format!("The contract holds {balance} {asset}, and its unsettled escrows add up to {owed}");
    Discrepancy {
        amount: Some(owed - balance),
        asset: Some(asset.clone()),
        ..Discrepancy::in_contract(DiscrepancyKind::ContractShortfall, contract, detail)
    }
}
