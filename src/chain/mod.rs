//! Asks a Stellar RPC node whether a transaction really moved an escrow's money.

mod error;
mod expected;
mod rpc;

use tokio::time::Instant;

pub use self::error::ChainError;
use self::{expected::Expected, rpc::Rpc};
use crate::{
    config::ChainConfig,
    domain::{Action, Escrow, Evidence, Verified},
};

pub struct Chain {
    rpc: Rpc,
    config: ChainConfig,
}

impl Chain {
    pub fn new(config: ChainConfig) -> reqwest::Result<Self> {
        Ok(Self { rpc: Rpc::new(config.rpc_url.clone())?, config })
    }

    /// Checks the transaction against `escrow`, as it will be after the action.
    pub async fn verify(
        &self,
        action: Action,
        evidence: &Evidence,
        escrow: &Escrow,
        deadline: Instant,
    ) -> Result<Verified, ChainError> {
        let expected = Expected {
            contract: escrow
                .contract_id
                .as_deref()
                .ok_or(ChainError::mismatch("the escrow has no contractId"))?,
            event: match action {
                Action::Fund => &self.config.fund_event,
                Action::Release => &self.config.release_event,
                Action::Refund => &self.config.refund_event,
            },
            on_chain_id: escrow.on_chain_id,
            amount: (action == Action::Fund).then_some(&escrow.amount),
            ledger: evidence.ledger,
        };
        expected.check(&self.rpc.successful_transaction(evidence.hash.key(), deadline).await?)
    }

    /// Fails with the cause.
    pub async fn probe(&self) -> Result<(), String> {
        self.rpc.check_health().await.map_err(|error| error.cause())
    }
}
