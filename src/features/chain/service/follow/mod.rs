//! Reads the listed contracts' events, and records what nobody reported.
//!
//! Events only say which transactions to read. A contract's cursor moves on once everything that a
//! page's transactions did is applied or kept. Doing either twice changes nothing, so a round may
//! be interrupted at any point.

mod apply;
mod contract;
mod fundings;
mod numbering;
mod retry;

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;

use self::{apply::Applier, contract::ContractFollower, numbering::Numbering, retry::Retries};
use super::prover::Prover;
use crate::{
    features::chain::{
        stellar::background_deadline,
        store::{ChainStore, FOLLOWER_LEASE},
    },
    runtime::{Round, Worker},
    service::{Leased, Services},
};

struct Follower {
    contracts: Vec<ContractFollower>,
    retries: Retries,
    poll_interval: Duration,
    /// Until its first round. An instance of an earlier version may have been the follower until then.
    store_to_convert: Option<ChainStore>,
}

/// Whether a step of the follower has left work that could be done at once.
#[derive(PartialEq)]
enum Progress {
    CaughtUp,
    MoreToDo,
}

pub fn start(core: &Services, prover: &Prover) {
    let Prover { chain, store, .. } = prover;
    let applier = Applier {
        chain: Arc::new(chain.for_background()),
        store: store.clone(),
        escrow_service: Arc::clone(&core.escrow_service),
        met_unknown_number: Arc::default(),
    };

    let numbering = Numbering::new(applier.clone());
    core.workers.spawn("numbering", numbering);

    let contracts = chain
        .config
        .contracts
        .iter()
        .map(|contract| ContractFollower::new(applier.clone(), contract))
        .collect();
    let follower = Follower {
        contracts,
        retries: Retries::new(applier),
        poll_interval: chain.config.poll_interval,
        store_to_convert: Some(store.clone()),
    };
    let leased = Leased::new(core.store.clone(), FOLLOWER_LEASE, follower);
    core.workers.spawn("follower", leased);
}

impl Worker for Follower {
    async fn round(&mut self) -> Round {
        if let Some(store) = &self.store_to_convert {
            store
                .convert_old_discrepancies(background_deadline())
                .await?;
            self.store_to_convert = None;
        }

        // Side by side, so that one contract's trouble does not hold up the others.
        let mut steps = join_all(self.contracts.iter_mut().map(ContractFollower::follow)).await;
        steps.push(self.retries.step().await);

        let mut pause = self.poll_interval;
        for step in steps {
            if step? == Progress::MoreToDo {
                pause = Duration::ZERO;
            }
        }
        Ok(pause)
    }
}
