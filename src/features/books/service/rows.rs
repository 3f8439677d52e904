//! The rows of the books: closed ones as they are stored, and open ones as they follow from the
//! escrows.

use std::{mem::take, pin::pin, time::Duration};

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, timeout};

use super::{Bookkeeper, DRAFT_LIFETIME, STATEMENT_TIMEOUT, scan_timed_out, scans::hold_turn};
use crate::{
    domain::{Id, Parties, Period, Stamp, Timestamp},
    features::books::{
        rules::{ClosedPeriod, Row, StatementFilter, open_from, open_rows},
        store::{Booked, Scope, SortedRows, Version},
    },
    service::{Call, Error},
    store::{Escrows, driver::patiently},
};

const PAGE_TIMEOUT: Duration = Duration::from_secs(10);
/// A file with more open rows than this is sorted by MongoDB.
const MAX_SORTED_IN_MEMORY: usize = 5000;

#[derive(Default)]
pub struct RowPage {
    pub rows: Vec<Row>,
    /// The escrows whose record lacks an amount, a date, or who got what.
    pub unplaced: Vec<String>,
    /// The escrows that would still need reading if these rows were closed.
    pub left_open: Vec<Version>,
}

/// Stores rows so that they come back in order of time. Rows of the same time keep the order in
/// which they were put.
pub struct RowWriter {
    destination: SortedRows,
    count: u64,
}

impl RowWriter {
    pub fn new(destination: SortedRows) -> Self {
        Self {
            destination,
            count: 0,
        }
    }

    pub async fn put(&mut self, rows: &[Row]) -> Result<(), Error> {
        let keyed = (self.count..)
            .zip(rows)
            .map(|(position, row)| (format!("{}{position:09x}", time_key(row.at)), row));
        self.count += rows.len() as u64;

        Ok(self.destination.put(keyed).await?)
    }
}

/// Text that sorts as the times do. Flipping the sign bit puts those before 1970 first.
fn time_key(at: Timestamp) -> String {
    let sortable = at.0.timestamp_millis().cast_unsigned() ^ (1 << 63);
    format!("{sortable:016x}")
}

impl Bookkeeper {
    /// The rows of a file, in order of time.
    pub async fn movements(
        &self,
        call: &Call,
        filter: StatementFilter,
    ) -> Result<impl Stream<Item = Result<RowPage, Error>> + use<>, Error> {
        let turn = self.scans.turn(call).await?;
        let closed = self.ledger.periods(call.deadline).await?;

        let closed_pages = self.closed_rows(&closed, &filter);

        // Open time is not read until the closed rows have been sent.
        let reaches_open_time = filter.period.to.is_none_or(|to| to > open_from(&closed));
        let open_pages = if reaches_open_time {
            let sorting = self.clone().sorted_open_rows(closed, filter.clone());
            stream::once(sorting).try_flatten().left_stream()
        } else {
            stream::empty().right_stream()
        };

        let pages = closed_pages.chain(open_pages).map_ok(move |mut page| {
            page.rows.retain(|row| filter.wants(row));
            page
        });
        Ok(hold_turn(turn, pages))
    }

    /// How many of a file's rows are late or reverse another, and the first `limit` of them.
    pub async fn exceptions(
        &self,
        call: &Call,
        filter: StatementFilter,
        limit: usize,
    ) -> Result<(usize, Vec<Row>), Error> {
        let filter = StatementFilter {
            only_exceptions: true,
            ..filter
        };
        let pages = self.movements(call, filter).await?;

        let read = async {
            let mut pages = pin!(pages);
            let mut count = 0;
            let mut first_rows = Vec::new();

            while let Some(page) = pages.try_next().await? {
                count += page.rows.len();
                first_rows.extend(page.rows);
                first_rows.truncate(limit);
            }

            Ok((count, first_rows))
        };
        timeout(STATEMENT_TIMEOUT, read)
            .await
            .map_err(|_| scan_timed_out())?
    }

    /// All rows of one closed period.
    pub async fn period_rows(
        &self,
        call: &Call,
        period: &ClosedPeriod,
    ) -> Result<impl Stream<Item = Result<RowPage, Error>> + use<>, Error> {
        let turn = self.scans.turn(call).await?;

        let stored = self.ledger.rows_of(period);
        let pages = self.stored_rows(&stored, Period::default(), &Parties::default());
        Ok(hold_turn(turn, pages))
    }

    /// The closed rows of the filter's period and people, in order of time.
    fn closed_rows(
        &self,
        closed: &[ClosedPeriod],
        filter: &StatementFilter,
    ) -> impl Stream<Item = Result<RowPage, Error>> + use<> {
        let sources: Vec<SortedRows> = closed
            .iter()
            .filter(|period| period.may_have_rows_in(filter.period))
            .map(|period| self.ledger.rows_of(period))
            .collect();

        let books = self.clone();
        let filter = filter.clone();
        stream::iter(sources)
            .flat_map(move |source| books.stored_rows(&source, filter.period, &filter.parties))
    }

    /// The rows of one closed period or draft that lie within `period`, in order of time.
    pub(super) fn stored_rows(
        &self,
        source: &SortedRows,
        period: Period,
        parties: &Parties,
    ) -> impl Stream<Item = Result<RowPage, Error>> + use<> {
        let from = time_key(period.from.unwrap_or(Timestamp::MIN));
        let to = time_key(period.to.unwrap_or(Timestamp::MAX));

        let batches = source.read(&from..&to, parties);
        self.scans.paced(batches).map_ok(|rows| RowPage {
            rows,
            ..RowPage::default()
        })
    }

