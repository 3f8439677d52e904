//! Which escrows a list should hold, and its pages.

use std::{fmt, str::FromStr};

use super::{
    delivery::{Delivery, Party, People},
    record::Escrow,
    state::State,
};
use crate::domain::value::{Asset, Id, Timestamp, TxHash};

/// `from` is inclusive, and `to` exclusive.
#[derive(Clone, Copy, Debug, Default)]
pub struct Period {
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
}

impl Period {
    pub fn is_all_time(self) -> bool {
        self.from.is_none() && self.to.is_none()
    }

    /// Its start, and the end of each of `steps` equal parts. None unless it has both ends.
    pub fn divide(self, steps: u32) -> Option<Vec<Timestamp>> {
        let from = self.from?;
        let to = self.to?;
        let length = to.0.saturating_duration_since(from.0);

        let bounds = (0..=steps).map(|step| from.plus(length * step / steps.max(1)));
        Some(bounds.collect())
    }

    pub fn contains(self, time: Timestamp) -> bool {
        self.from.is_none_or(|from| from <= time) && self.to.is_none_or(|to| time < to)
    }
}

/// Whom an escrow's delivery must name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Parties {
    pub customer: Option<String>,
    pub driver: Option<String>,
    /// Must be a customer or a driver. It is set for a caller who may see only their own escrows.
    pub caller: Option<String>,
}

impl Parties {
    pub fn is_anyone(&self) -> bool {
        *self == Self::default()
    }

    pub fn are_among(&self, people: &People) -> bool {
        let is_customer = |id: &str| people.include(id, Party::Customer);
        let is_driver = |id: &str| people.include(id, Party::Driver);
        let is_either = |id: &str| is_customer(id) || is_driver(id);

        self.customer.as_deref().is_none_or(is_customer)
            && self.driver.as_deref().is_none_or(is_driver)
            && self.caller.as_deref().is_none_or(is_either)
    }
}

#[derive(Clone, Debug, Default)]
pub struct EscrowFilter {
    pub state: Option<State>,
    pub hash: Option<TxHash>,
    /// Its present one, or its former.
    pub contract_id: Option<String>,
    pub tracking_number: Option<String>,
    pub payer: Option<String>,
    /// Whether it holds money although its parcel was delivered.
    pub is_awaiting_release: Option<bool>,
    pub asset: Option<Asset>,
    pub parties: Parties,
    pub ids: Option<Vec<Id>>,
    pub is_overdue: Option<bool>,
    pub created: Period,
}

impl EscrowFilter {
    /// Checks the conditions that depend on the stored layout, which a query can only narrow down.
    pub fn keeps(&self, escrow: &Escrow, delivery: Option<&Delivery>, now: Timestamp) -> bool {
        let is_awaiting = escrow.is_held() && delivery.is_some_and(Delivery::was_delivered);
        if self
            .is_awaiting_release
            .is_some_and(|wanted| wanted != is_awaiting)
        {
            return false;
        }
        if let Some(wanted) = &self.state
            && *wanted != escrow.state
        {
            return false;
        }
        if let Some(wanted) = &self.asset
            && !escrow
                .named_asset()
                .is_some_and(|asset| wanted.finds(&asset))
        {
            return false;
        }

        let is_overdue = escrow.is_held() && escrow.expires_at.is_some_and(|expiry| expiry < now);
        self.is_overdue.is_none_or(|wanted| wanted == is_overdue)
    }
}

/// The last escrow that a page looked at.
#[derive(Clone, Copy)]
pub struct ListCursor {
    /// Its time in the order of that list.
    pub time: Option<Timestamp>,
    pub id: Id,
}

impl fmt::Display for ListCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.id)?;
        if let Some(time) = self.time {
            write!(f, "_{}", time.0.timestamp_millis())?;
        }
        Ok(())
    }
}

impl FromStr for ListCursor {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (id, time) = match text.split_once('_') {
            Some((id, millis)) => {
                let millis = millis.parse().map_err(drop)?;
                (id, Some(Timestamp::from_millis(millis)))
            }
            None => (text, None),
        };

        let id = id.parse().map_err(drop)?;
        Ok(Self { time, id })
    }
}

#[derive(Default)]
pub struct ListPage {
    pub escrows: Vec<Escrow>,
    /// The ids of those that may belong on this page, but cannot be read.
    pub unreadable: Vec<String>,
    pub next: Option<ListCursor>,
}
