//! Works out the call that funds a delivery, before its escrow's lock is taken.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::time::Instant;
use uuid::Uuid;

use super::prover::{Prover, number_in_use};
use crate::{
    domain::{
        Command, Delivery, ErrorCode, Escrow, Facts, Operation, PreparedCall, Refusal, Screened,
        Stamp, Timestamp, chain_address, decide, screen,
    },
    features::chain::{
        rules::{Prepare, PrepareRequest, TermSources},
        stellar::{Status, StoredRecord},
    },
    service::{ContractCall, Error, Verified, Verifier, Written},
};

/// JavaScript holds every whole number below 2^53 exactly.
const NUMBER_BITS: u32 = 53;

/// The verifier of one request to prepare a payment.
pub struct Preparer {
    pub prover: Prover,
    pub request: PrepareRequest,
}

/// The wallets that a call names besides its payer's.
struct Parties {
    recipient: String,
    payee: String,
    driver_id: Option<String>,
}

impl Verifier for Preparer {
    fn verify<'a>(
        &'a self,
        command: &'a Command,
        deadline: Instant,
    ) -> BoxFuture<'a, Result<Verified, Error>> {
        Box::pin(async move {
            let facts = self.prover.writer.facts(command, deadline).await?;
            let preparer = Self {
                prover: self.prover.for_actor(&command.actor).into_owned(),
                request: self.request.clone(),
            };
            let command = preparer.complete(command, &facts, deadline).await?;
            Ok(Verified::Proceed {
                command: Box::new(command),
                before: None,
            })
        })
    }

    fn follow_up<'a>(
        &'a self,
        written: Written<'a>,
        deadline: Instant,
    ) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(async move {
            // The plan's only key is the number that staff gave.
            if let Err(Error::Refused(Refusal::HashReused)) = written.result
                && let Some(number) = self.request.on_chain_id
            {
                return Err(number_in_use(number, "was given to another escrow").into());
            }
            // A payment that did not fit the earlier terms may fit these.
            if let Some(escrow) = written.after() {
                self.prover.retry_kept_events(escrow, deadline).await;
            }
            Ok(())
        })
    }

    fn call_to_sign<'a>(
        &'a self,
        _: &'a Command,
        escrow: &'a Escrow,
        deadline: Instant,
    ) -> BoxFuture<'a, Result<Option<ContractCall>, Error>> {
        Box::pin(self.prover.funding_call(escrow, deadline))
    }
}

impl Preparer {
    /// The command with every term of the payment.
    async fn complete(
        &self,
        command: &Command,
        facts: &Facts,
        deadline: Instant,
    ) -> Result<Command, Error> {
        let Screened::New(escrow) = screen(command, facts, Timestamp::now())? else {
            return Ok(command.clone());
        };
        let is_by_staff = command.actor.customer().is_none();
        if self.request.on_chain_id.is_some() && !is_by_staff {
            return Err(
                Refusal::Forbidden("Only an admin or a service may choose the onChainId").into(),
            );
        }
        if escrow.is_funded() || escrow.is_settled() {
            let state = escrow.state;
            return Err(Refusal::InvalidState {
                done: "prepared",
                state,
            }
            .into());
        }
        let delivery = facts.delivery.as_ref().ok_or(Refusal::DeliveryNotFound)?;
        delivery.check_active()?;

        let chain = &self.prover.chain;
        let sources = TermSources {
            request: &self.request,
            is_by_staff,
            delivery,
            escrow: &escrow,
        };
        let amount = sources.amount()?;
        let asset = sources.asset(&chain.config.assets)?;
        let Some(token) = chain.token_of(&asset, deadline).await? else {
            return Err(
                Refusal::Mismatch(format!("its asset {asset} cannot exist on Stellar")).into(),
            );
        };
        let parties = self.parties(delivery, deadline).await?;

        let mut call = PreparedCall {
            on_chain_id: 0,
            payer: self.request.payer.clone(),
            recipient: parties.recipient,
            payee: parties.payee,
            driver_id: parties.driver_id,
            token,
            amount,
        };
        let (contract_id, number) = self.name(&escrow, &call, deadline).await?;
        call.on_chain_id = number;

        let prepare = Prepare {
            request: self.request.clone(),
            contract_id: contract_id.clone(),
            asset,
            call,
            checked_name: escrow.contract_id.zip(escrow.on_chain_id),
        };
        let command = Command {
            operation: Operation::Custom(Arc::new(prepare)),
            ..command.clone()
        };

        // The delivery's own faults are the more useful answer, so they come first.
        decide(&command, facts, Stamp::now())?;
        self.prover.check_solvent(&contract_id, deadline).await?;
        Ok(command)
    }

