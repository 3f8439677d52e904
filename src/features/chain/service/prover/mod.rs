//! Proof of a reported payment: the part that needs the database as well as the network.

mod calls;
mod follow_up;
mod funding;

use std::{borrow::Cow, sync::Arc};

use futures_util::future::BoxFuture;
use tokio::time::{Instant, timeout_at};

pub use self::funding::number_in_use;
use super::{error::WorkError, matching::Search};
use crate::{
    domain::{
        Action, Actor, ChainEvent, Command, ErrorCode, Escrow, Evidence, Facts, Operation, Refusal,
        Screened, Stamp, Timestamp, TxHash, decide, screen,
    },
    features::chain::{rules::prove_settlement, stellar::Chain, store::ChainStore},
    service::{ContractCall, Error, Verified, Verifier, Written, step_aside},
    store::{Store, Writer},
};

const NO_TIE: &str = "the escrow has no onChainId, and is not the only one that fits what the \
    transaction settled; an admin can give it its contractId and onChainId by a correction";

#[derive(Clone)]
pub struct Prover {
    pub chain: Arc<Chain>,
    pub store: ChainStore,
    pub writer: Writer,
}

impl Verifier for Prover {
    fn verify<'a>(
        &'a self,
        command: &'a Command,
        deadline: Instant,
    ) -> BoxFuture<'a, Result<Verified, Error>> {
        Box::pin(async move {
            self.for_actor(&command.actor)
                .prove(command, deadline)
                .await
        })
    }

    fn follow_up<'a>(
        &'a self,
        written: Written<'a>,
        deadline: Instant,
    ) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(self.follow_up_report(written, deadline))
    }

    fn call_to_sign<'a>(
        &'a self,
        command: &'a Command,
        escrow: &'a Escrow,
        deadline: Instant,
    ) -> BoxFuture<'a, Result<Option<ContractCall>, Error>> {
        Box::pin(async move {
            self.for_actor(&command.actor)
                .settling_call(command, escrow, deadline)
                .await
        })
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

    /// A customer's calls to the node come after those of staff.
    pub fn for_actor(&self, actor: &Actor) -> Cow<'_, Self> {
        match actor.customer() {
            None => Cow::Borrowed(self),
            Some(customer) => Cow::Owned(Self {
                chain: Arc::new(self.chain.for_customer(&customer.user_id)),
                ..self.clone()
            }),
        }
    }

    pub fn check_listed(&self, contract: &str) -> Result<(), Error> {
        check_listed(&self.chain, contract)
    }

    /// The chain is asked only if its answer can matter.
    async fn prove(&self, command: &Command, deadline: Instant) -> Result<Verified, Error> {
        let escrow_alone = self.escrow_if_enough(command, deadline).await?;
        let has_all_facts = escrow_alone.is_none();
        let facts = &match escrow_alone {
            Some(escrow) => Facts::of(escrow),
            None => self.writer.facts(command, deadline).await?,
        };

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

        // The node may be slow, which is no reason to keep others from MongoDB.
        let _aside = step_aside();
        let proved = match (&command.operation, &command.evidence) {
            (_, Some(claimed)) => {
                let report = self.prove_report(command, claimed, &escrow, facts, deadline);
                match report.await {
                    Ok(proved) => proved,
                    Err(failure) if has_all_facts => {
                        return Err(better_reason(failure, command, facts, &escrow));
                    }
                    Err(failure) => {
                        return Err(match self.writer.facts(command, deadline).await {
                            Ok(facts) => better_reason(failure, command, &facts, &escrow),
                            Err(_) => failure,
                        });
                    }
                }
            }
            (Operation::Fund(funding), None) => {
                self.check_unpaid(command, funding, &escrow, facts, deadline)
                    .await?;
                command.clone()
            }
            (_, None) => command.clone(),
        };
        Ok(Verified::Proceed {
            command: Box::new(proved),
            before: Some(Box::new(escrow)),
        })
    }

    /// The escrow is all that it takes to screen and prove a settlement that staff report. The
    /// rules see the other facts when the change is written.
    async fn escrow_if_enough(
        &self,
        command: &Command,
        deadline: Instant,
    ) -> Result<Option<Escrow>, Error> {
        let is_staff = matches!(&command.actor, Actor::Caller(caller) if caller.is_staff());
        let is_settlement = matches!(
            command.operation,
            Operation::Release(_) | Operation::Refund(_) | Operation::Resolve(_)
        );
        if !is_staff || !is_settlement || command.proof().is_some() {
            return Ok(None);
        }

        Ok(self.writer.escrow(command.escrow_id, deadline).await?)
    }

    /// Returns the command with what its transaction proves in place of what the caller claimed.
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
                    .prove_funding(command, reported, &claimed.hash, escrow, facts, deadline)
                    .await?;
                (Operation::Fund(Box::new(proved)), event)
            }
            settlement => {
                let event = self
                    .prove_settlement(escrow, settlement, &claimed.hash, deadline)
                    .await?;
                (settlement.clone(), event)
            }
        };

        if let Some(ledger) = claimed.ledger
            && ledger != event.ledger
        {
            let why = format!("it is in ledger {}, not {ledger}", event.ledger);
            return Err(mismatch(why));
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
        let Some(contract) = self.chain.config.contract_of(escrow) else {
            return Err(mismatch("the escrow has no contractId"));
        };
        let events = events_in(&self.chain, contract, hash, deadline).await?;

        let on_chain_id = match escrow.on_chain_id {
            Some(number) => number,
            None => self
                .find_number(contract, escrow, &events, deadline)
                .await?
                .ok_or_else(|| mismatch(NO_TIE))?,
        };

        let event = prove_settlement(claim, contract, on_chain_id, &events)?;
        Ok(event.clone())
    }

    /// Finds the number of an escrow that the backend funded. `events` are those of its settlement.
    async fn find_number(
        &self,
        contract: &str,
        escrow: &Escrow,
        events: &[ChainEvent],
        deadline: Instant,
    ) -> Result<Option<u64>, Error> {
        let chain = self.chain.for_background();
        let search = Search::new(&self.store, &chain, contract);
        let Ok(result) =
            timeout_at(deadline, Box::pin(search.number_for_report(escrow, events))).await
        else {
            return Err(WorkError::gave_up("the escrow's number was not found in time").into());
        };
        let found = result?;

        if found.is_some() {
            return Ok(found);
        }

        // The background search may have tied it meanwhile.
        let current = self.store.escrows.readable(escrow.id, deadline).await?;
        Ok(current.and_then(|escrow| escrow.on_chain_id))
    }
}

