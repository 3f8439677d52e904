//! Tries the inbox's entries again when they are due.
//!
//! A round takes one page of them, so it costs the same however many wait.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::{StreamExt, stream};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Progress,
    apply::{Applier, Matches, Outcome, unreadable_transaction},
};
use crate::{
    domain::{ChainEvent, Discrepancy, DiscrepancyKind, Timestamp, TxHash},
    features::chain::{
        service::error::WorkError,
        store::{InboxEntry, Obstacle},
    },
    service::step_deadline,
};

const PAGE_SIZE: u16 = 200;
const CONCURRENT_ESCROWS: usize = 64;
/// A page that takes longer goes on beside the follower, so that a stuck escrow holds up no other.
const PATIENCE: Duration = Duration::from_secs(1);
/// The longest wait between attempts, in polls. The backend may record or mend an escrow at any time, and tells nobody.
const MAX_POLLS: u32 = 12;
/// The same for a transaction, since each attempt costs a call to the node.
const MAX_POLLS_FOR_LOOKUP: u32 = 720;
/// By then no node has the transaction any more, unless its history is unusually long.
const ASK_AGAIN_FOR: Duration = Duration::from_secs(7 * 24 * 60 * 60);

pub struct Retries {
    applier: Applier,
    running: Option<AbortOnDropHandle<Result<Progress, WorkError>>>,
}

impl Retries {
    pub fn new(applier: Applier) -> Self {
        Self {
            applier,
            running: None,
        }
    }

    pub async fn step(&mut self) -> Result<Progress, WorkError> {
        let mut running = match self.running.take() {
            Some(running) => running,
            None => AbortOnDropHandle::new(tokio::spawn(try_page(self.applier.clone()))),
        };

        match timeout(PATIENCE, &mut running).await {
            Ok(ended) => ended.map_err(|panic| WorkError::gave_up(panic.to_string()))?,
            Err(_) => {
                self.running = Some(running);
                Ok(Progress::CaughtUp)
            }
        }
    }
}

async fn try_page(applier: Applier) -> Result<Progress, WorkError> {
    let contracts = &applier.chain.config.contracts;
    let inbox = &applier.store.inbox;
    let page = inbox.due(contracts, PAGE_SIZE, step_deadline()).await?;

    let mut failed = Vec::new();
    let mut failure = None;
    for contract in contracts {
        let entries: Vec<&InboxEntry> = page
            .iter()
            .filter(|entry| entry.contract_id == *contract)
            .collect();
        let events: Vec<ChainEvent> = entries.iter().flat_map(|entry| entry.events()).collect();
        let matches = applier.find_matches(contract, &events).await?;

        let attempts: Vec<_> = entries
            .iter()
            .map(|entry| try_entry(&applier, entry, &matches))
            .collect();
        let results: Vec<_> = stream::iter(attempts)
            .buffered(CONCURRENT_ESCROWS)
            .collect()
            .await;

        for (entry, result) in entries.into_iter().zip(results) {
            match result {
                Ok(Outcome::Done) => {}
                Ok(Outcome::Blocked(obstacle)) => {
                    failed.push((entry, obstacle, next_attempt(&applier, entry, obstacle)))
                }
                Err(error) => failure = Some(error),
            }
        }
    }
    inbox.put_back(&failed, step_deadline()).await?;

    let has_more_urgent =
        page.len() == usize::from(PAGE_SIZE) && page.last().is_some_and(InboxEntry::is_urgent);
    match failure {
        Some(error) => Err(error),
        None if has_more_urgent => Ok(Progress::MoreToDo),
        None => Ok(Progress::CaughtUp),
    }
}

async fn try_entry(
    applier: &Applier,
    entry: &InboxEntry,
    matches: &Matches,
) -> Result<Outcome, WorkError> {
    let outcome = match &entry.transaction_hash {
        Some(hash) => read_again(applier, entry, hash).await?,
        None => apply_again(applier, entry, matches).await?,
    };

    if outcome == Outcome::Done {
        applier.store.inbox.remove(entry, step_deadline()).await?;
    }
    Ok(outcome)
}

async fn read_again(
    applier: &Applier,
    entry: &InboxEntry,
    hash: &str,
) -> Result<Outcome, WorkError> {
    let contract = &entry.contract_id;
    // Its discrepancy stays open.
    let Some(parsed) = TxHash::parse(hash).filter(|_| entry.kept_at.elapsed() < ASK_AGAIN_FOR)
    else {
        return Ok(Outcome::Done);
    };
    let Ok(events) = applier.read(contract, &parsed).await else {
        return Ok(Outcome::Blocked(Obstacle::Unread));
    };

    applier.apply(contract, events).await?;
    let unreadable = unreadable_transaction(contract, hash, String::new());
    applier
        .store
        .discrepancies
        .resolve(&[unreadable], step_deadline())
        .await?;
    Ok(Outcome::Done)
}

/// Applies the entry's events, and brings their discrepancies in line with what came of that.
async fn apply_again(
    applier: &Applier,
    entry: &InboxEntry,
    matches: &Matches,
) -> Result<Outcome, WorkError> {
    let discrepancies = &applier.store.discrepancies;
    let events = entry.events();
    let outcome = applier.try_to_apply(&events, matches).await;

    if let Some(text) = entry.unreadable_event() {
        let detail = format!("An event that was kept cannot be read, and stays stored: {text}");
        let unreadable = Discrepancy {
            on_chain_id: Some(entry.subject().to_owned()),
            ..Discrepancy::in_contract(DiscrepancyKind::UnreadableEvent, &entry.contract_id, detail)
        };
        discrepancies.raise(&unreadable, step_deadline()).await?;
        return Ok(Outcome::Blocked(entry.obstacle));
    }
    if entry.attempts > 0 && outcome == Outcome::Blocked(entry.obstacle) {
        return Ok(outcome);
    }

    let mut resolved = Vec::from_iter(Discrepancy::unrecorded(&events));
    match outcome {
        Outcome::Blocked(Obstacle::Busy | Obstacle::Unread) => {}
        Outcome::Blocked(Obstacle::Unrecorded) => {
            applier.raise_unrecorded(&events, matches).await?
        }
        Outcome::Blocked(Obstacle::Contradicted) => {
            discrepancies.resolve(&resolved, step_deadline()).await?
        }
        Outcome::Done => {
            for event in &events {
                resolved.push(Discrepancy::of(
                    DiscrepancyKind::ContradictsRecord,
                    event,
                    None,
                    String::new(),
                ));
            }
            discrepancies.resolve(&resolved, step_deadline()).await?;
        }
    }
    Ok(outcome)
}

/// The wait doubles with each attempt. The inbox lets a busy entry skip it.
fn next_attempt(applier: &Applier, entry: &InboxEntry, obstacle: Obstacle) -> Timestamp {
    let poll = applier.chain.config.poll_interval;
    let longest = match obstacle {
        Obstacle::Unread => poll * MAX_POLLS_FOR_LOOKUP,
        Obstacle::Busy | Obstacle::Unrecorded | Obstacle::Contradicted => poll * MAX_POLLS,
    };

    let doublings = MAX_POLLS_FOR_LOOKUP.ilog2() + 1;
    let mut waits = ExponentialBuilder::new()
        .with_min_delay(poll)
        .with_max_delay(longest)
        .without_max_times()
        .build();
    let wait = waits
        .nth(entry.attempts.min(doublings) as usize)
        .unwrap_or(longest);
    Timestamp::now().plus(wait)
}