    async fn parties(&self, delivery: &Delivery, deadline: Instant) -> Result<Parties, Error> {
        let drivers = &delivery.people.drivers;
        let users = drivers.iter().chain(&delivery.recipient).cloned().collect();
        let wallets = self.prover.store.users.wallets(users, deadline).await?;
        // The backend checks no wallet, and a contract takes only a real address.
        let wallet_of = |user: &String| chain_address(wallets.get(user)?);

        let with_wallet = drivers.iter().find_map(|id| Some((id, wallet_of(id)?)));
        let (driver_id, payee) = match (with_wallet, &self.prover.chain.config.payout_address) {
            (Some((id, wallet)), _) => (Some(id.clone()), wallet),
            (None, Some(platform)) => (None, platform.clone()),
            (None, None) => return Err(payee_unknown(delivery).into()),
        };

        let recipient = self
            .request
            .recipient
            .clone()
            .or_else(|| wallet_of(delivery.recipient.as_ref()?))
            .unwrap_or_else(|| self.request.payer.clone());
        Ok(Parties {
            recipient,
            payee,
            driver_id,
        })
    }

    /// The contract and the number. The escrow keeps those that it has, unless another payment has taken them.
    async fn name(
        &self,
        escrow: &Escrow,
        call: &PreparedCall,
        deadline: Instant,
    ) -> Result<(String, u64), Error> {
        let config = &self.prover.chain.config;
        let kept = escrow
            .name_on_chain()
            .filter(|(contract, _)| config.lists(contract));
        if let Some((contract, number)) = kept
            && self
                .is_still_ours(escrow, (contract, number), call, deadline)
                .await?
        {
            self.request.check_keeps((contract, number))?;
            return Ok((contract.to_owned(), number));
        }

        let contract = self
            .request
            .contract_id
            .as_ref()
            .or(config.contracts.first());
        let contract = contract.cloned().unwrap_or_default();
        self.prover.check_listed(&contract)?;

        let number = match self.request.on_chain_id {
            Some(number) => {
                self.prover
                    .check_number_free(escrow.id, &contract, number, deadline)
                    .await?;
                number
            }
            None => random_number(),
        };
        Ok((contract, number))
    }

    /// Whether the number is unused, or holds the very payment that `call` describes.
    async fn is_still_ours(
        &self,
        escrow: &Escrow,
        (contract, number): (&str, u64),
        call: &PreparedCall,
        deadline: Instant,
    ) -> Result<bool, Error> {
        let Some(record) = self.prover.chain.stored(contract, number, deadline).await? else {
            return Ok(true);
        };
        let was_taken_back = matches!(record.status(), Status::Refunded);
        if was_taken_back
            || self
                .prover
                .is_anothers(escrow.id, contract, number, deadline)
                .await?
        {
            return Ok(false);
        }
        if is_made_by(&record, call) {
            return Ok(true);
        }

        // With new terms the follower would no longer know this payment, and with a new number it could be made again.
        if record.is_awaited_by(escrow) {
            let message = "The delivery has been paid as it was prepared before, and that payment is being recorded";
            return Err(Refusal::other(ErrorCode::InvalidState, message).into());
        }
        let was_prepared =
            |earlier: &PreparedCall| earlier.on_chain_id == number && is_made_by(&record, earlier);
        if escrow.prepared_calls.iter().any(was_prepared) {
            let cause = "holds a payment for this delivery on earlier terms; staff must record it, or its payer must take it back";
            return Err(number_in_use(number, cause).into());
        }
        Ok(false)
    }
}

fn is_made_by(record: &StoredRecord, call: &PreparedCall) -> bool {
    record.payer() == call.payer && record.token() == call.token && record.amount() == call.amount
}

/// Nobody can take in advance a number that they cannot guess.
fn random_number() -> u64 {
    // The low bits of a UUID come from the system's random source.
    let (_, random) = Uuid::new_v4().as_u64_pair();
    random % (1 << NUMBER_BITS)
}

fn payee_unknown(delivery: &Delivery) -> Refusal {
    let cause = if delivery.people.drivers.is_empty() {
        "the delivery has no driver yet"
    } else {
        "the delivery's driver has no valid walletAddress"
    };
    Refusal::other(
        ErrorCode::PayeeUnknown,
        format!("The contract must be told whom it will pay, and {cause}"),
    )
}
