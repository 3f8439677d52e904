//! Ties new fundings to their deliveries: by a report that waited for one, or by an escrow that planned it.

use std::{collections::BTreeMap, slice};

use futures_util::{StreamExt, stream};
use tokio::time::Instant;

use super::apply::Applier;
use crate::{
    domain::{
        Action, ChainEvent, Decision, Delivery, Effect, Escrow, Evidence, Fund, Id, Operation,
        Stamp, decide,
    },
    features::chain::{
        rules::{WaitingFunding, check_asset, prove_funding},
        service::{WorkError, matching::recorded, waiting::complete},
    },
    service::{Error, step_deadline},
};

const CONCURRENT_DELIVERIES: usize = 16;

impl Applier {
    /// The funded escrows that these events may be about, once every funding that can be has been recorded.
    /// One that fails here is kept as unrecorded, and so comes back.
    pub async fn escrows_for(
        &self,
        contract: &str,
        events: &[ChainEvent],
    ) -> Result<Vec<Escrow>, WorkError> {
        let fundings = Vec::from_iter(
            events
                .iter()
                .filter(|it| matches!(it.effect, Effect::Funded(_))),
        );
        if !fundings.is_empty() {
            self.complete_reports(&fundings).await?;
            self.fund_planned(contract, &fundings).await?;
        }
        recorded(&self.store, &self.chain, contract, events).await
    }

    async fn complete_reports(&self, fundings: &[&ChainEvent]) -> Result<(), WorkError> {
        let hashes = fundings.iter().flat_map(|it| it.hashes()).collect();
        let mut reports = self
            .store
            .waiting
            .naming(hashes, false, step_deadline())
            .await?;
        // Of two payments for one delivery, the first funds it.
        reports.sort_by_cached_key(|report| {
            fundings
                .iter()
                .position(|it| it.hashes().any(|hash| hash.key() == report.hash.key()))
        });
        let mut by_delivery: BTreeMap<Id, Vec<WaitingFunding>> = BTreeMap::new();
        for report in reports {
            by_delivery
                .entry(report.funding.delivery)
                .or_default()
                .push(report);
        }
        let complete_all = |reports: Vec<WaitingFunding>| async move {
            for report in reports {
                complete(&self.escrow_service, &self.store, report, step_deadline())
                    .await
                    .ok();
            }
        };
        stream::iter(by_delivery.into_values())
            .for_each_concurrent(CONCURRENT_DELIVERIES, complete_all)
            .await;
        Ok(())
    }

    async fn fund_planned(
        &self,
        contract: &str,
        fundings: &[&ChainEvent],
    ) -> Result<(), WorkError> {
        let numbers = fundings.iter().map(|it| it.on_chain_id).collect();
        let found = self
            .store
            .chain_escrows
            .find_on_chain(contract.to_owned(), numbers, step_deadline())
            .await?;
        let escrows: Vec<Escrow> = found.into_iter().flat_map(|it| it.escrow).collect();
        let mut attempts = Vec::new();
        for event in fundings {
            if let [escrow] = Vec::from_iter(escrows.iter().filter(|it| event.is_about(it)))[..]
                && let Some(planned) = Fund::planned_by(escrow)
            {
                attempts.push(self.fund(event, escrow, planned));
            }
        }
        stream::iter(attempts)
            .buffer_unordered(CONCURRENT_DELIVERIES)
            .count()
            .await;
        Ok(())
    }

    /// Whether the payer is a user, and none of the delivery's customers.
    async fn is_anothers_wallet(
        &self,
        payer: String,
        delivery: Option<&Delivery>,
    ) -> Result<bool, Error> {
        let customers = delivery
            .map(|it| it.people.customers.as_slice())
            .unwrap_or_default();
        for customer in customers {
            if !self
                .store
                .wallets
                .wallets(customer, payer.clone(), step_deadline())
                .await?
                .is_payer_someone_elses
            {
                return Ok(false);
            }
        }
        Ok(!customers.is_empty())
    }

    /// Anyone can take the next number in a contract, so every term must agree.
    async fn fund(&self, event: &ChainEvent, escrow: &Escrow, planned: Fund) -> Result<(), Error> {
        let (paid, _) = prove_funding(&planned, slice::from_ref(event))?;
        let (began, asset, payer) = (
            Instant::now(),
            paid.named_asset(),
            paid.funded_by.clone().unwrap_or_default(),
        );
        let command = self.command(
            event,
            escrow,
            Operation::Fund(Box::new(paid)),
            Some(Evidence::proved_by(event)),
        );
        let facts = self
            .escrow_service
            .store
            .writer
            .facts(&command, step_deadline())
            .await?;
        check_asset(
            &asset,
            &self.chain.config.assets,
            facts.delivery.as_ref(),
            planned.asset_issuer.is_some(),
        )?;
        if planned.funded_by.is_none()
            && self
                .is_anothers_wallet(payer, facts.delivery.as_ref())
                .await?
        {
            return Ok(());
        }
        // A refused funding comes back in every round, so it must cost no lock and no audit entry.
        if let Decision::Apply(_) = decide(&command, &facts, Stamp::now())? {
            let attempt = Box::pin(self.escrow_service.attempt(command, step_deadline())).await;
            if attempt
                .result
                .as_ref()
                .is_ok_and(|applied| !applied.is_replay)
            {
                self.escrow_service.report(Action::Fund, began, attempt)?;
            }
        }
        Ok(())
    }
}
