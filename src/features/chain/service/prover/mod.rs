//! Proof of a reported payment: the part that needs the database as well as the network.

mod follow_up;
mod funding;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::time::{Instant, timeout_at};

use super::matching::{Ties, number_by_funding};
use crate::{
    domain::{
        Action, ChainEvent, Command, Escrow, Evidence, Facts, Operation, Refusal, Screened, Stamp,
        Timestamp, TxHash, decide, screen,
    },
    features::chain::{
        rules::prove_settlement,
        stellar::{Chain, ChainError, Outage},
        store::ChainStore,
    },
    service::{Error, Verified, Verifier, Written},
    store::{Store, Writer, driver::StoreError},
};

const NO_TIE: &str = "the escrow has no onChainId, and is not the only one that fits what the transaction settled; \
    an admin can give it its contractId and onChainId by a correction";

pub struct Prover {
    pub chain: Arc<Chain>,
    pub store: ChainStore,
    writer: Writer,
}

impl Verifier for Prover {
    fn verify<'a>(
        &'a self,
        command: &'a Command,
        deadline: Instant,
    ) -> BoxFuture<'a, Result<Verified, Error>> {
        Box::pin(self.prove(command, deadline))
    }

    fn follow_up<'a>(
        &'a self,
        written: Written<'a>,
        deadline: Instant,
    ) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(self.follow_up_report(written, deadline))
    }
}

impl Prover {
    pub fn new(chain: Arc<Chain>, store: &Store) -> Self {
        Self {
            chain,
            store: ChainStore::new(&store.runner),
            writer: store.writer.clone(),
        }
    }

    /// The chain is asked only if its answer can matter.
    async fn prove(&self, command: &Command, deadline: Instant) -> Result<Verified, Error> {
        let facts = &self.writer.facts(command, deadline).await?;
        let escrow = match screen(command, facts, Timestamp::now())? {
            Screened::New(escrow) => escrow,
            Screened::Replay(escrow) => return Ok(Verified::Replay(Box::new(escrow))),
            Screened::ReplayWithNotes(command) => {
                return Ok(Verified::Proceed {
                    command,
                    before: None,
                });
            }
        };

        let proved = match (&command.operation, &command.evidence) {
            (_, Some(claimed)) => {
                let proved = self
                    .prove_report(command, claimed, &escrow, facts, deadline)
                    .await;
                proved.map_err(|failure| better_reason(failure, command, facts, &escrow))?
            }
            (Operation::Fund(funding), None) => {
                self.check_unpaid(command, funding, facts, deadline).await?;
                command.clone()
            }
            (_, None) => command.clone(),
        };
        Ok(Verified::Proceed {
            command: Box::new(proved),
            before: Some(Box::new(escrow)),
        })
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
                let (proved, event) = self
                    .prove_funding(command, reported, &claimed.hash, facts, deadline)
                    .await?;
                (Operation::Fund(Box::new(proved)), event)
            }
            claim => (
                claim.clone(),
                self.prove_settlement(escrow, claim, &claimed.hash, deadline)
                    .await?,
            ),
        };
        if let Some(ledger) = claimed.ledger.filter(|ledger| *ledger != event.ledger) {
            return Err(mismatch(format!(
                "it is in ledger {}, not {ledger}",
                event.ledger
            )));
        }
        Ok(Command {
            operation,
            evidence: Some(Evidence::proved_by(&event)),
            ..command.clone()
        })
    }

    async fn prove_settlement(
        &self,
        escrow: &Escrow,
        claim: &Operation,
        hash: &TxHash,
        deadline: Instant,
    ) -> Result<ChainEvent, Error> {
        let contract = self
            .chain
            .config
            .contract_of(escrow)
            .ok_or_else(|| mismatch("the escrow has no contractId"))?;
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
        let (escrows, funding) = (&self.store.chain_escrows, escrow.funding_hash());
        let listing = escrows
            .find_unnumbered(Vec::from_iter(&funding), deadline)
            .await?;
        let twins = listing.iter().filter(|it| {
            it.amount == escrow.amount && self.chain.config.contract_of(it) == Some(contract)
        });
        let numbered = escrows
            .find_on_chain(contract.to_owned(), vec![number], deadline)
            .await?;
        Ok(twins
            .map(|it| it.id)
            .chain(numbered.iter().map(|it| it.id))
            .all(|id| id == escrow.id))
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

        let search = timeout_at(
            deadline,
            Box::pin(Ties::by_settlement(
                &self.store,
                &self.chain,
                contract,
                escrow,
                events,
            )),
        );
        let found = search
            .await
            .unwrap_or_else(|_| Err("the escrow's number was not found in time".into()));
        let found = found.map_err(|cause| match cause.downcast::<StoreError>() {
            Ok(database) => Error::from(*database),
            Err(cause) => ChainError::from(Outage::Other(cause.to_string())).into(),
        })?;
        // The background search may have tied it meanwhile.
        Ok(found.or(self
            .store
            .escrows
            .readable(escrow.id, deadline)
            .await?
            .and_then(|it| it.on_chain_id)))
    }
}

/// Where proof has failed, a rule that proof could not have overruled is the more useful answer.
fn better_reason(failure: Error, command: &Command, facts: &Facts, escrow: &Escrow) -> Error {
    let is_done = if command.action() == Action::Fund {
        escrow.is_funded()
    } else {
        escrow.lists_settlement()
    };
    match decide(command, facts, Stamp::now()) {
        Err(rule)
            if !rule.may_yield_to_proof() || (is_done && !failure.code().is_server_error()) =>
        {
            rule.into()
        }
        _ => failure,
    }
}

pub async fn events_in(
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
        Err(mismatch(format!(
            "the contract {contract} is not one of STELLAR_CONTRACT_IDS"
        )))
    }
}

fn mismatch(why: impl Into<String>) -> Error {
    Refusal::Mismatch(why.into()).into()
}
