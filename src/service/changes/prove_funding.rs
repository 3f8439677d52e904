//! Proof of a funding. Nothing on chain names a delivery, so it also matters who may tie the payment to one.

use std::slice;

use tokio::time::Instant;

use super::{
    Prover,
    prove::{check_listed, events_in},
};
use crate::{
    domain::{
        Caller, ChainEvent, Command, Escrow, Evidence, Facts, Fund, Id, Refusal, RefusedReport, Stamp,
        TxHash, WaitingFunding, check_asset, decide, on_chain_id_from_funding, prove_funding,
    },
    service::error::Error,
};

impl Prover {
    /// Whatever would refuse the payment after it was sent, and can be known before.
    pub(super) async fn check_unpaid(
        &self,
        command: &Command,
        funding: &Fund,
        facts: &Facts,
        deadline: Instant,
    ) -> Result<(), Error> {
        decide(command, facts, Stamp::now())?;
        check_listed(&self.chain, &funding.contract_id)?;
        self.check_asset(command, funding, funding, facts)?;
        if let Some((customer, payer)) = command.actor.customer().zip(funding.funded_by.as_ref()) {
            self.store.users.wallets(&customer.user_id, payer.clone(), deadline).await?.check_payer(payer)?;
        }
        if self.store.discrepancies.has_shortfall(&funding.contract_id, deadline).await? {
            return Err(Refusal::ContractShortfall.into());
        }
        Ok(())
    }

    /// Completes the funding with what its transaction proves.
    pub(super) async fn prove_funding(
        &self,
        command: &Command,
        reported: &Fund,
        hash: &TxHash,
        facts: &Facts,
        deadline: Instant,
    ) -> Result<(Fund, ChainEvent), Error> {
        let events = events_in(&self.chain, &reported.contract_id, hash, deadline).await?;
        let (paid, event) = prove_funding(reported, &events)?;
        // Escrows that were recorded without proof hold no idempotency key for their number.
        let mut others = self
            .store
            .escrows
            .find_on_chain(paid.contract_id.clone(), vec![event.on_chain_id], deadline)
            .await?;
        let mut listing = self.store.escrows.find_by_hash(hash.clone(), deadline).await?;
        listing.retain(|it| {
            it.escrow.as_ref().is_ok_and(|other| {
                other.on_chain_id.is_none()
                    && self.chain.config.contract_of(other) == Some(&event.contract_id)
                    && on_chain_id_from_funding(other, &event.contract_id, &events) == Some(event.on_chain_id)
            })
        });
        others.extend(listing);
        let customer = command.actor.customer().zip(paid.funded_by.as_ref());
        let wallets = match customer {
            Some((customer, payer)) => {
                Some(self.store.users.wallets(&customer.user_id, payer.clone(), deadline).await?)
            }
            None => None,
        };
        // A pending escrow only plans a number, and the wallet that paid outranks a plan.
        let is_own_wallet = wallets.as_ref().is_some_and(|it| it.callers_own == paid.funded_by);
        others.retain(|it| !is_own_wallet || it.escrow.as_ref().map_or(true, Escrow::is_funded));
        if others.iter().any(|other| other.id != command.escrow_id) {
            return Err(Refusal::HashReused.into());
        }
        self.check_asset(command, reported, &paid, facts)?;
        if let Some(((_, payer), wallets)) = customer.zip(wallets) {
            wallets.check_payer(payer)?;
            if !is_own_wallet && others.is_empty() {
                self.check_uncontested(command, reported, payer, event, deadline).await?;
            }
        }
        Ok((paid, event.clone()))
    }

    fn check_asset(
        &self,
        command: &Command,
        reported: &Fund,
        paid: &Fund,
        facts: &Facts,
    ) -> Result<(), Refusal> {
        let is_named_by_staff = command.actor.customer().is_none() && reported.asset_issuer.is_some();
        check_asset(
            &paid.named_asset(),
            &self.chain.config.assets,
            facts.delivery.as_ref(),
            is_named_by_staff,
        )
    }

    /// Where no wallet shows whose a payment is, being first must not win it.
    async fn check_uncontested(
        &self,
        command: &Command,
        reported: &Fund,
        payer: &str,
        event: &ChainEvent,
        deadline: Instant,
    ) -> Result<(), Error> {
        let (customer, delivery) = (command.actor.as_caller(), reported.delivery);
        for other in self.store.waiting.naming(event.hashes().collect(), true, deadline).await? {
            let is_rival = other.caller.user_id != customer.user_id
                && other.funding.delivery != delivery
                && prove_funding(&other.funding, slice::from_ref(event)).is_ok();
            if !is_rival {
                continue;
            }
            let wallets = self.store.users.wallets(&other.caller.user_id, payer.to_owned(), deadline).await?;
            if other.caller.is_staff() || wallets.check_payer(payer).is_ok() {
                // The rival must meet this claim too, when its own turn comes.
                let claim = WaitingFunding::new(
                    customer.clone(),
                    command.request_id.clone(),
                    reported.clone(),
                    Evidence::claimed(event.hash.clone(), None),
                );
                self.store.waiting.keep_finished(claim, deadline).await?;
                self.raise_refused(event, &customer, delivery, &Refusal::Contested, deadline).await?;
                return Err(Refusal::Contested.into());
            }
        }
        Ok(())
    }

    /// The money is in the contract all the same, and only this caller has said what it was for.
    pub(super) async fn raise_second_payment(
        &self,
        proved: &Command,
        refusal: &Refusal,
        deadline: Instant,
    ) -> Result<(), Error> {
        let Some((event, delivery)) = proved.proof().zip(proved.named_delivery()) else { return Ok(()) };
        self.raise_refused(event, &proved.actor.as_caller(), delivery, refusal, deadline).await
    }

    async fn raise_refused(
        &self,
        event: &ChainEvent,
        caller: &Caller,
        delivery: Id,
        refusal: &Refusal,
        deadline: Instant,
    ) -> Result<(), Error> {
        let report =
            RefusedReport { delivery, user_id: caller.user_id.clone(), refusal: refusal.to_string() };
        Ok(self.store.discrepancies.keep_refused(event, &report, deadline).await?)
    }
}
