//! Proof of a reported payment: the part that needs the database as well as the network.

use std::sync::Arc;

use tokio::time::Instant;

use crate::{
    domain::{
        Action, ChainEvent, Command, Escrow, Evidence, Facts, Fund, Operation, Refusal, Screened, Stamp,
        Timestamp, TransactionKind, TxHash, check_asset, decide, on_chain_id_from_funding, prove_funding,
        prove_settlement, screen,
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
                self.check_intended_funding(command, funding, facts, deadline).await?;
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
                let (proved, event) = self.prove_funding(command, reported, &claimed.hash, deadline).await?;
                self.check_payment(command, reported, &proved, facts, deadline).await?;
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

    /// Whatever would refuse the payment after it was sent, and can be known before.
    async fn check_intended_funding(
        &self,
        command: &Command,
        funding: &Fund,
        facts: &Facts,
        deadline: Instant,
    ) -> Result<(), Error> {
        decide(command, facts, Stamp::now())?;
        check_listed(&self.chain, &funding.contract_id)?;
        self.check_payment(command, funding, funding, facts, deadline).await?;
        if self.store.discrepancies.has_shortfall(&funding.contract_id, deadline).await? {
            return Err(Refusal::ContractShortfall.into());
        }
        Ok(())
    }

    /// Whether this caller may tie a payment in this asset, and from this account, to the delivery.
    async fn check_payment(
        &self,
        command: &Command,
        reported: &Fund,
        paid: &Fund,
        facts: &Facts,
        deadline: Instant,
    ) -> Result<(), Error> {
        let customer = command.actor.customer();
        let is_named_by_staff = customer.is_none() && reported.asset_issuer.is_some();
        check_asset(
            &paid.named_asset(),
            &self.chain.config.assets,
            facts.delivery.as_ref(),
            is_named_by_staff,
        )?;
        if let Some((customer, payer)) = customer.zip(paid.funded_by.as_ref()) {
            self.store.users.wallets(&customer.user_id, payer.clone(), deadline).await?.check_payer(payer)?;
        }
        Ok(())
    }

    async fn prove_funding(
        &self,
        command: &Command,
        funding: &Fund,
        hash: &TxHash,
        deadline: Instant,
    ) -> Result<(Fund, ChainEvent), Error> {
        let events = events_in(&self.chain, &funding.contract_id, hash, deadline).await?;
        let (funding, event) = prove_funding(funding, &events)?;
        // Escrows that were recorded without proof hold no idempotency key for their number.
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
        Ok((funding, event.clone()))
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

fn check_listed(chain: &Chain, contract: &str) -> Result<(), Error> {
    if chain.config.lists(contract) {
        Ok(())
    } else {
        Err(mismatch(format!("the contract {contract} is not one of STELLAR_CONTRACT_IDS")))
    }
}

pub(super) fn mismatch(why: impl Into<String>) -> Error {
    Refusal::Mismatch(why.into()).into()
}
