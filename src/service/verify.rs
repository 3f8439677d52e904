//! On-chain verification: the part that needs the database as well as the network.

use tokio::time::Instant;

use super::{Changes, Error};
use crate::{
    chain::{Chain, ChainError},
    domain::{Command, Decision, Escrow, EscrowRef, Evidence},
};

pub(super) enum Verification {
    /// The command, with what the chain said in its evidence.
    Verified(Box<Command>),
    Replay(Box<Escrow>),
}

impl Changes {
    /// The chain is asked only about a command that would otherwise be applied.
    pub(super) async fn verify(
        &self,
        chain: &Chain,
        command: &Command,
        deadline: Instant,
    ) -> Result<Verification, Error> {
        let Some(evidence) = &command.evidence else {
            return Ok(Verification::Verified(Box::new(command.clone())));
        };
        let escrow = match self.decide_without_lock(command, deadline).await? {
            Decision::Replay(escrow) => return Ok(Verification::Replay(escrow)),
            Decision::Apply(plan) => plan.escrow,
        };
        if !evidence.hash.is_hex() {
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
        let verified = Some(chain.verify(command.action(), evidence, &escrow, deadline).await?);
        let evidence = Some(Evidence { verified, ..evidence.clone() });
        Ok(Verification::Verified(Box::new(Command { evidence, ..command.clone() })))
    }
}
