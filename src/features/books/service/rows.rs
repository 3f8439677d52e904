//! The rows of the books: closed ones as they are stored, and open ones as they follow from the escrows.

use std::{pin::pin, time::Duration};

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, timeout};

use super::{Bookkeeper, DRAFT_LIFETIME, STATEMENT_TIMEOUT, scans::hold_turn};
use crate::{
    domain::{Id, Parties, Period, Stamp, Timestamp},
    features::books::{
        rules::{ClosedPeriod, Row, StatementFilter, open_from, open_rows},
        store::{Booked, SortedRows},
    },
    service::{Call, Error},
};

const PAGE_TIMEOUT: Duration = Duration::from_secs(10);
/// A file with more open rows than this is sorted by MongoDB.
const MAX_SORTED_IN_MEMORY: usize = 5000;

#[derive(Default)]
pub struct RowPage {
    pub rows: Vec<Row>,
    /// The escrows whose record lacks an amount, a date, or who got what.
    pub unplaced: Vec<String>,
}

/// Puts rows on a shelf so that they come back in order of time, and otherwise as they were put.
pub struct RowWriter {
    pub shelf: SortedRows,
    pub count: u64,
}

impl RowWriter {
    pub fn on(shelf: SortedRows) -> Self {
        Self { shelf, count: 0 }
    }

    pub async fn put(&mut self, rows: &[Row]) -> Result<(), Error> {
        let keyed = (self.count..)
            .zip(rows)
            .map(|(position, row)| (format!("{}{position:09x}", time_key(row.at)), row));
        self.count += rows.len() as u64;
        Ok(self.shelf.put(keyed).await?)
    }
}

/// Text that sorts as the times do, also before 1970.
fn time_key(at: Timestamp) -> String {
    format!(
        "{:016x}",
        at.0.timestamp_millis().cast_unsigned() ^ (1 << 63)
    )
}

impl Bookkeeper {
    /// A shelf's rows within this period, in order of time.
    pub(super) fn shelved_rows(
        &self,
        shelf: &SortedRows,
        period: Period,
        parties: &Parties,
    ) -> impl Stream<Item = Result<RowPage, Error>> + use<> {
        let [from, to] = [
            period.from.unwrap_or(Timestamp::MIN),
            period.to.unwrap_or(Timestamp::MAX),
        ]
        .map(time_key);
        self.scans
            .paced(shelf.read(&from..&to, parties))
            .map_ok(|rows| RowPage {
                rows,
                ..RowPage::default()
            })
    }

    /// All that the writer has put, in order of time. It fails if any is gone, as when a draft has expired.
    pub(super) fn written_rows(
        &self,
        writer: &RowWriter,
    ) -> impl Stream<Item = Result<RowPage, Error>> + use<> {
        let pages =
            Box::pin(self.shelved_rows(&writer.shelf, Period::default(), &Parties::default()));
        stream::try_unfold((pages, writer.count), |(mut pages, left)| async move {
            match pages.try_next().await? {
                Some(page) => {
                    let left = left.saturating_sub(page.rows.len() as u64);
                    Ok(Some((page, (pages, left))))
                }
                None if left == 0 => Ok(None),
                None => Err(Error::Database(
                    "some of the stored rows are gone".to_owned(),
                )),
            }
        })
    }

    /// The wanted rows of open time, escrow by escrow. Without `with_deliveries`, their people may be incomplete.
    pub(super) async fn open_rows(
        &self,
        closed: &[ClosedPeriod],
        filter: StatementFilter,
        with_deliveries: bool,
    ) -> Result<impl Stream<Item = Result<RowPage, Error>> + use<>, Error> {
        let (from, escrows) = (open_from(closed), self.store.escrows.clone());
        let pages = self
            .scans
            .paced(self.ledger.pass(closed, &filter.parties).await?);
        Ok(pages.and_then(move |booked| {
            let (mut page, escrows, filter) = (
                subtract(booked, from, &filter),
                escrows.clone(),
                filter.clone(),
            );
            async move {
                page.rows
                    .retain(|row| !filter.only_exceptions || row.is_exception());
                if with_deliveries || !filter.parties.is_anyone() {
                    let mut ids: Vec<Id> = page.rows.iter().filter_map(|it| it.delivery).collect();
                    ids.dedup();
                    let deliveries = escrows
                        .deliveries(ids, Instant::now() + PAGE_TIMEOUT)
                        .await?;
                    for row in &mut page.rows {
                        row.delivery
                            .and_then(|id| deliveries.get(&id))
                            .inspect(|delivery| row.complete(delivery));
                    }
                }
                page.rows.retain(|row| filter.wants(row));
                Ok(page)
            }
        }))
    }

