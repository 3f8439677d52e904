//! Reads the listed contracts' events, and records what nobody reported.
//!
//! Events only say which transactions to read. A contract's cursor moves on once everything that a
//! page's transactions did is applied or kept. Doing either twice changes nothing, so a round may
//! be interrupted at any point.

mod apply;
mod catch_up;
mod contract;
mod fundings;
mod numbering;

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;

use self::{apply::Applier, catch_up::CatchUp, contract::ContractFollower, numbering::Numbering};
use super::prover::Prover;
use crate::{
    runtime::{Round, Worker},
    service::{Leased, Services},
};

struct Follower {
    contracts: Vec<ContractFollower>,
    catch_up: CatchUp,
    poll_interval: Duration,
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
        catch_up: CatchUp::new(applier),
        poll_interval: chain.config.poll_interval,
    };
    let leased = Leased::new(core.store.clone(), "follower", follower);
    core.workers.spawn("follower", leased);
}

impl Worker for Follower {
    async fn round(&mut self) -> Round {
        // Side by side, so that one contract's trouble does not hold up the others.
        let mut steps = join_all(self.contracts.iter_mut().map(ContractFollower::follow)).await;
        steps.push(self.catch_up.step().await);

        let mut pause = self.poll_interval;
        for step in steps {
            if step? == Progress::MoreToDo {
                pause = Duration::ZERO;
            }
        }
        Ok(pause)
    }
}
