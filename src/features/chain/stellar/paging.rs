//! Reading a contract's events page by page.
//!
//! One call scans at most 10,000 ledgers, so a short page does not mean that there is no more.

use tokio::time::Instant;

use super::{
    Chain,
    error::{ChainError, Outage},
    rpc::{EventsReply, Start},
};
use crate::domain::Timestamp;

/// The node's code for a start that is too old or too new, and also for a failed read.
const INVALID_REQUEST: i64 = -32600;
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
    /// The latest time that the cursor is known to have reached. Ledgers close at no fixed pace, so it is never estimated.
    pub read_until: Option<Timestamp>,
}

/// A cursor starts with `ledger << 32 | transaction << 12 | operation`. Also tells whether it is
/// at the very end of that ledger.
pub fn ledger_of(cursor: &str) -> Result<(u32, bool), Outage> {
    let position: Option<u64> = cursor
        .split_once('-')
        .and_then(|(position, _)| position.parse().ok());
    let position =
        position.ok_or_else(|| Outage::Other("the node's cursor cannot be read".to_owned()))?;
    Ok(((position >> 32) as u32, position as u32 == u32::MAX))
}

/// Where to read from, and how much to ask for.
#[derive(Clone, Copy)]
pub struct PageRequest<'a> {
    pub contract: &'a str,
    /// Without one, or if the node has lost its ledger, reading starts at the oldest that the node has.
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
        let position = request.cursor.map(ledger_of).transpose()?;
        if let Some((cursor, (ledger, is_finished))) = request.cursor.zip(position) {
            // A range cannot go with a cursor, so a narrow call reads the cursor's ledger again, all of it.
            let (start, limit) = match request.span {
                None => (Start::After(cursor), EVENTS_PER_PAGE),
                Some(span) if is_finished => (
                    Start::Ledgers(ledger, Some(ledger.saturating_add(span))),
                    EVENTS_PER_PAGE,
                ),
                Some(span) => (
                    Start::Ledgers(ledger, Some(ledger.saturating_add(span))),
                    EVENTS_PER_LEDGER,
                ),
            };
            match self
                .rpc
                .events(request.contract, start, limit, deadline)
                .await
            {
                Ok(reply) if covers(&reply, ledger) => return read(reply, limit, None),
                Ok(_) | Err(ChainError::Unavailable(Outage::Rpc(INVALID_REQUEST))) => {}
                Err(error) => return Err(error),
            }
        }
        let followed = position.map_or(0, |(ledger, _)| ledger);
        let (oldest, latest) = self.ledger_range(deadline).await?;
        if latest < followed {
            return Err(Outage::Behind { followed, latest }.into());
        }
        let first = self
            .first_with_events(request.contract, oldest.max(followed), latest, deadline)
            .await?;
        if first == followed {
            return Err(Outage::Other(format!("the node failed to read ledger {followed}")).into());
        }
        let first_unread = position.map(|(ledger, is_finished)| ledger + u32::from(is_finished));
        let gap = first_unread
            .filter(|unread| *unread < first)
            .map(|unread| (unread, first - 1));
        let start = Start::Ledgers(first, request.span.map(|span| first.saturating_add(span)));
        read(
            self.rpc
                .events(request.contract, start, EVENTS_PER_PAGE, deadline)
                .await?,
            EVENTS_PER_PAGE,
            gap,
        )
    }

    /// How many ledgers have closed since the cursor's.
    pub async fn ledgers_after(&self, cursor: &str, deadline: Instant) -> Result<u32, ChainError> {
        Ok(self
            .ledger_range(deadline)
            .await?
            .1
            .saturating_sub(ledger_of(cursor)?.0))
    }

    async fn ledger_range(&self, deadline: Instant) -> Result<(u32, u32), ChainError> {
        let range = self.rpc.health(deadline).await?;
        Ok(range.ok_or(Outage::Other(
            "the node does not report its ledgers".to_owned(),
        ))?)
    }

    /// A provider's events may begin later than `getHealth` says. The first ledger is tried, and then the rest is halved.
    async fn first_with_events(
        &self,
        contract: &str,
        mut low: u32,
        latest: u32,
        deadline: Instant,
    ) -> Result<u32, ChainError> {
        let (mut tried, mut high) = (low, latest.saturating_add(1));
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
        Ok(Some(low)
            .filter(|first| *first <= latest)
            .ok_or(Outage::Other("the node has events of no ledger".to_owned()))?)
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
    let ledgers_behind = reply
        .latest_ledger
        .saturating_sub(ledger_of(&reply.cursor)?.0);
    let read_until = if ledgers_behind == 0 {
        reply
            .latest_ledger_close_time
            .and_then(|it| it.timestamp())
            .or(Some(Timestamp::now()))
    } else {
        let last_event = reply
            .events
            .last()
            .and_then(|it| Timestamp::parse(it.ledger_closed_at.as_ref()?));
        last_event.or(reply.oldest_ledger_close_time.and_then(|it| it.timestamp()))
    };
    let is_last = ledgers_behind == 0 && reply.events.len() < limit;
    let successful = reply
        .events
        .into_iter()
        .filter(|event| event.in_successful_contract_call != Some(false));
    let mut transactions: Vec<String> = successful.map(|event| event.tx_hash).collect();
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
