//! Gives their numbers on chain to the escrows that the backend funded, at start-up and whenever
//! the follower meets a number that no escrow has.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep_until, timeout};

use super::apply::Applier;
use crate::{
    domain::{Action, Command, Escrow, Operation},
    features::chain::{
        rules::Link,
        service::{
            error::WorkError,
            matching::{CONCURRENT_LOOKUPS, Reach, Search},
        },
    },
    runtime::{Round, Worker},
    service::step_deadline,
};

/// The worker wakes this often, to show that it lives.
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// A search may be long, so the worker rests this many times as long after each, up to
/// [`MAX_PAUSE`].
const REST_FACTOR: u32 = 10;

pub struct Numbering {
    applier: Applier,
    unsearched: HashSet<String>,
    rest_until: Instant,
}

impl Numbering {
    pub fn new(applier: Applier) -> Self {
        Self {
            unsearched: applier.chain.config.contracts.iter().cloned().collect(),
            rest_until: Instant::now(),
            applier,
        }
    }

    /// Waits until the follower meets an unknown number, and then has every contract searched. It
    /// does not wait while a contract is still to be searched.
    async fn wait_for_work(&mut self) {
        let patience = if self.unsearched.is_empty() {
            MAX_PAUSE
        } else {
            Duration::ZERO
        };

        let notified = self.applier.met_unknown_number.notified();
        if timeout(patience, notified).await.is_ok() {
            let contracts = &self.applier.chain.config.contracts;
            self.unsearched.extend(contracts.iter().cloned());
        }
    }

    async fn search(&self, contract: &str) -> Result<(), WorkError> {
        let Applier { chain, store, .. } = &self.applier;
        let search = Search::new(store, chain, contract);
        let escrows = search.awaiting_number().await?;
        let ties = search.run(escrows, Reach::WholeContract).await?.ties;

        // Finish every link first, so that one which fails stops no other.
        let results: Vec<_> = stream::iter(ties)
            .map(|(escrow, link)| self.link(escrow, link))
            .buffer_unordered(CONCURRENT_LOOKUPS)
            .collect()
            .await;
        results.into_iter().collect()
    }

    /// Gives the escrow its number, and has the follower try the events that it kept for it.
    async fn link(&self, escrow: Escrow, link: Link) -> Result<(), WorkError> {
        let escrow_service = &self.applier.escrow_service;
        let began = Instant::now();

        let operation = Operation::Custom(Arc::new(link.clone()));
        let request_id = format!("number-{}", link.on_chain_id);
        let command = Command::by_chain(escrow.id, operation, escrow_service.policy, request_id);
        let attempt = Box::pin(escrow_service.attempt(command, step_deadline())).await;

        // Every instance does this when it starts, so another may have been first.
        let is_replay = matches!(&attempt.result, Ok(applied) if applied.is_replay);
        if !is_replay {
            let result = escrow_service.report(Action::Link, began, attempt);
            if let Err(error) = result
                && error.code().is_server_error()
            {
                return Err(WorkError::gave_up(error.cause()));
            }
        }

        self.applier
            .store
            .inbox
            .make_due(&link.contract_id, link.on_chain_id, step_deadline())
            .await?;
        Ok(())
    }
}

impl Worker for Numbering {
    async fn round(&mut self) -> Round {
        sleep_until(self.rest_until).await;
        self.wait_for_work().await;

        let began = Instant::now();
        let mut last_failure = None;
        for contract in self.unsearched.clone() {
            match self.search(&contract).await {
                Ok(()) => {
                    self.unsearched.remove(&contract);
                }
                Err(error) => last_failure = Some(error),
            }
        }

        let rest = (began.elapsed() * REST_FACTOR).min(MAX_PAUSE);
        self.rest_until = Instant::now() + rest;

        match last_failure {
            Some(error) => Err(error.into()),
            None => Ok(Duration::ZERO),
        }
    }
}
