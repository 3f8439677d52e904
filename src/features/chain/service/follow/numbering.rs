//! Gives their numbers on chain to the escrows that the backend funded, at start-up and whenever the follower
//! meets a number that no escrow has.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep_until, timeout};

use super::apply::Applier;
use crate::{
    domain::{Action, Command, Escrow, Operation},
    features::chain::{
        rules::Link,
        service::matching::{CONCURRENT_LOOKUPS, Ties},
    },
    runtime::{Round, RoundError, Worker},
    service::step_deadline,
};

/// The worker wakes this often, to show that it lives.
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// A search may be long, so the worker rests this many times as long after each, up to [`MAX_PAUSE`].
const REST_FACTOR: u32 = 10;

pub struct Numbering {
    applier: Applier,
    unsearched: HashSet<String>,
    rested_at: Instant,
}

impl Numbering {
    pub fn new(applier: Applier) -> Self {
        Self {
            unsearched: applier.chain.config.contracts.iter().cloned().collect(),
            rested_at: Instant::now(),
            applier,
        }
    }

    /// A tie that fails stops no other.
    async fn search(&self, contract: &str) -> Result<(), RoundError> {
        let Applier { chain, store, .. } = &self.applier;
        let Ties { tied, .. } = Ties::of_contract(store, chain, contract).await?;
        let links = stream::iter(tied).map(|(escrow, number)| self.link(contract, escrow, number));
        links
            .buffer_unordered(CONCURRENT_LOOKUPS)
            .collect::<Vec<_>>()
            .await
            .into_iter()
            .collect()
    }

    async fn link(
        &self,
        contract: &str,
        escrow: Escrow,
        on_chain_id: u64,
    ) -> Result<(), RoundError> {
        let (escrow_service, began) = (&self.applier.escrow_service, Instant::now());
        let request_id = format!("number-{on_chain_id}");
        let command = Command::by_chain(
            escrow.id,
            Operation::Custom(Arc::new(Link {
                contract_id: contract.to_owned(),
                on_chain_id,
            })),
            escrow_service.policy,
            request_id,
        );
        let attempt = Box::pin(escrow_service.attempt(command, step_deadline())).await;
        // Every instance does this when it starts, so another may have been first.
        if !attempt
            .result
            .as_ref()
            .is_ok_and(|applied| applied.is_replay)
            && let Err(error) = escrow_service.report(Action::Link, began, attempt)
            && error.code().is_server_error()
        {
            return Err(error.cause().into());
        }
        Ok(self
            .applier
            .store
            .discrepancies
            .make_due(contract, on_chain_id, step_deadline())
            .await?)
    }
}

impl Worker for Numbering {
    async fn round(&mut self) -> Round {
        let Applier {
            chain,
            met_unknown_number,
            ..
        } = &self.applier;
        sleep_until(self.rested_at).await;
        let patience = if self.unsearched.is_empty() {
            MAX_PAUSE
        } else {
            Duration::ZERO
        };
        if timeout(patience, met_unknown_number.notified())
            .await
            .is_ok()
        {
            self.unsearched
                .extend(chain.config.contracts.iter().cloned());
        }
        let (began, mut round) = (Instant::now(), Ok(Duration::ZERO));
        for contract in self.unsearched.clone() {
            match self.search(&contract).await {
                Ok(()) => _ = self.unsearched.remove(&contract),
                Err(cause) => round = Err(cause),
            }
        }
        self.rested_at = Instant::now() + (began.elapsed() * REST_FACTOR).min(MAX_PAUSE);
        round
    }
}
