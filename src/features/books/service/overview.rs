//! All that one view shows of a period, from one pass over its rows, and the digest that ties a
//! file to that view.

use std::{
    collections::BTreeMap,
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
    pin::pin,
};

use futures_util::{Stream, TryStreamExt};
use tokio::time::timeout;

use super::{
    Bookkeeper, GroupCursor, GroupPage, RowPage, STATEMENT_TIMEOUT, balances::Holders,
    scan_timed_out,
};
use crate::{
    domain::{Parties, Party, Period, Timestamp},
    features::books::rules::{
        ClosedPeriod, FiguresByAsset, Row, Statement, StatementFilter, open_from,
    },
    service::{Call, Error},
};

/// Those with later ids are left to an ordinary statement by driver.
const MAX_DRIVERS: usize = 10_000;
const MAX_EXCEPTIONS: usize = 200;

/// Stands for a set of rows, in whatever order they were read.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct RowDigest {
    last_at: Option<Timestamp>,
    sum: u64,
}

impl RowDigest {
    pub fn parse(text: &str) -> Option<Self> {
        let (millis, sum) = text.split_once('_')?;
        let last_at = match millis {
            "" => None,
            millis => Some(Timestamp::from_millis(millis.parse().ok()?)),
        };

        let sum = u64::from_str_radix(sum, 16).ok()?;
        Some(Self { last_at, sum })
    }

    /// It takes in all of the row that any figure depends on.
    pub fn add(&mut self, row: &Row) {
        let movement = &row.movement;
        let mut hasher = DefaultHasher::new();
        (row.escrow, row.at.0, movement.at.0).hash(&mut hasher);
        (<&str>::from(movement.kind), movement.amount.to_string()).hash(&mut hasher);
        (&movement.asset, movement.people.first(Party::Driver)).hash(&mut hasher);

        self.sum = self.sum.wrapping_add(hasher.finish());
        self.last_at = self.last_at.max(Some(row.at));
    }

    /// Whether the row is no later than the last of the set.
    pub fn reaches(&self, row: &Row) -> bool {
        Some(row.at) <= self.last_at
    }
}

impl fmt::Display for RowDigest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(at) = self.last_at {
            write!(f, "{}", at.0.timestamp_millis())?;
        }
        write!(f, "_{:x}", self.sum)
    }
}

#[derive(Default)]
pub struct Overview {
    pub statement: Statement,
    pub drivers: Drivers,
    pub exception_count: usize,
    /// The first of them, in order of time.
    pub exceptions: Vec<Row>,
    pub digest: RowDigest,
}

/// The figures of the drivers whose ids come first.
#[derive(Default)]
pub struct Drivers {
    figures: BTreeMap<String, FiguresByAsset>,
    has_more: bool,
}

impl Drivers {
    fn update(&mut self, id: &str, change: impl FnOnce(&mut FiguresByAsset)) {
        change(self.figures.entry(id.to_owned()).or_default());

        // A driver who is dropped once is dropped each time, so those who stay are complete.
        if self.figures.len() > MAX_DRIVERS {
            self.figures.pop_last();
            self.has_more = true;
        }
    }

    pub fn into_page(mut self) -> GroupPage {
        let next = match self.figures.last_key_value() {
            Some((last_id, _)) if self.has_more => Some(GroupCursor {
                draft: None,
                last_id: last_id.clone(),
            }),
            _ => None,
        };

        self.figures.retain(|_, assets| !assets.is_empty());
        let groups = Vec::from_iter(self.figures);
        GroupPage { groups, next }
    }
}

impl Overview {
    async fn add_pages(
        &mut self,
        pages: impl Stream<Item = Result<RowPage, Error>>,
    ) -> Result<(), Error> {
        let mut pages = pin!(pages);
        while let Some(page) = pages.try_next().await? {
            self.statement.unplaced.add(page.unplaced);
            for row in page.rows {
                self.add(row);
            }

            self.exceptions.sort_by_key(|row| row.at);
            self.exceptions.truncate(MAX_EXCEPTIONS);
        }
        Ok(())
    }

    fn add(&mut self, row: Row) {
        let period = self.statement.period;
        let Row { at, movement, .. } = &row;

        self.statement.add(&row);
        let driver = movement.people.first(Party::Driver);
        self.drivers.update(driver, |figures| {
            let asset = &movement.asset;
            let amount = &movement.amount;
            figures.book(period, *at, movement.kind, asset, amount);
        });

        if !period.contains(*at) {
            return;
        }
        self.digest.add(&row);
        if row.is_exception() {
            self.exception_count += 1;
            self.exceptions.push(row);
        }
    }

    /// Adds what each driver held at the last close before the period, if that is stored. Returns
    /// the closed periods after that one.
    async fn add_openings<'a>(
        &mut self,
        books: &Bookkeeper,
        closed: &'a [ClosedPeriod],
    ) -> Result<&'a [ClosedPeriod], Error> {
        let from = self.statement.period.from.unwrap_or(Timestamp::MIN);
        let (earlier, later) = closed.split_at(closed.partition_point(|period| period.to <= from));

        let holders = Holders::of(&Parties::default(), Some(Party::Driver));
        let (Some(before), Some(holders)) = (earlier.last(), holders) else {
            return Ok(closed);
        };
        if !books.has_balances(before).await? {
            return Ok(closed);
        }

        let mut pages = pin!(books.balances(before, &holders));
        while let Some(balances) = pages.try_next().await? {
            for balance in balances {
                self.statement.add_opening(&balance.asset, &balance.amount);
                self.drivers.update(&balance.person, |figures| {
                    figures.add_opening(&balance.asset, &balance.amount);
                });
            }
        }
        Ok(later)
    }
}

impl Bookkeeper {
    /// Everyone's money in every asset. `points` are as for a statement.
    pub async fn overview(
        &self,
        call: &Call,
        period: Period,
        points: Vec<Timestamp>,
    ) -> Result<Overview, Error> {
        let closed = self.ledger.periods(call.deadline).await?;
        let mut overview = Overview {
            statement: Statement::new(period, points),
            ..Overview::default()
        };

        // The opening balance needs the rows before the period too.
        let end = overview.statement.end();
        let until_end = Period {
            from: None,
            to: Some(end),
        };
        if let Some(last) = closed.iter().find(|period| period.to >= end) {
            overview.statement.unplaced = last.unplaced.clone();
        }

        let _turn = self.scans.turn(call).await?;
        let read = async {
            for period in overview.add_openings(self, &closed).await? {
                if period.may_have_rows_in(until_end) {
                    let stored = self.ledger.rows_of(period);
                    let pages = self.stored_rows(&stored, until_end, &Parties::default());
                    overview.add_pages(pages).await?;
                }
            }

            if end > open_from(&closed) {
                let filter = StatementFilter {
                    period: until_end,
                    ..StatementFilter::default()
                };
                let pages = self.open_rows(&closed, filter, true).await?;
                overview.add_pages(pages).await?;
            }
            Ok(overview)
        };
        timeout(STATEMENT_TIMEOUT, read)
            .await
            .map_err(|_| scan_timed_out())?
    }
}
