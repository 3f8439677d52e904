//! On-chain verification: the part that needs the database as well as the network.

use std::sync::Arc;

use tokio::time::Instant;

use crate::{
    domain::{
        Action, ChainEvent, Command, Decision, Escrow, EscrowRef, Evidence, Facts, Funding, Operation,
        Refusal, Screened, Stamp, State, Timestamp, TransactionKind, TxHash, check_customers_funding, decide,
        on_chain_id_from_funding, prove_funding, prove_settlement, screen,
    },
    service::error::Error,
    stellar::{Chain, ChainError},
    store::Store,
};

pub enum Verification {
    /// The command, with what the chain said in its evidence.
    Verified(Box<Command>),
    Replay(Box<Escrow>),
}

pub struct Verifier {
    pub chain: Arc<Chain>,
    pub store: Store,
}

impl Verifier {
    /// The chain is asked only if its answer can matter.
    pub async fn verify(&self, command: &Command, deadline: Instant) -> Result<Verification, Error> {
        let Some(claimed) = &command.evidence else {
            return Ok(Verification::Verified(Box::new(command.clone())));
        };
        let facts = self.store.writer.facts(command, deadline).await?;
        let verified = if command.policy.has_full_proof {
            let escrow = match screen(command, &facts, Timestamp::now())? {
                Screened::New(escrow) => escrow,
                Screened::Annotation(annotation) => return Ok(Verification::Verified(annotation)),
                Screened::Repeat(escrow) => return Ok(Verification::Replay(Box::new(escrow))),
            };
            let proved = self.prove(command, &claimed.hash, &escrow, &facts, deadline).await;
            proved.map_err(|failure| better_reason(failure, command, &facts, &escrow))?
        } else {
            match decide(command, &facts, Stamp::now())? {
                Decision::Apply(plan) => self.verify_event(command, claimed, &plan.escrow, deadline).await?,
                Decision::Replay(escrow) => return Ok(Verification::Replay(escrow)),
            }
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
        command: &Command,
        claimed: &Evidence,
        escrow: &Escrow,
        deadline: Instant,
    ) -> Result<Command, Error> {
        check_hex(&claimed.hash)?;
        if let (None, Some(contract)) = (escrow.on_chain_id, &escrow.contract_id) {
            let in_contract =
                self.store.escrows.find(EscrowRef::Contract(contract.clone()), deadline).await?;
            if in_contract.iter().any(|other| other.id != escrow.id) {
                return Err(mismatch(
                    "the escrow has no onChainId and shares its contract, so no event can be tied to it",
                ));
            }
        }
        let verified = Some(self.chain.verify(command.action(), &claimed.hash, escrow, deadline).await?);
        Ok(Command { evidence: Some(Evidence { verified, ..claimed.clone() }), ..command.clone() })
    }

    /// Full proof.
    async fn prove(
        &self,
        command: &Command,
        hash: &TxHash,
        escrow: &Escrow,
        facts: &Facts,
        deadline: Instant,
    ) -> Result<Command, Error> {
        let (operation, event) = match &command.operation {
            Operation::Fund(funding) => self.prove_funding(command, funding, hash, deadline).await?,
            claim => (claim.clone(), prove_settlement_of(&self.chain, escrow, claim, hash, deadline).await?),
        };
        if let (Some(customer), Operation::Fund(funding)) = (command.actor.customer(), &operation) {
            let payer = funding.funded_by.clone().unwrap_or_default();
            let wallets = self.store.users.wallets(&customer.user_id, payer, deadline).await?;
            check_customers_funding(funding, facts.delivery.as_ref(), &self.chain.config.assets, &wallets)?;
        }
        Ok(Command { operation, evidence: Some(Evidence::proved_by(&event)), ..command.clone() })
    }

    async fn prove_funding(
        &self,
        command: &Command,
        funding: &Funding,
        hash: &TxHash,
        deadline: Instant,
    ) -> Result<(Operation, ChainEvent), Error> {
        let events = events_in(&self.chain, &funding.contract_id, hash, deadline).await?;
        let (funding, event) = prove_funding(funding, &events, &self.chain.config.assets)?;
        // Escrows that were recorded without full proof hold no idempotency key for their number.
        let mut others = self
            .store
            .escrows
            .find_on_chain(funding.contract_id.clone(), vec![event.on_chain_id], deadline)
            .await?;
        let mut listing = self.store.escrows.find_by_hash(hash.clone(), deadline).await?;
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

/// Where proof has failed, a rule that proof could not have overruled is the more useful answer.
fn better_reason(failure: Error, command: &Command, facts: &Facts, escrow: &Escrow) -> Error {
    let is_done = if command.action() == Action::Fund {
        escrow.state != State::Pending
    } else {
        escrow.lists_settlement()
    };
    match decide(command, facts, Stamp::now()) {
        Err(rule) if !rule.may_yield_to_proof() || (is_done && !failure.code().is_server_error()) => {
            rule.into()
        }
        _ => failure,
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
    let funding = escrow.latest(TransactionKind::Fund);
    let Some(hash) = funding.and_then(|entry| TxHash::parse(&entry.hash)).filter(TxHash::is_hex) else {
        return Ok(None);
    };
    match chain.events_of(&hash, deadline).await {
        Ok(events) => Ok(on_chain_id_from_funding(escrow, &events)),
        Err(ChainError::NotFound | ChainError::Failed) => Ok(None),
        Err(error) => Err(error),
    }
}

pub(super) async fn events_in(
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

pub(super) fn mismatch(why: impl Into<String>) -> Error {
    Refusal::Mismatch(why.into()).into()
}
