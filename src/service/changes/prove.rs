//! Proof of a reported payment: the part that needs the database as well as the network.

use std::sync::Arc;

use tokio::time::Instant;

use crate::{
    domain::{
        Action, ChainEvent, Command, Escrow, Evidence, Facts, Operation, Refusal, Screened, Stamp, Timestamp,
        TransactionKind, TxHash, decide, on_chain_id_from_funding, prove_settlement, screen,
    },
    service::error::Error,
    stellar::{Chain, ChainError},
    store::Store,
};

pub enum Proved {
    /// The command, with what the chain said in its evidence.
    Command(Box<Command>),
    Replay(Box<Escrow>),
}

pub struct Prover {
    pub chain: Arc<Chain>,
    pub store: Store,
}

impl Prover {
    /// The chain is asked only if its answer can matter.
    pub async fn prove(&self, command: &Command, facts: &Facts, deadline: Instant) -> Result<Proved, Error> {
        let escrow = match screen(command, facts, Timestamp::now())? {
            Screened::New(escrow) => escrow,
            Screened::Sequel(sequel) => return Ok(Proved::Command(sequel)),
            Screened::Repeat(escrow) => return Ok(Proved::Replay(Box::new(escrow))),
        };
        let verified = match (&command.operation, &command.evidence) {
            (Operation::Correct(request), _) => {
                self.check_correction(command, request, &escrow, facts, deadline).await?
            }
            (_, Some(claimed)) => {
                let proved = self.prove_report(command, claimed, &escrow, facts, deadline).await;
                proved.map_err(|failure| better_reason(failure, command, facts, &escrow))?
            }
            (Operation::Fund(funding), None) => {
                self.check_unpaid(command, funding, facts, deadline).await?;
                command.clone()
            }
            (_, None) => command.clone(),
        };
        Ok(Proved::Command(Box::new(verified)))
    }

    async fn prove_report(
        &self,
        command: &Command,
        claimed: &Evidence,
        escrow: &Escrow,
        facts: &Facts,
        deadline: Instant,
    ) -> Result<Command, Error> {
        let (operation, event) = match &command.operation {
            Operation::Fund(reported) => {
                let (proved, event) =
                    self.prove_funding(command, reported, &claimed.hash, facts, deadline).await?;
                (Operation::Fund(Box::new(proved)), event)
            }
            claim => (
                claim.clone(),
                prove_settlement_of(&self.chain, escrow, claim, &claimed.hash, deadline).await?,
            ),
        };
        if let Some(ledger) = claimed.ledger.filter(|ledger| *ledger != event.ledger) {
            return Err(mismatch(format!("it is in ledger {}, not {ledger}", event.ledger)));
        }
        Ok(Command { operation, evidence: Some(Evidence::proved_by(&event)), ..command.clone() })
    }
}

/// Where proof has failed, a rule that proof could not have overruled is the more useful answer.
fn better_reason(failure: Error, command: &Command, facts: &Facts, escrow: &Escrow) -> Error {
    let is_done =
        if command.action() == Action::Fund { escrow.is_funded() } else { escrow.lists_settlement() };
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
    if !hash.is_hex() {
        return Err(Error::invalid(
            "transactionHash must be 64 hex digits, since transactions are verified on chain",
        ));
    }
    check_listed(chain, contract)?;
    Ok(chain.events_of(hash, deadline).await?)
}

pub(super) fn check_listed(chain: &Chain, contract: &str) -> Result<(), Error> {
    if chain.config.lists(contract) {
        Ok(())
    } else {
        Err(mismatch(format!("the contract {contract} is not one of STELLAR_CONTRACT_IDS")))
    }
}

pub(super) fn mismatch(why: impl Into<String>) -> Error {
    Refusal::Mismatch(why.into()).into()
}
