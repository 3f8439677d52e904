//! `check` under full proof: the escrows against their contracts' storage. That also catches what
//! has no event, such as a frozen escrow, and what happened in ledgers that the node has lost.

use std::pin::pin;

use futures_util::{StreamExt, TryStreamExt};
use serde::Serialize;

use crate::{
    domain::{Escrow, State},
    stellar::{Chain, MAX_KEYS, with_backoff},
    store::{Database, Sample, escrows_in_contracts},
};

const MAX_LISTED: usize = 10_000;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ChainReport {
    pub compared: u64,
    /// In state, amount or token, or absent from the contract.
    pub differing: Sample,
    pub without_on_chain_id: Sample,
    /// Why the comparison stopped early.
    pub error: Option<String>,
}

impl ChainReport {
    pub async fn run(db: &Database, chain: &Chain) -> Self {
        let mut report = Self::default();
        report.error = report.fill(db, chain).await.err();
        report
    }

    async fn fill(&mut self, db: &Database, chain: &Chain) -> Result<(), String> {
        let escrows =
            escrows_in_contracts(db, &chain.config.contracts).await.map_err(|error| error.to_string())?;
        let mut batches = pin!(escrows.try_chunks(MAX_KEYS));
        while let Some(batch) = batches.next().await {
            let funded = batch
                .map_err(|error| error.1.to_string())?
                .into_iter()
                .filter(|it| it.state != State::Pending);
            let (numbered, others): (Vec<Escrow>, Vec<Escrow>) =
                funded.partition(|it| it.on_chain_id.is_some());
            others.iter().for_each(|escrow| self.without_on_chain_id.add(escrow.id));
            let differing = with_backoff(|deadline| chain.differing(&numbered, deadline))
                .await
                .map_err(|error| error.cause())?;
            differing.into_iter().for_each(|id| self.differing.add_up_to(MAX_LISTED, id));
            self.compared += numbered.len() as u64;
        }
        Ok(())
    }
}
