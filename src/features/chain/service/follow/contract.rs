//! Following one contract, page by page, through a node that may be one of an unequal pool.

use futures_util::{StreamExt, TryStreamExt, stream};

use super::apply::Applier;
use crate::{
    domain::{Discrepancy, DiscrepancyKind, Timestamp},
    features::chain::{
        service::matching::CONCURRENT_LOOKUPS,
        stellar::{ChainError, EventPage, Outage, PageRequest, with_backoff},
        store::FollowerPosition,
    },
    runtime::RoundError,
    service::step_deadline,
};

/// The ledgers that one call scans unless it is told otherwise.
const FULL_SPAN: u32 = 10_000;
/// A narrow call starts at the last ledger that was read.
const MIN_SPAN: u32 = 2;
/// A node that calls itself healthy is at most a minute behind its network. One that is ten minutes behind
/// what was read, this many times in a row, is on a network that has started again.
const RESET_LEDGERS: u32 = 120;
const RESET_ROUNDS: u32 = 3;

pub struct ContractFollower {
    applier: Applier,
    contract: String,
    /// Quartered after a failure, and doubled after a success.
    span: u32,
    rounds_far_behind: u32,
}

impl ContractFollower {
    pub fn new(applier: Applier, contract: &str) -> Self {
        Self {
            applier,
            contract: contract.to_owned(),
            span: FULL_SPAN,
            rounds_far_behind: 0,
        }
    }

    /// One page. Returns whether it was the last.
    pub async fn follow(&mut self) -> Result<bool, RoundError> {
        let Applier { chain, store, .. } = self.applier.clone();
        let position = store.follower.get(&self.contract, step_deadline()).await?;
        // With little time, so that an instance to which the node is silent soon hands the work over.
        let network = with_backoff(|_| chain.passphrase(step_deadline()))
            .await
            .map_err(|error| error.cause())?;
        if let Some(position) = position
            .as_ref()
            .filter(|it| it.network.as_ref().is_some_and(|it| *it != network))
        {
            return self
                .stop(
                    position,
                    &format!("The node is on another network now: {network}"),
                )
                .await;
        }
        let request = PageRequest {
            contract: &self.contract,
            cursor: position.as_ref().map(|it| it.cursor.as_str()),
            span: Some(self.span).filter(|span| *span < FULL_SPAN),
        };
        let page = match with_backoff(|deadline| chain.page(request, deadline)).await {
            Ok(page) => page,
            Err(error) => return self.note_failure(position, error).await,
        };
        (self.span, self.rounds_far_behind) = (FULL_SPAN.min(self.span * 2), 0);
        if position.as_ref().is_some_and(|it| it.is_lost) {
            store
                .discrepancies
                .clear_condition(&self.network_changed(""), step_deadline())
                .await?;
        }

        if let Err(error) = self.apply(&page).await {
            self.store_lag(position).await;
            return Err(error);
        }
        let EventPage {
            cursor,
            ledgers_behind,
            read_until,
            is_last,
            ..
        } = page;
        let read_until = read_until
            .max(position.map(|it| it.read_until))
            .unwrap_or(Timestamp::from_millis(0));
        let position = FollowerPosition {
            cursor,
            ledgers_behind,
            read_until,
            network: Some(network),
            is_lost: false,
        };
        store
            .follower
            .advance(&self.contract, position, step_deadline())
            .await?;
        Ok(is_last)
    }

    async fn apply(&self, page: &EventPage) -> Result<(), RoundError> {
        if let Some((first, last)) = page.gap {
            let detail = format!(
                "The node no longer has ledgers {first} to {last}, which were never read. Run check to find what was missed"
            );
            self.applier
                .raise(Discrepancy::in_contract(
                    DiscrepancyKind::HistoryGap,
                    &self.contract,
                    detail,
                ))
                .await?;
        }
        let lookups = stream::iter(page.transactions.clone())
            .map(|hash| self.applier.read_or_keep(&self.contract, hash));
        self.applier
            .apply(
                &self.contract,
                lookups.buffered(CONCURRENT_LOOKUPS).try_concat().await?,
            )
            .await
    }

    async fn note_failure(
        &mut self,
        position: Option<FollowerPosition>,
        error: ChainError,
    ) -> Result<bool, RoundError> {
        match (&error, &position) {
            (ChainError::Unavailable(Outage::Behind { followed, latest }), Some(position)) => {
                self.rounds_far_behind = if followed - latest > RESET_LEDGERS {
                    self.rounds_far_behind.saturating_add(1)
                } else {
                    0
                };
                if self.rounds_far_behind >= RESET_ROUNDS {
                    return self
                        .stop(
                            position,
                            &format!(
                                "The node's ledgers have gone back from {followed} to {latest}"
                            ),
                        )
                        .await;
                }
            }
            _ => {
                self.span = MIN_SPAN.max(self.span / 4);
                self.store_lag(position).await;
            }
        }
        Err(error.cause().into())
    }

    /// As far as the node will say. The lag in time grows by itself.
    async fn store_lag(&self, position: Option<FollowerPosition>) {
        if let Some(position) = position
            && let Ok(ledgers_behind) = self
                .applier
                .chain
                .ledgers_after(&position.cursor, step_deadline())
                .await
        {
            let position = FollowerPosition {
                ledgers_behind,
                ..position
            };
            self.applier
                .store
                .follower
                .advance(&self.contract, position, step_deadline())
                .await
                .ok();
        }
    }

    async fn stop(&self, position: &FollowerPosition, why: &str) -> Result<bool, RoundError> {
        if !position.is_lost {
            let store = &self.applier.store;
            store
                .discrepancies
                .raise_condition(&self.network_changed(why), None, step_deadline())
                .await?;
            store
                .follower
                .advance(
                    &self.contract,
                    FollowerPosition {
                        is_lost: true,
                        ..position.clone()
                    },
                    step_deadline(),
                )
                .await?;
        }
        Err(why.into())
    }

    fn network_changed(&self, why: &str) -> Discrepancy {
        let detail = format!(
            "{why}, so this contract is not followed. If STELLAR_RPC_URL is wrong, correct it. If the network was reset, run: escrow-release retire {} --apply",
            self.contract
        );
        Discrepancy::in_contract(DiscrepancyKind::NetworkChanged, &self.contract, detail)
    }
}
