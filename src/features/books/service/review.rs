//! The background pass over every escrow. It finds what no index can: deletions, and edits that
//! left `updatedAt` alone.

use std::{pin::pin, time::Duration};

use futures_util::TryStreamExt;

use super::Bookkeeper;
use crate::{
    domain::{Period, Timestamp},
    features::books::{
        rules::{ClosedPeriod, StatementFilter},
        store::Scope,
    },
    runtime::{Round, Worker},
    service::{Error, step_deadline},
};

pub const LEASE_LENGTH: Duration = Duration::from_secs(60);
const PASS_INTERVAL: Duration = Duration::from_secs(30 * 60);
/// How often it looks whether a pass is due, or a period lacks its balances.
const PAUSE: Duration = Duration::from_secs(5);

pub struct Reviewer(pub Bookkeeper);

impl Worker for Reviewer {
    async fn round(&mut self) -> Round {
        let books = &self.0;
        let closed = books.ledger.periods(step_deadline()).await?;
        let Some(last) = closed.last() else {
            return Ok(PAUSE);
        };

        let note = books.ledger.note(last).await?;
        if note.is_none_or(|note| note.read_at.elapsed() >= PASS_INTERVAL) {
            books.renew_note(&closed, last).await?;
        }
        books.add_missing_balances(&closed).await?;

        Ok(PAUSE)
    }
}

impl Bookkeeper {
    async fn renew_note(&self, closed: &[ClosedPeriod], last: &ClosedPeriod) -> Result<(), Error> {
        let mut note = self.ledger.begin_note(last).await?;

        // No row lies in this period, so each is left open.
        let no_time = StatementFilter {
            period: Period {
                from: None,
                to: Some(Timestamp::MIN),
            },
            ..StatementFilter::default()
        };
        let mut pages = pin!(self.open_rows_in(Scope::Everything, closed, no_time, false));
        while let Some(page) = pages.try_next().await? {
            note.add(&page.left_open);
        }

        // A close that ended meanwhile has stored a later note.
        if self.ledger.periods(step_deadline()).await?.len() == closed.len() {
            self.ledger.store_note(&note).await?;
        }
        Ok(())
    }
}
