//! Closing a period.
//!
//! It takes no lock. Whatever it reads too early or too late shows as a difference in open time.

use std::{io, mem::take, pin::pin, slice, sync::Arc, time::Duration};

use futures_util::TryStreamExt;
use sha2::{Digest, Sha256};
use tokio::time::{timeout, timeout_at};
use tracing::info;

use super::{Bookkeeper, rows::RowWriter};
use crate::{
    domain::{AuditEntry, Caller, ErrorCode, Id, Period, Refusal, Stamp, Timestamp},
    features::books::{
        rules::{ClosedPeriod, Row, Statement, StatementFilter, check_close},
        store::{Commit, OpenNote, Scope},
    },
    service::{Call, Error, detached, step_deadline},
    store::driver::patiently,
};

/// The first close stores the whole history.
pub const CLOSE_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// Balances that take longer than this are left to the background.
const BALANCES_TIMEOUT: Duration = Duration::from_secs(30);
const ROWS_PER_WRITE: usize = 5000;
/// A close starts again if another has closed an earlier time meanwhile.
const MAX_ATTEMPTS: usize = 3;

/// How a period's file is written. The checksum covers its header and then its rows.
#[derive(Clone, Copy)]
pub struct FileFormat {
    pub header: fn() -> io::Result<Vec<u8>>,
    pub rows: fn(&[Row]) -> io::Result<Vec<u8>>,
}

pub struct Close {
    pub to: Timestamp,
    pub note: Option<String>,
    pub zone: Option<String>,
    pub is_dry_run: bool,
}

pub struct Closed {
    pub period: ClosedPeriod,
    pub is_replay: bool,
}

impl Closed {
    fn first_time(period: ClosedPeriod) -> Self {
        Self {
            period,
            is_replay: false,
        }
    }
}

impl Bookkeeper {
    /// Oldest first.
    pub async fn periods(&self, call: &Call) -> Result<Vec<ClosedPeriod>, Error> {
        Ok(self.ledger.periods(call.deadline).await?)
    }

    pub async fn period(&self, call: &Call, id: Id) -> Result<ClosedPeriod, Error> {
        let periods = self.periods(call).await?;

        match periods.into_iter().find(|period| period.id == id) {
            Some(period) => Ok(period),
            None => Err(Refusal::other(ErrorCode::PeriodNotFound, "Period not found").into()),
        }
    }

    /// Runs in a task of its own, so that a client that hangs up can simply ask again later.
    pub async fn close(
        self,
        call: Call,
        caller: Caller,
        close: Close,
        format: FileFormat,
    ) -> Result<Closed, Error> {
        // A repeat waits here, so that it does not do all the work again beside the first.
        let guard = timeout_at(call.deadline, Arc::clone(&self.closing).lock_owned())
            .await
            .map_err(|_| Error::Overloaded)?;

        detached(async move {
            let _held_by_the_task = guard;

            let closed = self.close_once(&call, &caller, &close, format).await?;
            if !close.is_dry_run {
                self.finish(&call, caller, &closed).await?;
            }
            Ok(closed)
        })
        .await
    }

    /// Stores the period, unless it is closed already or this is a dry run.
    async fn close_once(
        &self,
        call: &Call,
        caller: &Caller,
        close: &Close,
        format: FileFormat,
    ) -> Result<Closed, Error> {
        let format = if close.is_dry_run { None } else { Some(format) };
        // A repeat or a refusal needs no turn. Once taken, it is kept for every attempt.
        let mut turn = None;

        for _ in 0..MAX_ATTEMPTS {
            let earlier = self.ledger.periods(step_deadline()).await?;
            let stamp = Stamp::now();

            if let Some(same) = check_close(&earlier, close.to, stamp.at)? {
                return replay(same, close);
            }
            let open_discrepancies = self.check_follower(close.to, stamp.at).await?;

            if turn.is_none() {
                turn = Some(self.scans.turn(call).await?);
            }

            let mut period = empty_period(&earlier, close, caller, stamp, open_discrepancies);
            let filled = timeout(CLOSE_TIMEOUT, self.fill(&mut period, &earlier, format))
                .await
                .unwrap_or_else(|_| Err(Error::Database("the close ran out of time".to_owned())));

            if let Ok(note) = &filled {
                if close.is_dry_run {
                    return Ok(Closed::first_time(period));
                }

                // A commit that fails may still have been stored, so its rows must stay.
                match self.ledger.commit(&period, step_deadline()).await? {
                    Commit::Stored => {
                        let closed = [earlier.as_slice(), slice::from_ref(&period)].concat();
                        self.prepare_statements(&closed, note).await;
                        return Ok(Closed::first_time(period));
                    }
                    Commit::NumberTaken => {}
                }
            }

            // If this fails, the close that succeeds removes the rows.
            self.ledger.rows_of(&period).clear().await.ok();

            // A close that wins removes its rivals' rows, which makes them fail. So try again if
            // another has won, and report the failure only if none has.
            let latest = self.ledger.periods(step_deadline()).await?;
            if latest.len() == earlier.len() {
                filled?;
            }
        }

        Err(Error::Overloaded)
    }

    /// Stores what spares later statements the closed time. They are right without it, and the
    /// background review adds whatever fails here.
    async fn prepare_statements(&self, closed: &[ClosedPeriod], note: &OpenNote) {
        self.ledger.store_note(note).await.ok();

        let balances = self.add_missing_balances(closed);
        timeout(BALANCES_TIMEOUT, balances).await.ok();
    }

