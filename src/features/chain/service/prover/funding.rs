//! Proof of a funding. Nothing on chain names a delivery, so it also matters who may tie the payment to one.

use std::slice;

use tokio::time::Instant;

use super::{Prover, check_listed, events_in};
use crate::{
    domain::{
        Caller, ChainEvent, Command, ErrorCode, Escrow, Evidence, Facts, Fund, Id, Operation,
        Refusal, Stamp, TxHash, decide,
    },
    features::chain::rules::{
        RefusedReport, WaitingFunding, check_asset, on_chain_id_from_funding, prove_funding,
    },
    service::Error,
    store::driver::StoreError,
};

impl Prover {
    /// Whatever would refuse the payment after it was sent, and can be known before.
    pub async fn check_unpaid(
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
            self.store
                .wallets
                .wallets(&customer.user_id, payer.clone(), deadline)
                .await?
                .check_payer(payer)?;
        }
        if self
            .store
            .discrepancies
            .has_shortfall(&funding.contract_id, deadline)
            .await?
        {
            let message =
                "The contract holds less than it owes, so nothing more should be paid into it";
            return Err(Refusal::other(ErrorCode::ContractShortfall, message).into());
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
            .chain_escrows
            .find_on_chain(paid.contract_id.clone(), vec![event.on_chain_id], deadline)
            .await?;
        let mut listing = self
            .store
            .escrows
            .find_by_hash(event.hashes().collect(), deadline)
            .await?;
        listing.retain(|it| {
            it.escrow.as_ref().is_ok_and(|other| {
                other.on_chain_id.is_none()
                    && (other.names_no_contract()
                        || other.contract_id.as_ref() == Some(&event.contract_id))
                    && on_chain_id_from_funding(other, &event.contract_id, &events)
                        == Some(event.on_chain_id)
            })
        });
        others.extend(listing);
        let customer = command.actor.customer().zip(paid.funded_by.as_ref());
        let wallets = match customer {
            Some((customer, payer)) => Some(
                self.store
                    .wallets
                    .wallets(&customer.user_id, payer.clone(), deadline)
                    .await?,
            ),
            None => None,
        };
        // The wallet that paid outranks a pending escrow, unless that names the payer and has the payment's terms.
        let is_own_wallet = wallets
            .as_ref()
            .is_some_and(|it| it.callers_own == paid.funded_by);
        let fits = |plan: Fund| {
            plan.funded_by.is_some() && prove_funding(&plan, slice::from_ref(event)).is_ok()
        };
        let stands =
            |other: &Escrow| other.is_funded() || Fund::planned_by(other).is_some_and(fits);
        others.retain(|it| !is_own_wallet || it.escrow.as_ref().map_or(true, stands));
        if others.iter().any(|other| other.id != command.escrow_id) {
            return Err(Refusal::HashReused.into());
        }
        self.check_asset(command, reported, &paid, facts)?;
        if let Some(((_, payer), wallets)) = customer.zip(wallets) {
            wallets.check_payer(payer)?;
            if others.is_empty()
                && self
                    .is_contested(command, event, payer, is_own_wallet, deadline)
                    .await?
            {
                let (operation, evidence) = (
                    Operation::Fund(Box::new(paid.clone())),
                    Some(Evidence::proved_by(event)),
                );
                let could_be_theirs = decide(
                    &Command {
                        operation,
                        evidence,
                        ..command.clone()
                    },
                    facts,
                    Stamp::now(),
                )
                .is_ok();
                if could_be_theirs && !command.is_preview {
                    self.keep_claim(command, reported, event, deadline).await?;
                }
                return Err(Refusal::Contested.into());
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
        let is_named_by_staff =
            command.actor.customer().is_none() && reported.asset_issuer.is_some();
        check_asset(
            &paid.named_asset(),
            &self.chain.config.assets,
            facts.delivery.as_ref(),
            is_named_by_staff,
        )
    }

    /// Being first must not win a payment that someone else reported before it was made. The backend stores whatever
    /// `walletAddress` a user gives, so a wallet decides only between customers who both knew the hash beforehand.
    async fn is_contested(
        &self,
        command: &Command,
        event: &ChainEvent,
        payer: &str,
        is_own_wallet: bool,
        deadline: Instant,
    ) -> Result<bool, Error> {
        let (customer, reports) = (command.actor.as_caller(), &self.store.waiting);
        let mut rivals = reports
            .naming(event.hashes().collect(), true, deadline)
            .await?;
        rivals.retain(|other| {
            other.caller.user_id != customer.user_id
                && Some(other.funding.delivery) != command.named_delivery()
                && prove_funding(&other.funding, slice::from_ref(event)).is_ok()
        });
        if is_own_wallet && !rivals.is_empty() {
            let waiting = reports
                .naming(event.hashes().collect(), false, deadline)
                .await?;
            let knew_beforehand = waiting
                .iter()
                .any(|it| it.caller.user_id == customer.user_id);
            rivals.retain(|other| other.caller.is_staff() || !knew_beforehand);
        }
        for WaitingFunding { caller, .. } in rivals {
            let wallets = self
                .store
                .wallets
                .wallets(&caller.user_id, payer.to_owned(), deadline)
                .await?;
            if caller.is_staff() || wallets.callers_own.is_none_or(|own| own == payer) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The rival must meet this claim too, when its own turn comes.
    async fn keep_claim(
        &self,
        command: &Command,
        reported: &Fund,
        event: &ChainEvent,
        deadline: Instant,
    ) -> Result<(), Error> {
        let (customer, evidence) = (
            command.actor.as_caller(),
            Evidence::claimed(event.hash.clone(), None),
        );
        let claim = WaitingFunding::new(
            customer.clone(),
            command.request_id.clone(),
            reported.clone(),
            evidence,
        );
        self.store.waiting.keep_finished(claim, deadline).await?;
        self.raise_refused(
            event,
            &customer,
            reported.delivery,
            &Refusal::Contested,
            deadline,
        )
        .await
    }

    /// The money is in the contract all the same, and only this caller has said what it was for.
    pub(super) async fn raise_second_payment(
        &self,
        proved: &Command,
        refusal: &Refusal,
        deadline: Instant,
    ) -> Result<(), Error> {
        let Some((event, delivery)) = proved.proof().zip(proved.named_delivery()) else {
            return Ok(());
        };
        self.raise_refused(
            event,
            &proved.actor.as_caller(),
            delivery,
            refusal,
            deadline,
        )
        .await
    }

    async fn raise_refused(
        &self,
        event: &ChainEvent,
        caller: &Caller,
        delivery: Id,
        refusal: &Refusal,
        deadline: Instant,
    ) -> Result<(), Error> {
        let report = RefusedReport {
            delivery,
            user_id: caller.user_id.clone(),
            refusal: refusal.to_string(),
        };
        let kept = self
            .store
            .discrepancies
            .keep_refused(event, &report, deadline)
            .await;
        Ok(kept.map_err(StoreError::after_a_write)?)
    }
}
