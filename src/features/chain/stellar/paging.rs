//! Reading a contract's events page by page.
//!
//! One call scans at most 10,000 ledgers, so a short page does not mean that there is no more.

use tokio::time::Instant;

use super::{
    Chain,
    error::{ChainError, Outage},
    rpc::{EventsReply, Start, UnixTime},
};
use crate::domain::Timestamp;

/// The node's code for a start that is too old or too new, and also for a failed read.
const INVALID_REQUEST: i64 = -32600;
/// About fourteen hours. No node forgets events as young as this.
const RECENT_LEDGERS: u32 = 10_000;
const EVENTS_PER_PAGE: usize = 200;
/// More than one contract can emit in a ledger.
const EVENTS_PER_LEDGER: usize = 2000;

pub struct EventPage {
    /// The hashes of the transactions in which the contract emitted anything, in order.
    pub transactions: Vec<String>,
    /// The first and last of the ledgers before this page that the node no longer has.
    pub gap: Option<(u32, u32)>,
    pub cursor: String,
    pub is_last: bool,
    pub ledgers_behind: u32,
    /// The latest time that the cursor is known to have reached. Ledgers close at no fixed pace, so
    /// it is never estimated.
    pub read_until: Option<Timestamp>,
}

/// A cursor starts with `ledger << 32 | transaction << 12 | operation`. Also tells whether it is
/// at the very end of that ledger.
pub fn ledger_of(cursor: &str) -> Result<(u32, bool), Outage> {
    let position = cursor
        .split_once('-')
        .and_then(|(position, _)| position.parse::<u64>().ok())
        .ok_or_else(|| Outage::Other("the node's cursor cannot be read".to_owned()))?;

    let ledger = (position >> 32) as u32;
    let is_finished = position as u32 == u32::MAX;
    Ok((ledger, is_finished))
}

/// Where to read from, and how much to ask for.
#[derive(Clone, Copy)]
pub struct PageRequest<'a> {
    pub contract: &'a str,
    /// Without one, or if the node has lost its ledger, reading starts at the oldest that the node
    /// has.
    pub cursor: Option<&'a str>,
    /// The most ledgers that the node should scan, if that is less than it would by itself.
    pub span: Option<u32>,
}

impl Chain {
    pub async fn page(
        &self,
        request: PageRequest<'_>,
        deadline: Instant,
    ) -> Result<EventPage, ChainError> {
        let Some(cursor) = request.cursor else {
            return self.oldest_page(request, None, deadline).await;
        };
        let (ledger, is_finished) = ledger_of(cursor)?;

        // A range cannot go with a cursor, so a narrow call reads all of the cursor's ledger again.
        let start = match request.span {
            None => Start::After(cursor),
            Some(span) => Start::Ledgers(ledger, Some(ledger.saturating_add(span))),
        };
        let limit = if request.span.is_some() && !is_finished {
            EVENTS_PER_LEDGER
        } else {
            EVENTS_PER_PAGE
        };

        match self
            .rpc
            .events(request.contract, start, limit, deadline)
            .await
        {
            Ok(reply) if covers(&reply, ledger) => read(reply, limit, None),
            Ok(_) | Err(ChainError::Unavailable(Outage::Rpc(INVALID_REQUEST))) => {
                self.oldest_page(request, Some((ledger, is_finished)), deadline)
                    .await
            }
            Err(error) => Err(error),
        }
    }