    /// Refuses unless the follower, if there is one, has read the chain up to `to`. Returns the
    /// number of open discrepancies.
    async fn check_follower(&self, to: Timestamp, now: Timestamp) -> Result<u64, Error> {
        let Some(status) = self.chain.chain_status(step_deadline()).await? else {
            return Ok(0);
        };

        if status.lag.is_none_or(|(_, behind)| now.minus(behind) < to) {
            let message = "The follower has not yet read the chain up to that time, \
                           so payments may be missing";
            return Err(Refusal::other(ErrorCode::FollowerBehind, message).into());
        }

        Ok(status.open_discrepancies)
    }

    /// Works out the period's figures from every escrow, and notes what stays open. Given a format,
    /// it also stores the rows and sets their checksum.
    async fn fill(
        &self,
        period: &mut ClosedPeriod,
        earlier: &[ClosedPeriod],
        format: Option<FileFormat>,
    ) -> Result<OpenNote, Error> {
        let filter = StatementFilter {
            period: Period {
                from: period.from,
                to: Some(period.to),
            },
            ..StatementFilter::default()
        };

        // The earlier periods end before this one, so their summaries give its opening balance.
        let mut statement = Statement::new(filter.period, Vec::new());
        for closed in earlier {
            statement.add_summary(closed, &filter);
        }

        let stores_rows = format.is_some();
        let mut writer = RowWriter::new(self.ledger.rows_of(period));
        let mut unwritten = Vec::new();
        let mut note = patiently(|| self.ledger.begin_note(period)).await?;
        let mut pages = pin!(self.open_rows_in(Scope::Everything, earlier, filter, stores_rows));
        while let Some(page) = pages.try_next().await? {
            note.add(&page.left_open);
            statement.unplaced.add(page.unplaced);
            for row in &page.rows {
                statement.add(row);

                let (first, last) = period.row_times.unwrap_or((row.at, row.at));
                period.row_times = Some((first.min(row.at), last.max(row.at)));
            }

            if stores_rows {
                unwritten.extend(page.rows);
                if unwritten.len() >= ROWS_PER_WRITE {
                    writer.put(&take(&mut unwritten)).await?;
                }
            }
        }

        period.assets = statement.assets;
        period.unplaced = statement.unplaced;

        if let Some(format) = format {
            writer.put(&unwritten).await?;
            period.checksum = Some(self.checksum(&writer, format).await?);
        }
        Ok(note)
    }

    /// The SHA-256 of the period's file, from its rows as they were stored.
    async fn checksum(&self, writer: &RowWriter, format: FileFormat) -> Result<String, Error> {
        let rejected = |error: io::Error| Error::Rejected(error.to_string());

        let header = (format.header)().map_err(rejected)?;
        let mut digest = Sha256::new_with_prefix(header);

        let mut pages = pin!(self.written_rows(writer));
        while let Some(page) = pages.try_next().await? {
            let bytes = (format.rows)(&page.rows).map_err(rejected)?;
            digest.update(bytes);
        }

        Ok(hex::encode(digest.finalize()))
    }

    /// Records the close in the audit trail, and removes the rows of rival attempts. A repeat does
    /// this too, in case the close died just after its commit.
    async fn finish(&self, call: &Call, caller: Caller, closed: &Closed) -> Result<(), Error> {
        let period = &closed.period;

        // This write is durable, so the period that a repeat has just read is too.
        let entry = audit_entry(period, call, caller);
        let recorded = self.store.audit.record_once(&entry, step_deadline()).await;
        recorded.map_err(|error| Error::OutcomeUnknown(error.to_string()))?;

        // If this fails, the next close removes them.
        self.ledger.remove_rivals(step_deadline()).await.ok();

        if !closed.is_replay {
            info!(
                request_id = call.request_id,
                user_id = period.closed_by,
                to = period.to.to_rfc3339(),
                "Period closed"
            );
        }
        Ok(())
    }
}

/// Answers a request for a period that is closed already.
fn replay(period: &ClosedPeriod, close: &Close) -> Result<Closed, Error> {
    if close.note.is_some() && close.note != period.note {
        let message = "The books were already closed up to this time, with another note";
        return Err(Refusal::other(ErrorCode::PeriodClosed, message).into());
    }

    if close.zone.is_some() && close.zone != period.zone {
        let message = "The books were already closed up to this time, and not in that zone";
        return Err(Refusal::other(ErrorCode::PeriodClosed, message).into());
    }

    Ok(Closed {
        period: period.clone(),
        is_replay: true,
    })
}

/// The period that follows the `earlier` ones, with no figures yet.
fn empty_period(
    earlier: &[ClosedPeriod],
    close: &Close,
    caller: &Caller,
    stamp: Stamp,
    open_discrepancies: u64,
) -> ClosedPeriod {
    let previous = earlier.last();

    ClosedPeriod {
        number: previous.map_or(1, |previous| previous.number + 1),
        id: stamp.id,
        from: previous.map(|previous| previous.to),
        to: close.to,
        closed_at: stamp.at,
        closed_by: caller.user_id.clone(),
        note: close.note.clone(),
        zone: close.zone.clone(),
        assets: Default::default(),
        checksum: None,
        open_discrepancies,
        unplaced: Default::default(),
        row_times: None,
    }
}

/// The entry has the period's id, so a repeat adds no second one.
fn audit_entry(period: &ClosedPeriod, call: &Call, caller: Caller) -> AuditEntry {
    let closer = Caller {
        user_id: period.closed_by.clone(),
        ..caller
    };
    let stamp = Stamp {
        id: period.id,
        at: period.closed_at,
    };

    let to = period.to.to_rfc3339();
    let detail = match &period.note {
        Some(note) => format!("Up to {to}: {note}"),
        None => format!("Up to {to}"),
    };

    AuditEntry {
        detail: Some(detail),
        ..AuditEntry::new("close_period", closer, call.request_id.clone(), stamp)
    }
}
