//! Closing a period.
//!
//! It takes no lock. Whatever it reads too early or too late shows as a difference in open time.

use std::{io, pin::pin, sync::Arc, time::Duration};

use futures_util::TryStreamExt;
use sha2::{Digest, Sha256};
use tokio::time::{timeout, timeout_at};
use tracing::info;

use super::{Bookkeeper, rows::RowWriter};
use crate::{
    domain::{AuditEntry, Caller, ErrorCode, Id, Period, Refusal, Stamp, Timestamp},
    features::books::rules::{ClosedPeriod, Row, Statement, StatementFilter, check_close},
    service::{Call, Error, detached, step_deadline},
};

/// The first close stores the whole history.
pub const CLOSE_TIMEOUT: Duration = Duration::from_secs(15 * 60);
const ROWS_PER_WRITE: usize = 5000;
/// A close starts again if another has closed an earlier time meanwhile.
const MAX_ATTEMPTS: usize = 3;

/// Gives the bytes of these rows in a period's file, or those of its header if there are none.
pub type Render = fn(Option<&[Row]>) -> io::Result<Vec<u8>>;

pub struct Close {
    pub to: Timestamp,
    pub note: Option<String>,
    pub is_dry_run: bool,
}

pub struct Closed {
    pub period: ClosedPeriod,
    pub is_replay: bool,
}

impl Bookkeeper {
    /// Oldest first.
    pub async fn periods(&self, call: &Call) -> Result<Vec<ClosedPeriod>, Error> {
        Ok(self.ledger.periods(call.deadline).await?)
    }

    pub async fn period(&self, call: &Call, id: Id) -> Result<ClosedPeriod, Error> {
        Ok(self
            .periods(call)
            .await?
            .into_iter()
            .find(|it| it.id == id)
            .ok_or_else(|| Refusal::other(ErrorCode::PeriodNotFound, "Period not found"))?)
    }

    /// A task of its own, so that a client that hangs up can simply ask again later.
    pub async fn close(
        self,
        call: Call,
        caller: Caller,
        close: Close,
        render: Render,
    ) -> Result<Closed, Error> {
        // A repeat waits here, so that it does not do all the work again beside the first.
        let turn = timeout_at(call.deadline, Arc::clone(&self.closing).lock_owned()).await;
        let turn = turn.map_err(|_| Error::Overloaded)?;
        detached(async move {
            let _held_by_the_task = turn;
            let closed = self.close_once(&call, &caller, &close, render).await?;
            if !close.is_dry_run {
                self.finish(&call, caller, &closed).await?;
            }
            Ok(closed)
        })
        .await
    }

    async fn close_once(
        &self,
        call: &Call,
        caller: &Caller,
        close: &Close,
        render: Render,
    ) -> Result<Closed, Error> {
        let (ledger, mut turn) = (&self.ledger, None);
        for _ in 0..MAX_ATTEMPTS {
            let (closed, Stamp { id, at }) = (ledger.periods(step_deadline()).await?, Stamp::now());
            if let Some(same) = check_close(&closed, close.to, at)? {
                if close.note.is_some() && close.note != same.note {
                    let message =
                        "The books were already closed up to this time, with another note";
                    return Err(Refusal::other(ErrorCode::PeriodClosed, message).into());
                }
                return Ok(Closed {
                    period: same.clone(),
                    is_replay: true,
                });
            }
            let chain = self.chain.chain_status(step_deadline()).await?;
            if chain
                .as_ref()
                .is_some_and(|it| it.lag.is_none_or(|(_, behind)| at.minus(behind) < close.to))
            {
                let message = "The follower has not yet read the chain up to that time, so payments may be missing";
                return Err(Refusal::other(ErrorCode::FollowerBehind, message).into());
            }
            if turn.is_none() {
                turn = Some(self.scans.turn(call).await?);
            }
            let mut period = ClosedPeriod {
                number: closed.last().map_or(1, |last| last.number + 1),
                id,
                from: closed.last().map(|last| last.to),
                to: close.to,
                closed_at: at,
                closed_by: caller.user_id.clone(),
                note: close.note.clone(),
                assets: Default::default(),
                checksum: None,
                open_discrepancies: chain.map_or(0, |it| it.open_discrepancies),
                unplaced: Default::default(),
                row_times: None,
            };
            let filling = timeout(
                CLOSE_TIMEOUT,
                self.fill(&mut period, &closed, (!close.is_dry_run).then_some(render)),
            );
            let filled = filling
                .await
                .unwrap_or_else(|_| Err(Error::Database("the close ran out of time".to_owned())));
            // A commit that fails may still have been stored, so its rows stay.
            if filled.is_ok()
                && (close.is_dry_run || ledger.commit(&period, step_deadline()).await?)
            {
                return Ok(Closed {
                    period,
                    is_replay: false,
                });
            }
            // If this fails, the close that succeeds removes them.
            ledger.rows_of(&period).clear().await.ok();
            // A close that wins removes its rivals' rows, which fails them.
            if ledger.periods(step_deadline()).await?.len() == closed.len() {
                filled?;
            }
        }
        Err(Error::Overloaded)
    }

