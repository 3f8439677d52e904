//! Waiting for the follower, since the books cannot show a ledger that it has not read.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::{
    features::chain::{
        service::error::WorkError,
        stellar::ledger_of,
        store::{ChainStore, FOLLOWER_LEASE},
    },
    service::patient_step,
};

pub const FOLLOWER_WAIT: Duration = Duration::from_secs(60);
/// A round that gave up would start again from a later ledger. So while the follower lags by more
/// than this, none ends.
const INSISTENT_WAIT: Duration = Duration::from_secs(10 * 60);
const POLL: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq)]
pub enum Patience {
    /// Wait the whole time, and fail after it.
    Insist,
    /// Go on without a follower that is stopped or slow, as `check` must.
    GoOnWithout,
}

#[derive(PartialEq)]
pub enum Follower {
    HasPassed,
    IsBehind,
}

/// Waits until the follower has read this ledger of the contract.
pub async fn wait_for_follower(
    store: &ChainStore,
    contract: &str,
    ledger: u32,
    patience: Patience,
) -> Result<Follower, WorkError> {
    let longest_wait = match patience {
        Patience::Insist => INSISTENT_WAIT,
        Patience::GoOnWithout => FOLLOWER_WAIT,
    };
    let until = Instant::now() + longest_wait;

    loop {
        let position = patient_step(|deadline| store.follower.get(contract, deadline)).await?;
        let position = position.as_ref();
        if patience == Patience::Insist && position.is_some_and(|position| position.is_lost) {
            return Err(WorkError::gave_up("the node is on another network"));
        }

        let read_to = position.and_then(|position| ledger_of(&position.cursor).ok());
        let end_of_ledger = (ledger, true);
        if read_to >= Some(end_of_ledger) {
            return Ok(Follower::HasPassed);
        }

        let is_running = position
            .is_some_and(|position| position.read_until.elapsed() < FOLLOWER_WAIT)
            && patient_step(|deadline| store.leases.is_held(FOLLOWER_LEASE, deadline)).await?;
        let has_time = Instant::now() < until;
        match patience {
            Patience::GoOnWithout if !is_running || !has_time => return Ok(Follower::IsBehind),
            Patience::Insist if !has_time => {
                return Err(WorkError::GaveUp(format!(
                    "the follower has not reached ledger {ledger}"
                )));
            }
            _ => sleep(POLL).await,
        }
    }
}
