//! Proof of a funding. Nothing on chain names a delivery, so a customer may report only the payment that was prepared.

use tokio::time::Instant;

use super::{Prover, events_in};
use crate::{
    domain::{
        ChainEvent, Command, Effect, ErrorCode, Escrow, Facts, Fund, Id, Refusal, Stamp, TxHash,
        decide, is_same_wallet,
    },
    features::chain::rules::{check_asset, on_chain_id_from_funding, prove_funding},
    service::Error,
};

const NOT_PREPARED: Refusal = Refusal::Forbidden(
    "You may report only the payment that POST /api/v1/escrow/prepare returned for this delivery",
);

impl Prover {
    /// For a dry run without a hash: whatever would refuse the payment afterwards, and can be known before.
    pub(super) async fn check_unpaid(
        &self,
        command: &Command,
        funding: &Fund,
        escrow: &Escrow,
        facts: &Facts,
        deadline: Instant,
    ) -> Result<(), Error> {
        decide(command, facts, Stamp::now())?;
        if command.actor.customer().is_some() && !describes_plan(funding, escrow) {
            return Err(NOT_PREPARED.into());
        }

        let contract = &funding.contract_id;
        self.check_listed(contract)?;
        if !escrow.was_prepared() || !describes_plan(funding, escrow) {
            self.check_asset(command, funding, funding, facts)?;
        }
        self.check_solvent(contract, deadline).await?;

        if let Some(number) = funding.on_chain_id.or(escrow.on_chain_id) {
            self.check_number_free(escrow.id, contract, number, deadline)
                .await?;
        }
        Ok(())
    }

    pub async fn check_solvent(&self, contract: &str, deadline: Instant) -> Result<(), Error> {
        if self
            .store
            .discrepancies
            .has_shortfall(contract, deadline)
            .await?
        {
            let message =
                "The contract holds less than it owes, so nothing more should be paid into it";
            return Err(Refusal::other(ErrorCode::ContractShortfall, message).into());
        }
        Ok(())
    }

    /// Refuses a number that the contract has, or an escrow other than this one.
    pub async fn check_number_free(
        &self,
        escrow: Id,
        contract: &str,
        number: u64,
        deadline: Instant,
    ) -> Result<(), Error> {
        let escrows = &self.store.chain_escrows;
        let numbered = escrows
            .find_on_chain(contract.to_owned(), vec![number], deadline)
            .await?;
        if numbered.iter().any(|other| other.id != escrow) {
            return Err(number_in_use(number, "belongs to another escrow").into());
        }

        if self
            .chain
            .stored(contract, number, deadline)
            .await?
            .is_some()
        {
            return Err(number_in_use(number, "is already used in the contract").into());
        }
        Ok(())
    }

    /// Whether the payment under this number is recorded on an escrow other than this one.
    pub async fn is_anothers(
        &self,
        escrow: Id,
        contract: &str,
        number: u64,
        deadline: Instant,
    ) -> Result<bool, Error> {
        let escrows = &self.store.chain_escrows;
        let numbered = escrows
            .find_on_chain(contract.to_owned(), vec![number], deadline)
            .await?;
        Ok(numbered
            .iter()
            .any(|other| other.id != escrow && other.escrow.as_ref().is_ok_and(Escrow::is_funded)))
    }