    /// Reads from the oldest ledger whose events the node has. `position` is what [`ledger_of`]
    /// says of a cursor that the node could not serve.
    async fn oldest_page(
        &self,
        request: PageRequest<'_>,
        position: Option<(u32, bool)>,
        deadline: Instant,
    ) -> Result<EventPage, ChainError> {
        let followed = position.map_or(0, |(ledger, _)| ledger);
        let (oldest, latest) = self.ledger_range(deadline).await?;
        if latest < followed {
            return Err(Outage::Behind { followed, latest }.into());
        }

        // A node of a pool that lags refuses a recent ledger just as if it were too old. A search
        // would believe it, and pass over ledgers that the others have.
        let failed_read = Outage::Other(format!("the node failed to read ledger {followed}"));
        if position.is_some() && oldest <= followed && latest - followed < RECENT_LEDGERS {
            return Err(failed_read.into());
        }

        let first = self
            .first_with_events(request.contract, oldest.max(followed), latest, deadline)
            .await?;
        if first == followed {
            return Err(failed_read.into());
        }

        let first_unread = position.map(|(ledger, is_finished)| ledger + u32::from(is_finished));
        let gap = match first_unread {
            Some(unread) if unread < first => Some((unread, first - 1)),
            _ => None,
        };

        let end = request.span.map(|span| first.saturating_add(span));
        let start = Start::Ledgers(first, end);
        let reply = self
            .rpc
            .events(request.contract, start, EVENTS_PER_PAGE, deadline)
            .await?;
        read(reply, EVENTS_PER_PAGE, gap)
    }

    /// How many ledgers have closed since the cursor's.
    pub async fn ledgers_after(&self, cursor: &str, deadline: Instant) -> Result<u32, ChainError> {
        let (_, latest) = self.ledger_range(deadline).await?;
        let (followed, _) = ledger_of(cursor)?;
        Ok(latest.saturating_sub(followed))
    }

    async fn ledger_range(&self, deadline: Instant) -> Result<(u32, u32), ChainError> {
        let range = self.rpc.health(deadline).await?;
        range.ok_or_else(|| Outage::Other("the node does not report its ledgers".to_owned()).into())
    }

    /// A provider's events may begin later than `getHealth` says. The first ledger is tried, and
    /// then the rest is halved.
    async fn first_with_events(
        &self,
        contract: &str,
        mut low: u32,
        latest: u32,
        deadline: Instant,
    ) -> Result<u32, ChainError> {
        let mut high = latest.saturating_add(1);
        let mut tried = low;
        while low < high {
            let one_ledger = Start::Ledgers(tried, Some(tried.saturating_add(1)));
            match self.rpc.events(contract, one_ledger, 1, deadline).await {
                Ok(reply) if covers(&reply, tried) => high = tried,
                Ok(_) | Err(ChainError::Unavailable(Outage::Rpc(INVALID_REQUEST))) => {
                    low = tried.saturating_add(1)
                }
                Err(error) => return Err(error),
            }
            tried = low.midpoint(high);
        }

        if low > latest {
            return Err(Outage::Other("the node has events of no ledger".to_owned()).into());
        }
        Ok(low)
    }
}

/// Some providers answer a ledger that they do not have with an empty page.
fn covers(reply: &EventsReply, ledger: u32) -> bool {
    (reply.oldest_ledger.unwrap_or(0)..=reply.latest_ledger).contains(&ledger)
}

fn read(
    reply: EventsReply,
    limit: usize,
    gap: Option<(u32, u32)>,
) -> Result<EventPage, ChainError> {
    let (ledger, _) = ledger_of(&reply.cursor)?;
    let ledgers_behind = reply.latest_ledger.saturating_sub(ledger);
    let read_until = read_until(&reply, ledgers_behind);
    let is_last = ledgers_behind == 0 && reply.events.len() < limit;

    let mut transactions: Vec<String> = reply
        .events
        .into_iter()
        .filter(|event| event.in_successful_contract_call != Some(false))
        .map(|event| event.tx_hash)
        .collect();
    transactions.dedup();

    Ok(EventPage {
        transactions,
        gap,
        cursor: reply.cursor,
        is_last,
        ledgers_behind,
        read_until,
    })
}

/// The latest time that the reply's cursor is known to have reached.
fn read_until(reply: &EventsReply, ledgers_behind: u32) -> Option<Timestamp> {
    if ledgers_behind == 0 {
        let latest = reply.latest_ledger_close_time.as_ref();
        let closed_at = latest.and_then(UnixTime::timestamp);
        return Some(closed_at.unwrap_or_else(Timestamp::now));
    }

    if let Some(event) = reply.events.last()
        && let Some(text) = &event.ledger_closed_at
        && let Some(closed_at) = Timestamp::parse(text)
    {
        return Some(closed_at);
    }
    reply.oldest_ledger_close_time.as_ref()?.timestamp()
}
