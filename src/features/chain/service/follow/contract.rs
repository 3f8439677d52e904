//! Following one contract, page by page, through a node that may be one of an unequal pool.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, future::try_join, stream};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{Progress, apply::Applier};
use crate::{
    domain::{Discrepancy, DiscrepancyKind, Timestamp, TxHash},
    features::chain::{
        service::{error::WorkError, matching::CONCURRENT_LOOKUPS},
        stellar::{
            Chain, ChainError, EventPage, Outage, PageRequest, background_deadline, ledger_of,
        },
        store::FollowerPosition,
    },
    service::step_deadline,
};

/// The ledgers that one call scans unless it is told otherwise.
const FULL_SPAN: u32 = 10_000;
/// A narrow call starts at the last ledger that was read.
const MIN_SPAN: u32 = 2;
/// A node that calls itself healthy is at most a minute behind its network. One that is ten minutes
/// behind what was read, this many times in a row, is on a network that has started again.
const RESET_LEDGERS: u32 = 120;
const RESET_ROUNDS: u32 = 3;
/// While nothing happens on chain, the node is asked for its network only once in this many rounds.
const QUIET_ROUNDS: u32 = 24;
/// More has probably happened during a page that took this long, so no pause follows it.
const SLOW_PAGE: Duration = Duration::from_secs(1);

pub struct ContractFollower {
    applier: Applier,
    contract: String,
    /// Quartered after a failure, and doubled after a success.
    span: u32,
    rounds_far_behind: u32,
    /// How many more rounds may do without asking for the network. A failure leaves none, and so
    /// does a page that was not quiet.
    trusted_rounds: u32,
    reading_ahead: Option<AbortOnDropHandle<()>>,
}

impl ContractFollower {
    pub fn new(applier: Applier, contract: &str) -> Self {
        Self {
            applier,
            contract: contract.to_owned(),
            span: FULL_SPAN,
            rounds_far_behind: 0,
            trusted_rounds: 0,
            reading_ahead: None,
        }
    }

    /// Reads the next page of events, applies it, and moves the contract's position past it.
    pub async fn follow(&mut self) -> Result<Progress, WorkError> {
        let Applier { chain, store, .. } = self.applier.clone();
        let position = store.follower.get(&self.contract, step_deadline()).await?;

        let trusted_rounds = std::mem::take(&mut self.trusted_rounds);
        let request = PageRequest {
            contract: &self.contract,
            cursor: position.as_ref().map(|position| position.cursor.as_str()),
            span: self.narrowed_span(),
        };
        let page = chain
            .page(request, background_deadline())
            .map(Ok::<_, WorkError>);
        let page = if trusted_rounds == 0 {
            // Side by side, since the node's allowance goes unused between two pages.
            let ((), page) = try_join(self.check_network(position.as_ref()), page).await?;
            page
        } else {
            page.await?
        };
        let page = match page {
            Ok(page) => page,
            Err(error) => {
                self.note_failure(position, &error).await?;
                return Err(error.into());
            }
        };

        // Nothing from another network may be applied, or move the cursor far.
        let is_quiet = is_quiet(&page, position.as_ref());
        if trusted_rounds > 0 && !is_quiet {
            self.check_network(position.as_ref()).await?;
        }
        let network = chain.known_passphrase(step_deadline()).await?;
        self.note_success(position.as_ref()).await?;

        let began = Instant::now();
        if let Err(error) = self.apply(&page).await {
            self.store_lag(position).await;
            return Err(error);
        }

        let previously_read_until = position.map(|position| position.read_until);
        let read_until = page.read_until.max(previously_read_until);
        let position = FollowerPosition {
            cursor: page.cursor,
            ledgers_behind: page.ledgers_behind,
            read_until: read_until.unwrap_or(Timestamp::from_millis(0)),
            network: Some(network),
            is_lost: false,
        };
        self.store_position(position).await?;
        if is_quiet {
            self.trusted_rounds = trusted_rounds.checked_sub(1).unwrap_or(QUIET_ROUNDS);
        }

        if page.is_last && began.elapsed() < SLOW_PAGE {
            Ok(Progress::CaughtUp)
        } else {
            Ok(Progress::MoreToDo)
        }
    }

    /// Gives up if the node is on another network than the one that was followed.
    async fn check_network(&self, position: Option<&FollowerPosition>) -> Result<(), WorkError> {
        // A short deadline, so that an instance to which the node is silent soon hands over.
        let network = self.applier.chain.passphrase(step_deadline()).await?;

        if let Some(position) = position
            && let Some(followed_network) = &position.network
            && *followed_network != network
        {
            let why = format!("The node is on another network now: {network}");
            self.mark_lost(position, &why).await?;
            return Err(WorkError::GaveUp(why));
        }
        Ok(())
    }

    /// How many ledgers to ask for, if fewer than the node scans by default.
    fn narrowed_span(&self) -> Option<u32> {
        if self.span < FULL_SPAN {
            Some(self.span)
        } else {
            None
        }
    }

