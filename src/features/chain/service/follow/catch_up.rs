//! Tries again what the follower kept: events whose escrow was unrecorded or busy, and transactions
//! that the node did not have.
//!
//! A round costs the same however many wait. It tries one page of those that are due, because they are new or their
//! escrow has just been recorded here. It also tries the next page of all, which finds what the backend has recorded.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::apply::Applier;
use crate::{
    domain::{ChainEvent, Discrepancy, DiscrepancyKind, Escrow, Id, TxHash},
    features::chain::store::StoredDiscrepancy,
    runtime::RoundError,
    service::step_deadline,
};

const PAGE_SIZE: u16 = 200;
const CONCURRENT_ESCROWS: usize = 64;
/// A page that takes longer goes on beside the follower, so that a stuck escrow holds up no other.
const PATIENCE: Duration = Duration::from_secs(1);
/// By then no node has the transaction any more, unless its history is unusually long.
const ASK_AGAIN_FOR: Duration = Duration::from_secs(7 * 24 * 60 * 60);

pub struct CatchUp {
    applier: Applier,
    /// Where the pass goes on.
    after: Option<Id>,
    has_more_due: bool,
    running: Option<AbortOnDropHandle<Result<usize, RoundError>>>,
}

impl CatchUp {
    pub fn new(applier: Applier) -> Self {
        Self {
            applier,
            after: None,
            has_more_due: false,
            running: None,
        }
    }

    /// Returns whether the follower may pause.
    pub async fn step(&mut self) -> Result<bool, RoundError> {
        let mut running = match self.running.take() {
            Some(running) => running,
            None => {
                let page = self.next_page().await?;
                AbortOnDropHandle::new(tokio::spawn(try_page(self.applier.clone(), page)))
            }
        };
        match timeout(PATIENCE, &mut running).await {
            // Those that were put back fill the next page again, as they do while Redis is away.
            Ok(put_back) => self.has_more_due &= put_back?? < usize::from(PAGE_SIZE),
            Err(_) => self.running = Some(running),
        }
        Ok(!self.has_more_due)
    }

    async fn next_page(&mut self) -> Result<Vec<StoredDiscrepancy>, RoundError> {
        let (discrepancies, is_full) = (&self.applier.store.discrepancies, |page: &Vec<_>| {
            page.len() == usize::from(PAGE_SIZE)
        });
        let mut page = discrepancies
            .waiting(self.after, PAGE_SIZE, step_deadline())
            .await?;
        let is_everything = self.after.is_none() && !is_full(&page);
        self.after = page.last().filter(|_| is_full(&page)).map(|it| it.order);
        let due = if is_everything {
            Vec::new()
        } else {
            discrepancies.take_due(PAGE_SIZE, step_deadline()).await?
        };
        self.has_more_due = is_full(&due);
        page.retain(|it| due.iter().all(|other| other.id != it.id));
        Ok(due.into_iter().chain(page).collect())
    }
}

/// Returns how many were put back.
async fn try_page(applier: Applier, page: Vec<StoredDiscrepancy>) -> Result<usize, RoundError> {
    let mut results = Vec::new();
    for contract in &applier.chain.config.contracts {
        let ours: Vec<&StoredDiscrepancy> = page
            .iter()
            .filter(|it| it.subject.contract_id.as_ref() == Some(contract))
            .collect();
        let events: Vec<ChainEvent> = ours.iter().flat_map(|it| it.waiting_events().0).collect();
        let recorded = applier.escrows_for(contract, &events).await?;
        let attempts: Vec<_> = ours
            .into_iter()
            .map(|kept| try_one(&applier, contract, kept, &recorded))
            .collect();
        results.extend(
            stream::iter(attempts)
                .buffer_unordered(CONCURRENT_ESCROWS)
                .collect::<Vec<_>>()
                .await,
        );
    }
    results
        .into_iter()
        .map(|is_put_back| is_put_back.map(usize::from))
        .sum()
}

/// Returns whether it was put back, to be tried again in the next round.
async fn try_one(
    applier: &Applier,
    contract: &str,
    kept: &StoredDiscrepancy,
    recorded: &[Escrow],
) -> Result<bool, RoundError> {
    let is_done = if kept.subject.is(DiscrepancyKind::UnreadableEvent) {
        let hash = kept
            .subject
            .transaction_hash
            .as_deref()
            .filter(|_| kept.at.elapsed() < ASK_AGAIN_FOR);
        let Some(hash) = hash.and_then(TxHash::parse) else {
            return Ok(false);
        };
        match applier.read(contract, &hash).await {
            Ok(events) => applier.apply(contract, events).await.map(|()| true)?,
            Err(_) => false,
        }
    } else {
        let (events, unreadable) = kept.waiting_events();
        if let Some(text) = unreadable.first() {
            let detail = format!("An event that was kept cannot be read, and stays stored: {text}");
            let kind = DiscrepancyKind::UnreadableEvent;
            let on_chain_id = kept.subject.on_chain_id.clone();
            applier
                .raise(Discrepancy {
                    on_chain_id,
                    ..Discrepancy::in_contract(kind, contract, detail)
                })
                .await?;
        }
        let applied = applier.apply_if_recorded(&events, recorded).await;
        // An escrow that is still busy is tried again in the next round, and fails nothing else.
        if let (Err(_), Some(event)) = (&applied, events.first()) {
            applier
                .store
                .discrepancies
                .make_due(contract, event.on_chain_id, step_deadline())
                .await?;
            return Ok(true);
        }
        matches!(applied, Ok(true)) && unreadable.is_empty()
    };
    if is_done {
        applier
            .store
            .discrepancies
            .close_caught_up(kept, step_deadline())
            .await?;
    }
    Ok(false)
}
