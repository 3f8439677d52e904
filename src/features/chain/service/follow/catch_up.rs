//! Tries again what the follower kept: events whose escrow was unrecorded or busy, and transactions
//! that the node did not have.
//!
//! A round costs the same however many wait. It tries one page of those that are due, because they
//! are new or their escrow has just been recorded here. It also tries the next page of all of them,
//! which finds what the backend has recorded.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Progress,
    apply::{Application, Applier},
};
use crate::{
    domain::{ChainEvent, Discrepancy, DiscrepancyKind, Escrow, Id, TxHash},
    features::chain::{
        service::{error::WorkError, matching::recorded},
        store::StoredDiscrepancy,
    },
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
    /// Where the pass over all kept events goes on.
    after: Option<Id>,
    has_more_due: bool,
    /// The task of a page that has outlasted [`PATIENCE`].
    running: Option<AbortOnDropHandle<Result<usize, WorkError>>>,
}

/// How another try at a kept event or transaction ended.
#[derive(PartialEq)]
enum Retry {
    /// Nothing is left to apply, so its discrepancy can be closed.
    Done,
    /// It stays kept, until the pass over all of them reaches it again.
    StillWaiting,
    /// It was made due, to be tried again in the next round.
    PutBack,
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

    pub async fn step(&mut self) -> Result<Progress, WorkError> {
        let mut running = match self.running.take() {
            Some(running) => running,
            None => {
                let page = self.next_page().await?;
                AbortOnDropHandle::new(tokio::spawn(retry_page(self.applier.clone(), page)))
            }
        };

        match timeout(PATIENCE, &mut running).await {
            Ok(Ok(result)) => {
                // If a whole page was put back, as happens while Redis is away, the next page
                // would be the same one. So let the follower pause.
                let put_back = result?;
                if put_back >= usize::from(PAGE_SIZE) {
                    self.has_more_due = false;
                }
            }
            Ok(Err(task_failure)) => return Err(WorkError::gave_up(task_failure.to_string())),
            Err(_elapsed) => self.running = Some(running),
        }

        if self.has_more_due {
            Ok(Progress::MoreToDo)
        } else {
            Ok(Progress::CaughtUp)
        }
    }

    /// A page of those that are due, and then the next page of all.
    async fn next_page(&mut self) -> Result<Vec<StoredDiscrepancy>, WorkError> {
        let discrepancies = &self.applier.store.discrepancies;

        let mut page = discrepancies
            .waiting(self.after, PAGE_SIZE, step_deadline())
            .await?;
        let is_everything = self.after.is_none() && !is_full(&page);
        self.after = match page.last() {
            Some(last) if is_full(&page) => Some(last.order),
            _ => None,
        };

        let due = if is_everything {
            Vec::new()
        } else {
            discrepancies.take_due(PAGE_SIZE, step_deadline()).await?
        };
        self.has_more_due = is_full(&due);

        page.retain(|kept| due.iter().all(|other| other.id != kept.id));
        Ok(due.into_iter().chain(page).collect())
    }
}

fn is_full(page: &[StoredDiscrepancy]) -> bool {
    page.len() == usize::from(PAGE_SIZE)
}

/// Returns how many were put back.
async fn retry_page(applier: Applier, page: Vec<StoredDiscrepancy>) -> Result<usize, WorkError> {
    let mut results = Vec::new();

    for contract in &applier.chain.config.contracts {
        let in_contract: Vec<&StoredDiscrepancy> = page
            .iter()
            .filter(|kept| kept.subject.contract_id.as_ref() == Some(contract))
            .collect();
        let events: Vec<ChainEvent> = in_contract
            .iter()
            .flat_map(|kept| kept.waiting_events().0)
            .collect();
        applier.fund_pending(contract, &events).await?;
        let recorded = recorded(&applier.store, &applier.chain, contract, &events).await?;

        let retries: Vec<_> = in_contract
            .into_iter()
            .map(|kept| retry(&applier, contract, kept, &recorded))
            .collect();
        let finished: Vec<_> = stream::iter(retries)
            .buffer_unordered(CONCURRENT_ESCROWS)
            .collect()
            .await;
        results.extend(finished);
    }

    // Look at the results only now, so that one failure stops no other retry.
    let mut put_back = 0;
    for result in results {
        if result? == Retry::PutBack {
            put_back += 1;
        }
    }
    Ok(put_back)
}

async fn retry(
    applier: &Applier,
    contract: &str,
    kept: &StoredDiscrepancy,
    recorded: &[Escrow],
) -> Result<Retry, WorkError> {
    let outcome = if kept.subject.is(DiscrepancyKind::UnreadableEvent) {
        retry_transaction(applier, contract, kept).await?
    } else {
        retry_events(applier, contract, kept, recorded).await?
    };

    if outcome == Retry::Done {
        let discrepancies = &applier.store.discrepancies;
        discrepancies.close_caught_up(kept, step_deadline()).await?;
    }
    Ok(outcome)
}

/// Asks the node again for a transaction that could not be read.
async fn retry_transaction(
    applier: &Applier,
    contract: &str,
    kept: &StoredDiscrepancy,
) -> Result<Retry, WorkError> {
    if kept.at.elapsed() >= ASK_AGAIN_FOR {
        return Ok(Retry::StillWaiting);
    }

    let stored_hash = kept.subject.transaction_hash.as_deref();
    let Some(hash) = stored_hash.and_then(TxHash::parse) else {
        return Ok(Retry::StillWaiting);
    };
    let Ok(events) = applier.read(contract, &hash).await else {
        return Ok(Retry::StillWaiting);
    };

    applier.apply(contract, events).await?;
    Ok(Retry::Done)
}

/// Tries to apply the events that were kept with a discrepancy.
async fn retry_events(
    applier: &Applier,
    contract: &str,
    kept: &StoredDiscrepancy,
    recorded: &[Escrow],
) -> Result<Retry, WorkError> {
    let (events, unreadable) = kept.waiting_events();

    if let Some(text) = unreadable.first() {
        let detail = format!("An event that was kept cannot be read, and stays stored: {text}");
        let discrepancy = Discrepancy {
            on_chain_id: kept.subject.on_chain_id.clone(),
            ..Discrepancy::in_contract(DiscrepancyKind::UnreadableEvent, contract, detail)
        };
        applier.raise(discrepancy).await?;
    }

    let Some(first) = events.first() else {
        return Ok(Retry::StillWaiting);
    };
    match applier.apply_if_recorded(&events, recorded).await {
        Ok(Application::Handled) if unreadable.is_empty() => Ok(Retry::Done),
        Ok(Application::Handled | Application::Unrecorded) => Ok(Retry::StillWaiting),
        // An escrow that is still busy is tried again in the next round, and fails nothing else.
        Err(_) => {
            applier
                .store
                .discrepancies
                .make_due(contract, first.on_chain_id, step_deadline())
                .await?;
            Ok(Retry::PutBack)
        }
    }
}