    /// Completes the funding with what its transaction proves.
    pub(super) async fn prove_funding(
        &self,
        command: &Command,
        reported: &Fund,
        hash: &TxHash,
        escrow: &Escrow,
        facts: &Facts,
        deadline: Instant,
    ) -> Result<(Fund, ChainEvent), Error> {
        let is_by_customer = command.actor.customer().is_some();
        if is_by_customer && !names_the_escrow(reported, escrow) {
            return Err(NOT_PREPARED.into());
        }

        let events = events_in(&self.chain, &reported.contract_id, hash, deadline).await?;
        let own_payment = events.iter().find(|event| is_own_payment(event, escrow));
        if is_by_customer && own_payment.is_none() {
            return Err(NOT_PREPARED.into());
        }

        // One transaction may fund several escrows.
        let claim = Fund {
            on_chain_id: reported
                .on_chain_id
                .or(own_payment.map(|event| event.on_chain_id)),
            ..reported.clone()
        };
        let (paid, event) = prove_funding(&claim, &events)?;

        if self
            .belongs_elsewhere(escrow.id, event, &events, deadline)
            .await?
        {
            return Err(Refusal::HashReused.into());
        }
        // The asset of a prepared payment was checked before the wallet was told to pay it.
        if !(escrow.was_prepared() && is_own_payment(event, escrow)) {
            self.check_asset(command, reported, &paid, facts)?;
        }
        Ok((paid, event.clone()))
    }

    /// Whether another escrow records this payment or awaits it. `siblings` are all events of its transaction.
    async fn belongs_elsewhere(
        &self,
        escrow: Id,
        payment: &ChainEvent,
        siblings: &[ChainEvent],
        deadline: Instant,
    ) -> Result<bool, Error> {
        let contract = &payment.contract_id;
        let numbered = self
            .store
            .chain_escrows
            .find_on_chain(contract.clone(), vec![payment.on_chain_id], deadline)
            .await?;
        let has_number = numbered.iter().any(|other| match &other.escrow {
            _ if other.id == escrow => false,
            Ok(other) => is_own_payment(payment, other),
            Err(_) => true,
        });

        // An escrow that was recorded without proof lists the hash, and may have no number.
        let listing = self
            .store
            .escrows
            .find_by_hash(payment.hashes().collect(), deadline)
            .await?;
        let lists_hash = listing.iter().flat_map(|found| &found.escrow).any(|other| {
            other.id != escrow
                && other.on_chain_id.is_none()
                && (other.names_no_contract() || other.contract_id.as_ref() == Some(contract))
                && on_chain_id_from_funding(other, contract, siblings) == Some(payment.on_chain_id)
        });

        Ok(has_number || lists_hash)
    }

    fn check_asset(
        &self,
        command: &Command,
        reported: &Fund,
        paid: &Fund,
        facts: &Facts,
    ) -> Result<(), Refusal> {
        let is_named_by_staff =
            command.actor.customer().is_none() && reported.asset_issuer.is_some();
        check_asset(
            &paid.named_asset(),
            &self.chain.config.assets,
            facts.delivery.as_ref(),
            is_named_by_staff,
        )
    }
}

pub fn number_in_use(number: u64, cause: &str) -> Refusal {
    Refusal::other(
        ErrorCode::NumberInUse,
        format!("The onChainId {number} {cause}"),
    )
}

/// Whether the escrow awaits this payment, or has been funded under its number.
fn is_own_payment(event: &ChainEvent, escrow: &Escrow) -> bool {
    let is_recorded =
        escrow.is_funded() && event.is_about(escrow) && matches!(event.effect, Effect::Funded(_));
    is_recorded || escrow.awaits(event)
}

/// Whether the escrow has a number in the funding's contract, and the funding names no other.
fn names_the_escrow(funding: &Fund, escrow: &Escrow) -> bool {
    escrow.name_on_chain().is_some_and(|(contract, number)| {
        funding.contract_id == contract && funding.on_chain_id.is_none_or(|named| named == number)
    })
}

/// Whether every term that the funding states is that of the pending escrow.
fn describes_plan(funding: &Fund, escrow: &Escrow) -> bool {
    let has_same_asset = escrow.named_asset().is_some_and(|planned| {
        let named = funding.named_asset();
        planned.is_meant_by(&named) || named.is_meant_by(&planned)
    });
    let has_same_payer = match (&funding.funded_by, &escrow.funded_by) {
        (Some(named), Some(planned)) => is_same_wallet(named, planned),
        _ => true,
    };
    names_the_escrow(funding, escrow)
        && funding.amount == escrow.amount
        && has_same_asset
        && has_same_payer
}
