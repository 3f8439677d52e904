//! What each person held at the end of a closed period, so that a later statement needs none of its
//! rows.
//!
//! The balances follow from the closed rows alone, and always in the same way. So any number of
//! instances may write them at once, and one may go on where another died.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem::take,
    pin::pin,
};

use futures_util::{Stream, TryStreamExt};
use serde::{Deserialize, Serialize};
use serde_with::{As, DisplayFromStr};

use super::Bookkeeper;
use crate::{
    domain::{Amount, Asset, Parties, Party, People, Period, Timestamp, canonical_user_id},
    features::books::{rules::ClosedPeriod, store::SortedRows},
    service::Error,
};

/// With more balances than this, those so far are stored. So one may be stored in several parts,
/// which add up. Writers with different limits would store different parts under the same keys.
const MAX_IN_MEMORY: usize = 50_000;
const BALANCES_PER_WRITE: usize = 5000;
/// The key of the [`Complete`] mark. It sorts after every balance's key.
const COMPLETE_KEY: &str = "whole";

/// The ways in which a row counts for a person.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Role {
    Customer,
    Driver,
    Either,
    FirstCustomer,
    FirstDriver,
}

#[derive(Serialize, Deserialize)]
pub struct Balance {
    role: Role,
    pub person: String,
    pub asset: Asset,
    #[serde(with = "As::<DisplayFromStr>")]
    pub amount: Amount,
}

/// It is stored last, so a period that has it has all its balances.
#[derive(Serialize, Deserialize)]
struct Complete {
    at: Timestamp,
}

/// The start that the keys of some balances share.
pub struct Holders(String);

impl Holders {
    /// None if no stored balances answer such a statement.
    pub fn of(parties: &Parties, group_by: Option<Party>) -> Option<Self> {
        let person = |role, id: &str| Self::person(role, &canonical_user_id(id));

        match (
            group_by,
            &parties.customer,
            &parties.driver,
            &parties.caller,
        ) {
            (Some(Party::Customer), None, None, None) => Some(Self::all(Role::FirstCustomer)),
            (Some(Party::Driver), None, None, None) => Some(Self::all(Role::FirstDriver)),
            (None, Some(id), None, None) => Some(person(Role::Customer, id)),
            (None, None, Some(id), None) => Some(person(Role::Driver, id)),
            (None, None, None, Some(id)) => Some(person(Role::Either, id)),
            _ => None,
        }
    }

    fn all(role: Role) -> Self {
        Self(format!("{role:?} "))
    }

    fn person(role: Role, id: &str) -> Self {
        Self(format!("{role:?} {} ", hex::encode(id)))
    }
}

/// Everyone for whom a row of these people counts, each once in each role.
fn holders_of(people: &People) -> BTreeSet<(Role, &str)> {
    let mut holders = BTreeSet::from([
        (Role::FirstCustomer, people.first(Party::Customer)),
        (Role::FirstDriver, people.first(Party::Driver)),
    ]);

    for (role, ids) in [
        (Role::Customer, &people.customers),
        (Role::Driver, &people.drivers),
    ] {
        for id in ids {
            holders.insert((role, id));
            holders.insert((Role::Either, id));
        }
    }
    holders
}

struct BalanceWriter {
    destination: SortedRows,
    /// None of them is zero.
    sums: BTreeMap<(Role, String, Asset), Amount>,
    stored: u64,
}

impl BalanceWriter {
    async fn add(&mut self, balance: Balance) -> Result<(), Error> {
        let key = (balance.role, balance.person, balance.asset);
        let sum = match self.sums.remove(&key) {
            Some(earlier) => &earlier + &balance.amount,
            None => balance.amount,
        };
        if !sum.is_zero() {
            self.sums.insert(key, sum);
        }

        if self.sums.len() > MAX_IN_MEMORY {
            self.flush().await?;
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), Error> {
        let mut batch = Vec::new();

        for ((role, person, asset), amount) in take(&mut self.sums) {
            let Holders(start) = Holders::person(role, &person);
            let key = format!("{start}{}", self.stored);
            self.stored += 1;

            batch.push((
                key,
                Balance {
                    role,
                    person,
                    asset,
                    amount,
                },
            ));
            if batch.len() == BALANCES_PER_WRITE {
                self.destination.put(take(&mut batch)).await?;
            }
        }

        Ok(self.destination.put(batch).await?)
    }
}

impl Bookkeeper {
    pub(super) async fn has_balances(&self, period: &ClosedPeriod) -> Result<bool, Error> {
        let stored = self.ledger.balances_of(period);
        let marks = stored.read::<Complete>(COMPLETE_KEY.."~", &Parties::default());

        Ok(!marks.try_concat().await?.is_empty())
    }

    /// What these people held at the end of a period that has its balances.
    pub(super) fn balances(
        &self,
        period: &ClosedPeriod,
        Holders(start): &Holders,
    ) -> impl Stream<Item = Result<Vec<Balance>, Error>> + use<> {
        let end = format!("{start}~");
        let stored = self.ledger.balances_of(period);

        self.scans
            .paced(stored.read(start..&end, &Parties::default()))
    }

    /// Stores the balances of the latest periods, as far back as they lack them.
    pub(super) async fn add_missing_balances(&self, closed: &[ClosedPeriod]) -> Result<(), Error> {
        let mut complete = closed.len();
        while complete > 0 && !self.has_balances(&closed[complete - 1]).await? {
            complete -= 1;
        }

        for position in complete..closed.len() {
            self.store_balances(closed[..position].last(), &closed[position])
                .await?;
        }
        Ok(())
    }

    async fn store_balances(
        &self,
        previous: Option<&ClosedPeriod>,
        period: &ClosedPeriod,
    ) -> Result<(), Error> {
        let everyone = Parties::default();
        let mut writer = BalanceWriter {
            destination: self.ledger.balances_of(period),
            sums: BTreeMap::new(),
            stored: 0,
        };

        if let Some(previous) = previous {
            let carried = self
                .ledger
                .balances_of(previous)
                .read(""..COMPLETE_KEY, &everyone);
            let mut pages = pin!(self.scans.paced(carried));
            while let Some(page) = pages.try_next().await? {
                for balance in page {
                    writer.add(balance).await?;
                }
            }
        }

        let rows = self.ledger.rows_of(period);
        let mut pages = pin!(self.stored_rows(&rows, Period::default(), &everyone));
        while let Some(page) = pages.try_next().await? {
            for row in page.rows {
                let movement = row.movement;
                for (role, person) in holders_of(&movement.people) {
                    let change = Balance {
                        role,
                        person: person.to_owned(),
                        asset: movement.asset.clone(),
                        amount: movement.kind.effect(&movement.amount),
                    };
                    writer.add(change).await?;
                }
            }
        }
        writer.flush().await?;

        let mark = Complete {
            at: Timestamp::now(),
        };
        Ok(writer
            .destination
            .put([(COMPLETE_KEY.to_owned(), mark)])
            .await?)
    }
}