    async fn apply(&mut self, page: &EventPage) -> Result<(), WorkError> {
        if let Some((first, last)) = page.gap {
            let detail = format!(
                "The node no longer has ledgers {first} to {last}, which were never read. \
                 Run check to find what was missed"
            );
            let gap = Discrepancy {
                occasion: Some(format!("{first} {last}")),
                ..Discrepancy::in_contract(DiscrepancyKind::HistoryGap, &self.contract, detail)
            };
            self.applier
                .store
                .discrepancies
                .raise(&gap, step_deadline())
                .await?;
        }

        let is_in_backlog = page.transactions.len() > 2 * CONCURRENT_LOOKUPS;

        // In any order, so that a look-up which has to queue again holds up no other.
        let by_place: BTreeMap<usize, _> = stream::iter(page.transactions.clone())
            .enumerate()
            .map(|(place, hash)| {
                let is_last = place + 1 == page.transactions.len();
                if is_last && is_in_backlog && self.applier.chain.is_rationed() {
                    let ahead = read_ahead(
                        Arc::clone(&self.applier.chain),
                        self.contract.clone(),
                        page.cursor.clone(),
                    );
                    self.reading_ahead = Some(AbortOnDropHandle::new(tokio::spawn(ahead)));
                }

                let read = self.applier.read_or_keep(&self.contract, hash);
                read.map_ok(move |events| (place, events))
            })
            .buffer_unordered(CONCURRENT_LOOKUPS)
            .try_collect()
            .await?;

        let events = by_place.into_values().flatten().collect();
        self.applier.apply(&self.contract, events).await
    }

    /// The node gave a page, so it is on the followed network and may be asked for more at once.
    async fn note_success(&mut self, position: Option<&FollowerPosition>) -> Result<(), WorkError> {
        self.span = FULL_SPAN.min(self.span * 2);
        self.rounds_far_behind = 0;

        if position.is_some_and(|position| position.is_lost) {
            self.applier
                .store
                .discrepancies
                .resolve(&[self.network_changed("")], step_deadline())
                .await?;
        }
        Ok(())
    }

    /// The node gave no page. Gives up if its network has started again.
    async fn note_failure(
        &mut self,
        position: Option<FollowerPosition>,
        error: &ChainError,
    ) -> Result<(), WorkError> {
        match (error, &position) {
            (ChainError::Unavailable(Outage::Behind { followed, latest }), Some(position)) => {
                if followed - latest > RESET_LEDGERS {
                    self.rounds_far_behind = self.rounds_far_behind.saturating_add(1);
                } else {
                    self.rounds_far_behind = 0;
                }

                if self.rounds_far_behind >= RESET_ROUNDS {
                    let why =
                        format!("The node's ledgers have gone back from {followed} to {latest}");
                    self.mark_lost(position, &why).await?;
                    return Err(WorkError::GaveUp(why));
                }
            }
            // A narrower call would be refused too, and so would one for the lag.
            (ChainError::Unavailable(Outage::RateLimited { .. } | Outage::BudgetSpent), _) => {}
            _ => {
                self.span = MIN_SPAN.max(self.span / 4);
                self.store_lag(position).await;
            }
        }
        Ok(())
    }

    /// Updates the lag in ledgers, if the node will say. The lag in time grows by itself.
    async fn store_lag(&self, position: Option<FollowerPosition>) {
        let Some(mut position) = position else {
            return;
        };

        let chain = &self.applier.chain;
        if let Ok(ledgers_behind) = chain.ledgers_after(&position.cursor, step_deadline()).await {
            position.ledgers_behind = ledgers_behind;
            self.store_position(position).await.ok();
        }
    }

    /// Records that the node is on another chain than the one that was followed.
    async fn mark_lost(&self, position: &FollowerPosition, why: &str) -> Result<(), WorkError> {
        if position.is_lost {
            return Ok(());
        }

        self.applier
            .store
            .discrepancies
            .raise_condition(&self.network_changed(why), step_deadline())
            .await?;

        let lost = FollowerPosition {
            is_lost: true,
            ..position.clone()
        };
        self.store_position(lost).await
    }

    async fn store_position(&self, position: FollowerPosition) -> Result<(), WorkError> {
        self.applier
            .store
            .follower
            .advance(&self.contract, position, step_deadline())
            .await?;
        Ok(())
    }

    fn network_changed(&self, why: &str) -> Discrepancy {
        let detail = format!(
            "{why}, so this contract is not followed. If STELLAR_RPC_URL is wrong, correct it. \
             If the network was reset, run: escrow-release retire {} --apply",
            self.contract
        );
        Discrepancy::in_contract(DiscrepancyKind::NetworkChanged, &self.contract, detail)
    }
}

/// Whether the page has nothing to apply, and ends near where the last one did.
fn is_quiet(page: &EventPage, position: Option<&FollowerPosition>) -> bool {
    let from = position.and_then(|position| ledger_of(&position.cursor).ok());
    let is_near = match (from, ledger_of(&page.cursor)) {
        (Some((from, _)), Ok((to, _))) => from.abs_diff(to) <= RESET_LEDGERS,
        _ => false,
    };
    is_near && page.transactions.is_empty() && page.gap.is_none()
}

/// Looks up the first transactions after the cursor, so that the node's allowance is used while a
/// page is applied. Their answers wait in Redis, and after a failure they are asked for as usual.
async fn read_ahead(chain: Arc<Chain>, contract: String, cursor: String) {
    let request = PageRequest {
        contract: &contract,
        cursor: Some(&cursor),
        span: None,
    };
    let Ok(page) = chain.page(request, background_deadline()).await else {
        return;
    };

    let first = page.transactions.iter().take(CONCURRENT_LOOKUPS);
    let hashes: Vec<TxHash> = first.filter_map(|hash| TxHash::parse(hash)).collect();
    let lookups = hashes
        .iter()
        .map(|hash| chain.events_of_listed(hash, background_deadline()));
    futures_util::future::join_all(lookups).await;
}
