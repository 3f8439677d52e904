//! Proof of a reported payment: the part that needs the database as well as the network.

use std::sync::Arc;

use tokio::time::{Instant, timeout_at};

use crate::{
    domain::{
        Action, ChainEvent, Command, Escrow, Evidence, Facts, Operation, Refusal, Screened, Stamp, Timestamp,
        TxHash, decide, prove_settlement, screen,
    },
    service::{
        error::Error,
        matching::{Ties, number_by_funding},
    },
    stellar::{Chain, ChainError, Outage},
    store::{Store, StoreError},
};

const NO_TIE: &str = "the escrow has no onChainId, and is not the only one that fits what the transaction settled; \
    an admin can give it its contractId and onChainId by a correction";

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
            claim => (claim.clone(), self.prove_settlement(escrow, claim, &claimed.hash, deadline).await?),
        };
        if let Some(ledger) = claimed.ledger.filter(|ledger| *ledger != event.ledger) {
            return Err(mismatch(format!("it is in ledger {}, not {ledger}", event.ledger)));
        }
        Ok(Command { operation, evidence: Some(Evidence::proved_by(&event)), ..command.clone() })
    }

    async fn prove_settlement(
        &self,
        escrow: &Escrow,
        claim: &Operation,
        hash: &TxHash,
        deadline: Instant,
    ) -> Result<ChainEvent, Error> {
        let contract =
            self.chain.config.contract_of(escrow).ok_or_else(|| mismatch("the escrow has no contractId"))?;
        let events = events_in(&self.chain, contract, hash, deadline).await?;
        let on_chain_id = match escrow.on_chain_id {
            Some(id) => id,
            None => self
                .find_number(contract, escrow, &events, deadline)
                .await?
                .ok_or_else(|| mismatch(NO_TIE))?,
        };
        Ok(prove_settlement(claim, contract, on_chain_id, &events)?.clone())
    }

    /// The backend lets an escrow list another's funding, in another spelling.
    async fn is_sole_claimant(
        &self,
        escrow: &Escrow,
        contract: &str,
        number: u64,
        deadline: Instant,
    ) -> Result<bool, Error> {
        let (escrows, funding) = (&self.store.escrows, escrow.funding_hash());
        let listing = escrows.find_unnumbered(Vec::from_iter(&funding), deadline).await?;
        let twins = listing
            .iter()
            .filter(|it| it.amount == escrow.amount && self.chain.config.contract_of(it) == Some(contract));
        let numbered = escrows.find_on_chain(contract.to_owned(), vec![number], deadline).await?;
        Ok(twins.map(|it| it.id).chain(numbered.iter().map(|it| it.id)).all(|id| id == escrow.id))
    }

    /// For an escrow that the backend funded. `events` are those of its settlement.
    async fn find_number(
        &self,
        contract: &str,
        escrow: &Escrow,
        events: &[ChainEvent],
        deadline: Instant,
    ) -> Result<Option<u64>, Error> {
        match number_by_funding(&self.chain, escrow, deadline).await {
            Err(ChainError::NotFound) => {}
            Ok(Some(number)) => {
                return Ok(self
                    .is_sole_claimant(escrow, contract, number, deadline)
                    .await?
                    .then_some(number));
            }
            other => return Ok(other?),
        }
        let books = self.store.books();
        let search = timeout_at(
            deadline,
            Box::pin(Ties::by_settlement(&books, &self.chain, contract, escrow, events)),
        );
        let found = search.await.unwrap_or_else(|_| Err("the escrow's number was not found in time".into()));
        let found = found.map_err(|cause| match cause.downcast::<StoreError>() {
            Ok(database) => Error::from(*database),
            Err(cause) => ChainError::from(Outage::Other(cause.to_string())).into(),
        })?;
        // The background search may have tied it meanwhile.
        Ok(found.or(self.store.escrows.readable(escrow.id, deadline).await?.and_then(|it| it.on_chain_id)))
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
