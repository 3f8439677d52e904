//! On-chain verification: the part that needs the database as well as the network.

use tokio::time::Instant;

use super::{Changes, Error};
use crate::{
    chain::{Chain, ChainError},
    domain::{
        ChainEvent, Command, Decision, Escrow, EscrowRef, Evidence, Funding, Operation, Refusal, State,
        TransactionKind, TxHash, on_chain_id_from_funding, prove_funding, prove_settlement,
    },
};

pub(super) enum Verification {
    /// The command, with what the chain said in its evidence.
    Verified(Box<Command>),
    Replay(Box<Escrow>),
}

impl Changes {
    /// The chain is asked only if its answer can matter.
    pub(super) async fn verify(
        &self,
        chain: &Chain,
        command: &Command,
        deadline: Instant,
    ) -> Result<Verification, Error> {
        let Some(claimed) = &command.evidence else {
            return Ok(Verification::Verified(Box::new(command.clone())));
        };
        let has_full_proof = self.policy.has_full_proof;
        let verified = match self.decide_without_lock(command, deadline).await {
            Ok(Decision::Replay(escrow)) => return Ok(Verification::Replay(escrow)),
            Ok(Decision::Apply(plan)) if !has_full_proof => {
                self.verify_event(chain, command, claimed, &plan.escrow, deadline).await?
            }
            Ok(Decision::Apply(_)) => self.prove(chain, command, claimed, None, deadline).await?,
            Err(Error::Refused(refusal)) if has_full_proof && refusal.may_yield_to_proof() => {
                self.prove(chain, command, claimed, Some(refusal), deadline).await?
            }
            Err(error) => return Err(error),
        };
        match (claimed.ledger, verified.evidence.as_ref().and_then(Evidence::ledger)) {
            (Some(claimed), Some(real)) if claimed != real => {
                Err(mismatch(format!("it is in ledger {real}, not {claimed}")))
            }
            _ => Ok(Verification::Verified(Box::new(verified))),
        }
    }

    /// Basic verification. `escrow` is as the command would leave it.
    async fn verify_event(
        &self,
        chain: &Chain,
        command: &Command,
        claimed: &Evidence,
        escrow: &Escrow,
        deadline: Instant,
    ) -> Result<Command, Error> {
        check_hex(&claimed.hash)?;
        if let (None, Some(contract)) = (escrow.on_chain_id, &escrow.contract_id) {
            let in_contract = self.store.find(EscrowRef::Contract(contract.clone()), deadline).await?;
            if in_contract.iter().any(|other| other.id != escrow.id) {
                return Err(mismatch(
                    "the escrow has no onChainId and shares its contract, so no event can be tied to it",
                ));
            }
        }
        let verified = Some(chain.verify(command.action(), &claimed.hash, escrow, deadline).await?);
        Ok(Command { evidence: Some(Evidence { verified, ..claimed.clone() }), ..command.clone() })
    }

    /// Full proof. `refusal` is what the rules say without it.
    async fn prove(
        &self,
        chain: &Chain,
        command: &Command,
        claimed: &Evidence,
        refusal: Option<Refusal>,
        deadline: Instant,
    ) -> Result<Command, Error> {
        let escrow = self
            .store
            .find(EscrowRef::Id(command.escrow_id), deadline)
            .await?
            .pop()
            .map(|it| it.escrow)
            .transpose()?;
        let (is_done, proved) = match (&command.operation, &escrow) {
            (Operation::Fund(funding), _) => (
                escrow.as_ref().is_some_and(|escrow| escrow.state != State::Pending),
                self.prove_funding(chain, command, funding, &claimed.hash, deadline).await,
            ),
            (claim, Some(escrow)) => (
                escrow.lists_settlement(),
                prove_settlement_of(chain, escrow, claim, &claimed.hash, deadline)
                    .await
                    .map(|event| (claim.clone(), event)),
            ),
            (_, None) => return Err(Refusal::EscrowNotFound.into()),
        };
        match (proved, refusal) {
            (Ok((operation, event)), _) => {
                Ok(Command { operation, evidence: Some(Evidence::proved_by(&event)), ..command.clone() })
            }
            // Proof could only have shown this to be a repeat under a fee bump's other hash.
            (Err(error), Some(refusal)) if is_done && !error.code().is_server_error() => Err(refusal.into()),
            (Err(error), _) => Err(error),
        }
    }