    /// The rows of a file, in order of time.
    pub async fn movements(
        &self,
        call: &Call,
        filter: StatementFilter,
    ) -> Result<impl Stream<Item = Result<RowPage, Error>> + use<>, Error> {
        let turn = self.scans.turn(call).await?;
        let closed = self.ledger.periods(call.deadline).await?;
        let (books, wanted, asked) = (self.clone(), filter.clone(), filter.clone());
        let touched: Vec<SortedRows> = closed
            .iter()
            .filter(|it| touches(filter.period, it))
            .map(|it| self.ledger.rows_of(it))
            .collect();
        let closed_rows = stream::iter(touched)
            .flat_map(move |shelf| books.shelved_rows(&shelf, asked.period, &asked.parties));
        let is_open = filter.period.to.is_none_or(|to| to > open_from(&closed));
        let open_rows =
            stream::iter(is_open.then(|| self.clone().sorted_open_rows(closed, filter)))
                .then(|sorting| sorting);
        Ok(closed_rows
            .chain(open_rows.try_flatten())
            .map_ok(move |mut page| {
                let _held_by_the_stream = &turn;
                page.rows.retain(|row| wanted.wants(row));
                page
            }))
    }

    /// How many of a file's rows are late or reverse another, and the first of them.
    pub async fn exceptions(
        &self,
        call: &Call,
        filter: StatementFilter,
        limit: usize,
    ) -> Result<(usize, Vec<Row>), Error> {
        let add = |(count, mut first): (usize, Vec<Row>), mut page: RowPage| async move {
            let count = count + page.rows.len();
            first.append(&mut page.rows);
            first.truncate(limit);
            Ok((count, first))
        };
        let filter = StatementFilter {
            only_exceptions: true,
            ..filter
        };
        let read = timeout(
            STATEMENT_TIMEOUT,
            self.movements(call, filter)
                .await?
                .try_fold((0, Vec::new()), add),
        );
        read.await
            .map_err(|_| Error::Database("the escrows were not read in time".to_owned()))?
    }

    /// All rows of one closed period.
    pub async fn period_rows(
        &self,
        call: &Call,
        period: &ClosedPeriod,
    ) -> Result<impl Stream<Item = Result<RowPage, Error>> + use<>, Error> {
        let turn = self.scans.turn(call).await?;
        let rows = self.shelved_rows(
            &self.ledger.rows_of(period),
            Period::default(),
            &Parties::default(),
        );
        Ok(hold_turn(turn, rows))
    }

    async fn sorted_open_rows(
        self,
        closed: Vec<ClosedPeriod>,
        filter: StatementFilter,
    ) -> Result<impl Stream<Item = Result<RowPage, Error>>, Error> {
        let mut writer = RowWriter::on(self.ledger.draft(Stamp::now().id, DRAFT_LIFETIME));
        let (mut last, mut pages) = (
            RowPage::default(),
            pin!(self.open_rows(&closed, filter, true).await?),
        );
        while let Some(page) = pages.try_next().await? {
            last.unplaced.extend(page.unplaced);
            last.rows.extend(page.rows);
            if last.rows.len() > MAX_SORTED_IN_MEMORY || writer.count > 0 {
                writer.put(&std::mem::take(&mut last.rows)).await?;
            }
        }
        last.rows.sort_by_key(|row| row.at);
        let drafted = self.written_rows(&writer);
        Ok(drafted.chain(stream::once(async move {
            if writer.count > 0 {
                // If this fails, the draft expires by itself.
                writer.shelf.clear().await.ok();
            }
            Ok(last)
        })))
    }
}

pub fn touches(period: Period, closed: &ClosedPeriod) -> bool {
    closed.row_times.is_some_and(|(first, last)| {
        Some(last) >= period.from && period.to.is_none_or(|to| first < to)
    })
}

fn subtract(booked: Vec<Booked>, open_from: Timestamp, filter: &StatementFilter) -> RowPage {
    let mut page = RowPage::default();
    for Booked {
        record,
        record_digest,
        closed_rows,
    } in booked
    {
        match record.transpose() {
            Err(id) => page.unplaced.push(id),
            Ok(record) => {
                let open = open_rows(record.as_ref(), closed_rows, open_from);
                let unplaced =
                    record.filter(|it| !open.is_whole && filter.wants_asset(&it.booked_asset()));
                page.unplaced.extend(unplaced.map(|it| it.id.to_string()));
                let is_wanted = |row: &Row| filter.period.contains(row.at);
                let record_digest =
                    record_digest.filter(|_| open.is_whole && open.rows.iter().all(is_wanted));
                page.rows
                    .extend(open.rows.into_iter().filter(is_wanted).map(|row| Row {
                        record_digest,
                        ..row
                    }));
            }
        }
    }
    page
}
