//! Reads the listed contracts' events, and records what nobody reported.
//!
//! A contract's cursor moves on only once every event of a page is applied or kept as a discrepancy.
//! Doing either twice changes nothing, so a round may be interrupted at any point.

mod apply;
mod lag;

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;

pub use self::lag::ChainStatus;
use crate::{
    domain::{ChainEvent, Discrepancy, DiscrepancyKind, Id, TxHash},
    runtime::{Round, RoundError, Worker},
    service::{changes::Changes, dependencies::Dependencies, lease::Leased},
    stellar::{Chain, ChainError, Outage, with_backoff},
    store::{FollowerPosition, Store},
};

/// For each step that touches MongoDB or waits for a lock.
const STEP_TIMEOUT: Duration = Duration::from_secs(8);
const CONCURRENT_LOOKUPS: usize = 16;
const WAITING_PER_ROUND: u16 = 200;

pub struct Follower {
    chain: Arc<Chain>,
    store: Store,
    changes: Arc<Changes>,
    /// Where the pass over the unrecorded fundings goes on.
    waiting_after: Option<Id>,
    /// The feed's head when the last prompt pass began.
    passed_head: Option<i64>,
    is_pass_prompt: bool,
}

pub fn start(dependencies: &Dependencies, changes: &Arc<Changes>) {
    let Dependencies { store, chain, workers, .. } = dependencies;
    let Some(chain) = chain.clone().filter(|chain| !chain.config.contracts.is_empty()) else { return };
    let follower = Follower {
        chain,
        store: store.clone(),
        changes: Arc::clone(changes),
        waiting_after: None,
        passed_head: None,
        is_pass_prompt: false,
    };
    workers.spawn("follower", Leased::new(store.clone(), "follower", follower));
}

fn step_deadline() -> Instant {
    Instant::now() + STEP_TIMEOUT
}

impl Worker for Follower {
    async fn round(&mut self) -> Round {
        // One contract's trouble must not hold up the others.
        let mut results = Vec::new();
        for contract in &self.chain.config.contracts {
            results.push(self.follow(contract).await);
        }
        results.push(self.catch_up_waiting().await);
        let is_idle =
            results.into_iter().collect::<Result<Vec<bool>, _>>()?.into_iter().all(|is_done| is_done);
        Ok(if is_idle { self.chain.config.poll_interval } else { Duration::ZERO })
    }
}

impl Follower {
    /// One page. Returns whether it was the last.
    async fn follow(&self, contract: &str) -> Result<bool, RoundError> {
        let cursor = self.store.follower.get(contract, step_deadline()).await?.map(|it| it.cursor);
        let page = with_backoff(|deadline| self.chain.page(contract, cursor.as_deref(), deadline))
            .await
            .map_err(|error| error.cause())?;
        if let Some((first, last)) = page.gap {
            let detail = format!(
                "The node no longer has ledgers {first} to {last}, which were never read. Run check to find what was missed"
            );
            self.raise(Discrepancy::in_contract(DiscrepancyKind::HistoryGap, contract, detail)).await?;
        }
        for hash in page.unreadable {
            self.raise_unreadable(contract, hash, "it has an escrow event in an unknown shape").await?;
        }
        let lookups =
            stream::iter(page.transactions).map(|(hash, ledger)| self.events_of(contract, hash, ledger));
        self.apply(contract, lookups.buffered(CONCURRENT_LOOKUPS).try_concat().await?).await?;

        let position = FollowerPosition {
            cursor: page.cursor,
            ledgers_behind: page.ledgers_behind,
            read_until: page.read_until,
        };
        self.store.follower.advance(contract, position, step_deadline()).await?;
        Ok(page.is_last)
    }

    /// The list of events lacks the token's transfers, so each transaction is read as a caller's is.
    async fn events_of(
        &self,
        contract: &str,
        hash: TxHash,
        ledger: u32,
    ) -> Result<Vec<ChainEvent>, RoundError> {
        let why = match with_backoff(|deadline| self.chain.events_of(&hash, deadline)).await {
            Ok(events) if events.iter().any(|event| event.contract_id == contract) => {
                return Ok(events.into_iter().filter(|event| event.contract_id == contract).collect());
            }
            Ok(_) | Err(ChainError::Failed) => "it does not hold the event that the node lists".to_owned(),
            Err(ChainError::NotFound { latest_ledger: Some(latest) }) if latest >= ledger => {
                "the node lists its event and does not have it".to_owned()
            }
            Err(ChainError::Unavailable(Outage::Undecodable(why))) => why,
            Err(error) => return Err(error.cause().into()),
        };
        self.raise_unreadable(contract, hash.key().to_owned(), &why).await.map(|()| Vec::new())
    }

    /// Applies the events that were kept for escrows which have been recorded since. After any change
    /// here, all of them are tried at once. Otherwise each round tries one page, which finds what the
    /// backend has recorded and costs the same however many wait. Returns whether the follower may pause.
    async fn catch_up_waiting(&mut self) -> Result<bool, RoundError> {
        let head = Some(self.store.events.head(step_deadline()).await?);
        if !self.is_pass_prompt && self.passed_head != head {
            (self.passed_head, self.waiting_after, self.is_pass_prompt) = (head, None, true);
        }
        let waiting =
            self.store.discrepancies.waiting(self.waiting_after, WAITING_PER_ROUND, step_deadline()).await?;
        self.waiting_after =
            waiting.last().filter(|_| waiting.len() == usize::from(WAITING_PER_ROUND)).map(|it| it.order);
        self.catch_up(waiting).await?;
        self.is_pass_prompt &= self.waiting_after.is_some();
        Ok(!self.is_pass_prompt)
    }

    async fn raise_unreadable(&self, contract: &str, hash: String, why: &str) -> Result<(), RoundError> {
        let detail = format!("A transaction was skipped, because {why}");
        let discrepancy = Discrepancy::in_contract(DiscrepancyKind::UnreadableEvent, contract, detail);
        self.raise(Discrepancy { transaction_hash: Some(hash), ..discrepancy }).await
    }

    async fn raise(&self, discrepancy: Discrepancy) -> Result<(), RoundError> {
        Ok(self.store.discrepancies.raise(discrepancy, step_deadline()).await?)
    }
}