    /// Works out the period's figures. Given how to render them, it also stores its rows and their checksum.
    async fn fill(
        &self,
        period: &mut ClosedPeriod,
        closed: &[ClosedPeriod],
        render: Option<Render>,
    ) -> Result<(), Error> {
        let filter = StatementFilter {
            period: Period {
                from: period.from,
                to: Some(period.to),
            },
            ..StatementFilter::default()
        };
        let mut statement = Statement::new(filter.period, Vec::new());
        for earlier in closed {
            statement.add_whole(earlier, &filter);
        }
        let (mut writer, mut unwritten) = (RowWriter::on(self.ledger.rows_of(period)), Vec::new());
        let mut pages = pin!(self.open_rows(closed, filter, render.is_some()).await?);
        while let Some(page) = pages.try_next().await? {
            statement.unplaced.add(page.unplaced);
            for row in &page.rows {
                statement.add(row);
                let (first, last) = period.row_times.unwrap_or((row.at, row.at));
                period.row_times = Some((first.min(row.at), last.max(row.at)));
            }
            unwritten.extend(page.rows.into_iter().filter(|_| render.is_some()));
            if unwritten.len() >= ROWS_PER_WRITE {
                writer.put(&std::mem::take(&mut unwritten)).await?;
            }
        }
        (period.assets, period.unplaced) = (statement.assets, statement.unplaced);
        let Some(render) = render else { return Ok(()) };
        writer.put(&unwritten).await?;

        let bytes =
            |rows: Option<&[Row]>| render(rows).map_err(|error| Error::Rejected(error.to_string()));
        let (mut digest, mut pages) = (
            Sha256::new_with_prefix(bytes(None)?),
            pin!(self.written_rows(&writer)),
        );
        while let Some(page) = pages.try_next().await? {
            digest.update(bytes(Some(&page.rows))?);
        }
        period.checksum = Some(hex::encode(digest.finalize()));
        Ok(())
    }

    /// A repeat does this too, in case the close died just after its commit. The audit entry has the period's id.
    async fn finish(
        &self,
        call: &Call,
        caller: Caller,
        Closed { period, is_replay }: &Closed,
    ) -> Result<(), Error> {
        let (closer, stamp) = (
            Caller {
                user_id: period.closed_by.clone(),
                ..caller
            },
            Stamp {
                id: period.id,
                at: period.closed_at,
            },
        );
        let note = period
            .note
            .as_ref()
            .map(|note| format!(": {note}"))
            .unwrap_or_default();
        let entry = AuditEntry {
            detail: Some(format!("Up to {}{note}", period.to.to_rfc3339())),
            ..AuditEntry::new("close_period", closer, call.request_id.clone(), stamp)
        };
        // This write is durable, so the period that a repeat has just read is too.
        let recorded = self.store.audit.record_once(&entry, step_deadline()).await;
        recorded.map_err(|error| Error::OutcomeUnknown(error.to_string()))?;
        // If this fails, the next close removes them.
        self.ledger.remove_rivals(step_deadline()).await.ok();
        if !is_replay {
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
