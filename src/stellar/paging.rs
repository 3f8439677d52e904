//! Reading a contract's events page by page.
//!
//! One call scans at most 10,000 ledgers, so a short page does not mean that there is no more.

use std::time::Duration;

use stellar_xdr::ScVal;
use tokio::time::Instant;

use super::{
    Chain, ChainError, Outage,
    contract::{self, Parsed},
    rpc::{EVENTS_PER_PAGE, EventsReply, ListedEvent, Start},
    xdr,
};
use crate::domain::{Timestamp, TxHash};

/// The node's code for a start that is too old or too new, and also for a failed read.
const INVALID_REQUEST: i64 = -32600;
const LEDGER_TIME: Duration = Duration::from_secs(5);

pub struct EventPage {
    /// The transactions that touched an escrow, in order, each with its ledger.
    pub transactions: Vec<(TxHash, u32)>,
    /// The hashes of the transactions that have an event which cannot be read.
    pub unreadable: Vec<String>,
    /// The first and last of the ledgers before this page that the node no longer has.
    pub gap: Option<(u32, u32)>,
    pub cursor: String,
    pub is_last: bool,
    pub ledgers_behind: u32,
    pub read_until: Timestamp,
}

/// A cursor starts with `ledger << 32 | transaction << 12 | operation`. Also tells whether it is
/// at the very end of that ledger.
fn ledger_of(cursor: &str) -> Result<(u32, bool), Outage> {
    let position: Option<u64> = cursor.split_once('-').and_then(|(position, _)| position.parse().ok());
    let position = position.ok_or_else(|| Outage::Other("the node's cursor cannot be read".to_owned()))?;
    Ok(((position >> 32) as u32, position as u32 == u32::MAX))
}

impl Chain {
    /// Without a cursor, or if the node has lost its ledger, this starts at the node's oldest.
    pub async fn page(
        &self,
        contract: &str,
        cursor: Option<&str>,
        deadline: Instant,
    ) -> Result<EventPage, ChainError> {
        let Some(cursor) = cursor else {
            let oldest = self.oldest_ledger(deadline).await?;
            return self.read(self.rpc.events(contract, Start::Ledger(oldest), deadline).await?, None);
        };
        let (ledger, is_finished) = ledger_of(cursor)?;
        let oldest = match self.rpc.events(contract, Start::After(cursor), deadline).await {
            // Some providers answer a cursor that is too old with an empty page.
            Ok(EventsReply { oldest_ledger: Some(oldest), .. }) if oldest > ledger => oldest,
            Ok(reply) if reply.latest_ledger >= ledger => return self.read(reply, None),
            Ok(_) | Err(ChainError::Unavailable(Outage::Rpc(INVALID_REQUEST))) => {
                self.oldest_ledger(deadline).await?
            }
            Err(error) => return Err(error),
        };
        if oldest <= ledger {
            return Err(
                Outage::Other(format!("the node lags behind ledger {ledger}, or failed to read it")).into()
            );
        }
        let first_unread = ledger + u32::from(is_finished);
        let gap = (first_unread < oldest).then(|| (first_unread, oldest - 1));
        self.read(self.rpc.events(contract, Start::Ledger(oldest), deadline).await?, gap)
    }

    async fn oldest_ledger(&self, deadline: Instant) -> Result<u32, ChainError> {
        Ok(self
            .rpc
            .health(deadline)
            .await?
            .ok_or(Outage::Other("the node does not report its oldest ledger".to_owned()))?)
    }

    fn read(&self, reply: EventsReply, gap: Option<(u32, u32)>) -> Result<EventPage, ChainError> {
        let ledgers_behind = reply.latest_ledger.saturating_sub(ledger_of(&reply.cursor)?.0);
        let latest_close =
            reply.latest_ledger_close_time.and_then(|time| time.timestamp()).unwrap_or_else(Timestamp::now);
        let mut page = EventPage {
            transactions: Vec::new(),
            unreadable: Vec::new(),
            gap,
            is_last: ledgers_behind == 0 && reply.events.len() < EVENTS_PER_PAGE,
            ledgers_behind,
            read_until: latest_close.minus(LEDGER_TIME * ledgers_behind),
            cursor: reply.cursor,
        };
        for event in reply.events.into_iter().filter(|event| event.in_successful_contract_call != Some(false))
        {
            match (self.parse_listed(&event), TxHash::parse(&event.tx_hash)) {
                (Ok(Parsed::Unrelated), _) => {}
                (Ok(Parsed::Escrow(..)), Some(hash)) => page.transactions.push((hash, event.ledger)),
                _ => page.unreadable.push(event.tx_hash),
            }
        }
        page.transactions.dedup_by(|one, other| one.0.key() == other.0.key());
        Ok(page)
    }

    fn parse_listed(&self, event: &ListedEvent) -> Result<Parsed, ChainError> {
        let topics: Vec<ScVal> =
            event.topic.iter().map(|topic| xdr::decode(topic)).collect::<Result<_, _>>()?;
        Ok(contract::parse(&topics, &xdr::decode(&event.value)?, &self.config))
    }
}