/// Picks the more useful answer after proof has failed: a rule that refuses the command whatever
/// the proof had shown, or else the failure itself.
fn better_reason(failure: Error, command: &Command, facts: &Facts, escrow: &Escrow) -> Error {
    // Only proof can bring back what a correction undid, so the caller should not wait for it.
    let is_undone = command.hashes().any(|hash| escrow.has_undone(hash));
    if is_undone && failure.code() == ErrorCode::TransactionNotFound {
        return Refusal::Undone.into();
    }

    // A prepared payment is recorded whatever has become of its delivery.
    let may_be_prepared =
        command.action() == Action::Fund && escrow.was_prepared() && !escrow.is_funded();
    if may_be_prepared || failure.code() == ErrorCode::Forbidden {
        return failure;
    }

    let Err(refusal) = decide(command, facts, Stamp::now()) else {
        return failure;
    };
    if !refusal.may_yield_to_proof() {
        return refusal.into();
    }

    let is_already_paid = if command.action() == Action::Fund {
        escrow.is_funded()
    } else {
        escrow.lists_settlement()
    };
    if is_already_paid && !failure.code().is_server_error() {
        refusal.into()
    } else {
        failure
    }
}

/// The events of a transaction that a caller reported for this contract.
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

fn check_listed(chain: &Chain, contract: &str) -> Result<(), Error> {
    if !chain.config.lists(contract) {
        let why = format!("the contract {contract} is not one of STELLAR_CONTRACT_IDS");
        return Err(mismatch(why));
    }
    Ok(())
}

fn mismatch(why: impl Into<String>) -> Error {
    Refusal::Mismatch(why.into()).into()
}