    /// All that the writer has put, in order of time. It fails if any row is gone, as when a draft
    /// has expired.
    pub(super) fn written_rows(
        &self,
        writer: &RowWriter,
    ) -> impl Stream<Item = Result<RowPage, Error>> + use<> {
        let pages = self.stored_rows(&writer.destination, Period::default(), &Parties::default());
        let start = (Box::pin(pages), writer.count);

        stream::try_unfold(start, |(mut pages, remaining)| async move {
            match pages.try_next().await? {
                Some(page) => {
                    let remaining = remaining.saturating_sub(page.rows.len() as u64);
                    Ok(Some((page, (pages, remaining))))
                }
                None if remaining == 0 => Ok(None),
                None => Err(Error::Database(
                    "some of the stored rows are gone".to_owned(),
                )),
            }
        })
    }

    /// The wanted rows of open time, escrow by escrow. Without `with_deliveries`, their people may
    /// be incomplete.
    pub(super) async fn open_rows(
        &self,
        closed: &[ClosedPeriod],
        filter: StatementFilter,
        with_deliveries: bool,
    ) -> Result<impl Stream<Item = Result<RowPage, Error>> + use<>, Error> {
        let note = match closed.last() {
            Some(last) => self.ledger.note(last).await?,
            None => None,
        };
        let scope = self.ledger.scope(note, &filter.parties).await?;

        Ok(self.open_rows_in(scope, closed, filter, with_deliveries))
    }

    /// The same, of the escrows in this scope.
    pub(super) fn open_rows_in(
        &self,
        scope: Scope,
        closed: &[ClosedPeriod],
        filter: StatementFilter,
        with_deliveries: bool,
    ) -> impl Stream<Item = Result<RowPage, Error>> + use<> {
        let from = open_from(closed);
        let escrows = self.store.escrows.clone();
        let needs_deliveries = with_deliveries || !filter.parties.is_anyone();

        let pass = self.ledger.pass(closed, scope);
        self.scans.paced(pass).and_then(move |booked| {
            let mut page = open_page(booked, from, &filter);
            let escrows = escrows.clone();
            let filter = filter.clone();

            async move {
                // Drop these first, so that no delivery is read for them.
                if filter.only_exceptions {
                    page.rows.retain(Row::is_exception);
                }
                if needs_deliveries {
                    fill_from_deliveries(&escrows, &mut page.rows).await?;
                }

                page.rows.retain(|row| filter.wants(row));
                Ok(page)
            }
        })
    }

    /// The wanted rows of open time, in order of time. A few are sorted in memory, and many by way
    /// of a draft. The last page names the unplaced escrows.
    async fn sorted_open_rows(
        self,
        closed: Vec<ClosedPeriod>,
        filter: StatementFilter,
    ) -> Result<impl Stream<Item = Result<RowPage, Error>>, Error> {
        let draft = self.ledger.draft(Stamp::now().id, DRAFT_LIFETIME);
        let mut writer = RowWriter::new(draft);
        let mut in_memory = RowPage::default();

        let mut pages = pin!(self.open_rows(&closed, filter, true).await?);
        while let Some(page) = pages.try_next().await? {
            in_memory.unplaced.extend(page.unplaced);
            in_memory.rows.extend(page.rows);

            // Once any row is in the draft, all must go there to be sorted together.
            if in_memory.rows.len() > MAX_SORTED_IN_MEMORY || writer.count > 0 {
                writer.put(&take(&mut in_memory.rows)).await?;
            }
        }
        in_memory.rows.sort_by_key(|row| row.at);

        let drafted = self.written_rows(&writer);
        let last_page = async move {
            if writer.count > 0 {
                // If this fails, the draft expires by itself.
                writer.destination.clear().await.ok();
            }
            Ok(in_memory)
        };
        Ok(drafted.chain(stream::once(last_page)))
    }
}

/// The open rows of these escrows that lie within the filter's period.
fn open_page(escrows: Vec<Booked>, open_from: Timestamp, filter: &StatementFilter) -> RowPage {
    let is_in_period = |row: &Row| filter.period.contains(row.at);
    let mut page = RowPage::default();

    for booked in escrows {
        let record = match booked.record.transpose() {
            Ok(record) => record,
            Err(unreadable_id) => {
                page.unplaced.push(unreadable_id);
                page.left_open.extend(booked.version);
                continue;
            }
        };

        let open = open_rows(record.as_ref(), booked.closed_rows, open_from);
        if let Some(escrow) = &record
            && !open.is_whole
            && filter.wants_asset(&escrow.booked_asset())
        {
            page.unplaced.push(escrow.id.to_string());
        }

        // The digest lets later passes skip the escrow, so set it only if nothing stays open.
        let leaves_nothing_open = open.is_whole && open.rows.iter().all(is_in_period);
        let record_digest = if leaves_nothing_open {
            booked.record_digest
        } else {
            page.left_open.extend(booked.version);
            None
        };

        for mut row in open.rows {
            if is_in_period(&row) {
                row.record_digest = record_digest;
                page.rows.push(row);
            }
        }
    }

    page
}

async fn fill_from_deliveries(escrows: &Escrows, rows: &mut [Row]) -> Result<(), Error> {
    let mut ids: Vec<Id> = rows.iter().filter_map(|row| row.delivery).collect();
    ids.dedup();

    let read = || escrows.deliveries(ids.clone(), Instant::now() + PAGE_TIMEOUT);
    let deliveries = patiently(read).await?;

    for row in rows {
        if let Some(delivery) = row.delivery.and_then(|id| deliveries.get(&id)) {
            row.fill_from(delivery);
        }
    }
    Ok(())
}
