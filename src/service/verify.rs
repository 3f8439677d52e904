//! On-chain verification: the part that needs the database as well as the network.

use tokio::time::Instant;

use super::{Error, Service};
use crate::{
    chain::{Chain, ChainError},
    domain::{Command, Escrow, EscrowRef, Verified},
};

impl Service {
    pub(super) async fn verify(
        &self,
        chain: &Chain,
        command: &Command,
        escrow: &Escrow,
        deadline: Instant,
    ) -> Result<Verified, Error> {
        if !command.hash.is_hex() {
            return Err(Error::invalid(
                "transactionHash must be 64 hex digits, since transactions are verified on chain",
            ));
        }
        if let (None, Some(contract)) = (escrow.on_chain_id, &escrow.contract_id) {
            let in_contract = self.store.find(EscrowRef::Contract(contract.clone()), deadline).await?;
            if in_contract.iter().any(|other| other.id != escrow.id) {
                let why =
                    "the escrow has no onChainId and shares its contract, so no event can be tied to it";
                return Err(ChainError::mismatch(why).into());
            }
        }
        Ok(chain.verify(command, escrow, deadline).await?)
    }
}
