//! Adding the rows up. A closed period counts by its stored figures wherever those are enough.

use std::pin::pin;

use futures_util::{Stream, TryStreamExt};
use tokio::time::timeout;

use super::{
    Bookkeeper, STATEMENT_TIMEOUT, balances::Holders, groups::GroupWriter, rows::RowPage,
    scan_timed_out,
};
use crate::{
    domain::{Period, Timestamp},
    features::books::rules::{ClosedPeriod, Statement, StatementFilter, Summary, open_from},
    service::{Call, Error},
};

impl Bookkeeper {
    /// `points` are the times at which the money held is wanted as well.
    pub async fn statement(
        &self,
        call: &Call,
        filter: &StatementFilter,
        points: Vec<Timestamp>,
    ) -> Result<Statement, Error> {
        let statement = Statement::new(filter.period, points);
        self.add_up(call, filter, statement, None).await
    }

    /// Runs in a task of its own, so that a caller who hangs up still holds their turn for as long
    /// as MongoDB scans for them.
    pub async fn own_statement(
        self,
        call: Call,
        filter: StatementFilter,
    ) -> Result<Statement, Error> {
        let task = tokio::spawn(async move { self.statement(&call, &filter, Vec::new()).await });
        task.await
            .unwrap_or_else(|panic| Err(Error::Database(panic.to_string())))
    }

    /// Fills an empty statement and, if there are any, its groups.
    pub(super) async fn add_up(
        &self,
        call: &Call,
        filter: &StatementFilter,
        mut statement: Statement,
        mut groups: Option<&mut GroupWriter>,
    ) -> Result<Statement, Error> {
        let closed = self.ledger.periods(call.deadline).await?;
        let end = statement.end();

        // The opening balance needs every row before the period.
        let filter = StatementFilter {
            period: Period {
                from: None,
                to: Some(end),
            },
            ..filter.clone()
        };
        let is_for_everyone = filter.parties.is_anyone();
        let reaches_open_time = end > open_from(&closed);

        // A period's stored figures do not say whose money it was.
        let may_use_summaries = is_for_everyone && groups.is_none();
        let mut periods_to_read = Vec::new();
        for period in &closed {
            if !period.may_have_rows_in(filter.period) {
                continue;
            }
            if !may_use_summaries || statement.add_summary(period, &filter) == Summary::NeedsRows {
                periods_to_read.push(period);
            }
        }

        // A statement that ends in closed time reports the unplaced escrows as of that close.
        if is_for_everyone && let Some(last) = closed.iter().find(|period| period.to >= end) {
            statement.unplaced = last.unplaced.clone();
        }

        if periods_to_read.is_empty() && !reaches_open_time {
            return Ok(statement);
        }

        let _turn = self.scans.turn(call).await?;
        let read = async {
            let _place = self.scans.place(call).await?;

            let opened_by = self.add_openings(&closed, &filter, &mut statement, &mut groups);
            if let Some(number) = opened_by.await? {
                periods_to_read.retain(|period| period.number > number);
            }

            for period in periods_to_read {
                let stored = self.ledger.rows_of(period);
                let pages = self.stored_rows(&stored, filter.period, &filter.parties);
                add_pages(pages, &filter, &mut statement, &mut groups).await?;
            }

            if reaches_open_time {
                let with_deliveries = groups.is_some();
                let pages = self
                    .open_rows(&closed, filter.clone(), with_deliveries)
                    .await?;
                add_pages(pages, &filter, &mut statement, &mut groups).await?;
            }

            Ok(statement)
        };
        timeout(STATEMENT_TIMEOUT, read)
            .await
            .map_err(|_| scan_timed_out())?
    }

    /// Adds what the people held at the last close before the statement's period, if that is
    /// stored. Returns the number of that close.
    async fn add_openings(
        &self,
        closed: &[ClosedPeriod],
        filter: &StatementFilter,
        statement: &mut Statement,
        groups: &mut Option<&mut GroupWriter>,
    ) -> Result<Option<i32>, Error> {
        let group_by = groups.as_ref().map(|groups| groups.by);
        let Some(holders) = Holders::of(&filter.parties, group_by) else {
            return Ok(None);
        };
        let from = statement.period.from.unwrap_or(Timestamp::MIN);
        let Some(before) = closed.iter().rfind(|period| period.to <= from) else {
            return Ok(None);
        };
        if !self.has_balances(before).await? {
            return Ok(None);
        }

        let mut pages = pin!(self.balances(before, &holders));
        while let Some(mut balances) = pages.try_next().await? {
            balances.retain(|balance| filter.wants_asset(&balance.asset));

            for balance in &balances {
                statement.add_opening(&balance.asset, &balance.amount);
            }
            if let Some(groups) = groups {
                groups.add_openings(balances).await?;
            }
        }
        Ok(Some(before.number))
    }
}

async fn add_pages(
    pages: impl Stream<Item = Result<RowPage, Error>>,
    filter: &StatementFilter,
    statement: &mut Statement,
    groups: &mut Option<&mut GroupWriter>,
) -> Result<(), Error> {
    let mut pages = pin!(pages);
    while let Some(RowPage {
        mut rows, unplaced, ..
    }) = pages.try_next().await?
    {
        rows.retain(|row| filter.wants(row));

        for row in &rows {
            statement.add(row);
        }
        statement.unplaced.add(unplaced);

        if let Some(groups) = groups {
            groups.add(&rows, statement.period).await?;
        }
    }
    Ok(())
}
