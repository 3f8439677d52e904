//! Which escrows a list should hold, and its pages.

use std::{fmt, str::FromStr};

use super::{
    delivery::{Party, People},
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
        let (from, to) = self.from.zip(self.to)?;
        let length = to.0.saturating_duration_since(from.0);
        Some(
            (0..=steps)
                .map(|step| from.plus(length * step / steps.max(1)))
                .collect(),
        )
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
    /// As either. Set for a caller who may see only their own.
    pub caller: Option<String>,
}

impl Parties {
    pub fn is_anyone(&self) -> bool {
        *self == Self::default()
    }

    pub fn are_among(&self, people: &People) -> bool {
        self.customer
            .as_ref()
            .is_none_or(|id| people.include(id, Party::Customer))
            && self
                .driver
                .as_ref()
                .is_none_or(|id| people.include(id, Party::Driver))
            && self.caller.as_ref().is_none_or(|id| {
                people.include(id, Party::Customer) || people.include(id, Party::Driver)
            })
    }
}

#[derive(Clone, Debug, Default)]
pub struct EscrowFilter {
    pub state: Option<State>,
    pub hash: Option<TxHash>,
    pub contract_id: Option<String>,
    pub asset: Option<Asset>,
    pub parties: Parties,
    pub ids: Option<Vec<Id>>,
    pub is_overdue: Option<bool>,
    pub created: Period,
}

impl EscrowFilter {
    /// The conditions that a query can only narrow down, because they depend on the layout.
    pub fn keeps(&self, escrow: &Escrow, now: Timestamp) -> bool {
        let is_overdue = escrow.is_held() && escrow.expires_at.is_some_and(|expiry| expiry < now);
        self.state
            .as_ref()
            .is_none_or(|state| *state == escrow.state)
            && self
                .asset
                .as_ref()
                .is_none_or(|wanted| escrow.named_asset().is_some_and(|it| wanted.finds(&it)))
            && self.is_overdue.is_none_or(|wanted| wanted == is_overdue)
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
        self.time
            .iter()
            .try_for_each(|time| write!(f, "_{}", time.0.timestamp_millis()))
    }
}

impl FromStr for ListCursor {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (id, millis) = text
            .split_once('_')
            .map_or((text, None), |(id, millis)| (id, Some(millis)));
        let millis = millis.map(str::parse).transpose().map_err(drop)?;
        Ok(Self {
            time: millis.map(|millis| Timestamp(bson::DateTime::from_millis(millis))),
            id: id.parse().map_err(drop)?,
        })
    }
}

#[derive(Default)]
pub struct ListPage {
    pub escrows: Vec<Escrow>,
    /// The ids of those that may belong on this page, but cannot be read.
    pub unreadable: Vec<String>,
    pub next: Option<ListCursor>,
}
