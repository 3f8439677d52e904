//! Reads the listed contracts' events, and records what nobody reported.
//!
//! Events only say which transactions to read. A contract's cursor moves on once everything that a page's
//! transactions did is applied or kept. Doing either twice changes nothing, so a round may be interrupted at any point.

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

pub fn start(core: &Services, prover: &Prover) {
    let Prover { chain, store, .. } = prover;
    let workers = &core.workers;

    let applier = Applier {
        chain: Arc::new(chain.for_background()),
        store: store.clone(),
        escrow_service: Arc::clone(&core.escrow_service),
        met_unknown_number: Arc::default(),
    };
    workers.spawn("numbering", Numbering::new(applier.clone()));
    let follower = Follower {
        contracts: chain
            .config
            .contracts
            .iter()
            .map(|id| ContractFollower::new(applier.clone(), id))
            .collect(),
        catch_up: CatchUp::new(applier),
        poll_interval: chain.config.poll_interval,
    };
    workers.spawn(
        "follower",
        Leased::new(core.store.clone(), "follower", follower),
    );
}

impl Worker for Follower {
    async fn round(&mut self) -> Round {
        // Side by side, so that one contract's trouble does not hold up the others.
        let mut results = join_all(self.contracts.iter_mut().map(ContractFollower::follow)).await;
        results.push(self.catch_up.step().await);
        let is_idle = results
            .into_iter()
            .collect::<Result<Vec<bool>, _>>()?
            .into_iter()
            .all(|is_done| is_done);
        Ok(if is_idle {
            self.poll_interval
        } else {
            Duration::ZERO
        })
    }
}
