//! Adding the rows up. A closed period counts by its stored figures wherever those are enough.

use std::pin::pin;

use futures_util::{Stream, TryStreamExt};
use tokio::time::timeout;

use super::{
    Bookkeeper, STATEMENT_TIMEOUT,
    groups::GroupWriter,
    rows::{RowPage, touches},
};
use crate::{
    domain::{Period, Timestamp},
    features::books::rules::{Statement, StatementFilter, open_from},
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
        self.add_up(call, filter, Statement::new(filter.period, points), None)
            .await
    }

    /// A task of its own keeps the caller's turn while MongoDB scans for them, even if they have hung up.
    pub async fn own_statement(
        self,
        call: Call,
        filter: StatementFilter,
    ) -> Result<Statement, Error> {
        let task = tokio::spawn(async move { self.statement(&call, &filter, Vec::new()).await });
        task.await
            .unwrap_or_else(|panic| Err(Error::Database(panic.to_string())))
    }

    pub(super) async fn add_up(
        &self,
        call: &Call,
        filter: &StatementFilter,
        mut statement: Statement,
        mut groups: Option<&mut GroupWriter>,
    ) -> Result<Statement, Error> {
        let (closed, end) = (self.ledger.periods(call.deadline).await?, statement.end());
        // The opening balance needs every row before the period.
        let filter = StatementFilter {
            period: Period {
                from: None,
                to: Some(end),
            },
            ..filter.clone()
        };
        let (is_everyones, is_open) = (filter.parties.is_anyone(), end > open_from(&closed));
        let mut in_detail: Vec<_> = closed
            .iter()
            .filter(|it| touches(filter.period, it))
            .collect();
        in_detail
            .retain(|it| !(is_everyones && groups.is_none() && statement.add_whole(it, &filter)));
        if let Some(last) = closed.iter().find(|it| it.to >= end && is_everyones) {
            statement.unplaced = last.unplaced.clone();
        }
        if in_detail.is_empty() && !is_open {
            return Ok(statement);
        }

        let _turn = self.scans.turn(call).await?;
        let read = async {
            for period in in_detail {
                let rows =
                    self.shelved_rows(&self.ledger.rows_of(period), filter.period, &filter.parties);
                add_all(rows, &filter, &mut statement, &mut groups).await?;
            }
            if is_open {
                let rows = self
                    .open_rows(&closed, filter.clone(), groups.is_some())
                    .await?;
                add_all(rows, &filter, &mut statement, &mut groups).await?;
            }
            Ok(statement)
        };
        timeout(STATEMENT_TIMEOUT, read)
            .await
            .map_err(|_| Error::Database("the escrows were not read in time".to_owned()))?
    }
}

async fn add_all(
    pages: impl Stream<Item = Result<RowPage, Error>>,
    filter: &StatementFilter,
    statement: &mut Statement,
    groups: &mut Option<&mut GroupWriter>,
) -> Result<(), Error> {
    let mut pages = pin!(pages);
    while let Some(RowPage { mut rows, unplaced }) = pages.try_next().await? {
        rows.retain(|row| filter.wants(row));
        rows.iter().for_each(|row| statement.add(row));
        statement.unplaced.add(unplaced);
        if let Some(groups) = groups {
            groups.add(&rows, statement.period).await?;
        }
    }
    Ok(())
}