    async fn prove_funding(
        &self,
        chain: &Chain,
        command: &Command,
        funding: &Funding,
        hash: &TxHash,
        deadline: Instant,
    ) -> Result<(Operation, ChainEvent), Error> {
        let events = events_in(chain, &funding.contract_id, hash, deadline).await?;
        let (funding, event) = prove_funding(funding, &events, &chain.config.assets)?;
        // Escrows that were recorded without full proof hold no idempotency key for their number.
        let mut others =
            self.store.find_on_chain(funding.contract_id.clone(), vec![event.on_chain_id], deadline).await?;
        let mut listing = self.store.find_by_hash(hash.clone(), deadline).await?;
        listing.retain(|it| {
            it.escrow.as_ref().is_ok_and(|other| {
                other.on_chain_id.is_none()
                    && on_chain_id_from_funding(other, &events) == Some(event.on_chain_id)
            })
        });
        others.extend(listing);
        if others.iter().any(|other| other.id != command.escrow_id) {
            return Err(Refusal::HashReused.into());
        }
        Ok((Operation::Fund(Box::new(funding)), event.clone()))
    }
}

async fn prove_settlement_of(
    chain: &Chain,
    escrow: &Escrow,
    claim: &Operation,
    hash: &TxHash,
    deadline: Instant,
) -> Result<ChainEvent, Error> {
    let contract = escrow.contract_id.as_deref().ok_or_else(|| mismatch("the escrow has no contractId"))?;
    let events = events_in(chain, contract, hash, deadline).await?;
    let on_chain_id = match escrow.on_chain_id {
        Some(id) => id,
        None => number_on_chain(chain, escrow, deadline).await?.ok_or_else(|| {
            mismatch("the escrow has no onChainId, and the node knows no funding under its hash that would give one")
        })?,
    };
    Ok(prove_settlement(claim, contract, on_chain_id, &events)?.clone())
}

async fn number_on_chain(
    chain: &Chain,
    escrow: &Escrow,
    deadline: Instant,
) -> Result<Option<u64>, ChainError> {
    let funding = escrow.transactions.iter().rfind(|entry| entry.is(TransactionKind::Fund));
    let Some(hash) = funding.and_then(|entry| TxHash::parse(&entry.hash)).filter(TxHash::is_hex) else {
        return Ok(None);
    };
    match chain.events_of(&hash, deadline).await {
        Ok(events) => Ok(on_chain_id_from_funding(escrow, &events)),
        Err(ChainError::NotFound { .. } | ChainError::Failed) => Ok(None),
        Err(error) => Err(error),
    }
}

async fn events_in(
    chain: &Chain,
    contract: &str,
    hash: &TxHash,
    deadline: Instant,
) -> Result<Vec<ChainEvent>, Error> {
    check_hex(hash)?;
    if !chain.config.contracts.iter().any(|listed| listed == contract) {
        return Err(mismatch(format!("the contract {contract} is not one of STELLAR_CONTRACT_IDS")));
    }
    Ok(chain.events_of(hash, deadline).await?)
}

fn check_hex(hash: &TxHash) -> Result<(), Error> {
    let message = "transactionHash must be 64 hex digits, since transactions are verified on chain";
    if hash.is_hex() { Ok(()) } else { Err(Error::invalid(message)) }
}

fn mismatch(why: impl Into<String>) -> Error {
    Refusal::Mismatch(why.into()).into()
}
