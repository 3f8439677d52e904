//! Records each new funding on the pending escrow that awaits it.

use std::{collections::HashMap, slice};

use futures_util::{StreamExt, stream};
use tokio::time::Instant;

use super::apply::Applier;
use crate::{
    domain::{
        Action, Actor, ChainEvent, Decision, Effect, Escrow, Evidence, Fund, Operation, Stamp,
        decide,
    },
    features::chain::{
        rules::{RefusedReport, check_asset, prove_funding},
        service::error::WorkError,
    },
    service::{Error, step_deadline},
};

const CONCURRENT_DELIVERIES: usize = 16;

/// By number, the fundings that a pending escrow had the number of, and could not take.
pub type Misfits = HashMap<u64, RefusedReport>;

impl Applier {
    /// A funding that is not recorded here is kept as unrecorded, and so comes back.
    pub async fn fund_pending(
        &self,
        contract: &str,
        events: &[ChainEvent],
    ) -> Result<Misfits, WorkError> {
        let fundings: Vec<&ChainEvent> = events
            .iter()
            .filter(|event| matches!(event.effect, Effect::Funded(_)))
            .collect();
        if fundings.is_empty() {
            return Ok(Misfits::new());
        }

        let numbers = fundings.iter().map(|funding| funding.on_chain_id).collect();
        let found = self
            .store
            .chain_escrows
            .find_on_chain(contract.to_owned(), numbers, step_deadline())
            .await?;
        let escrows: Vec<Escrow> = found.into_iter().flat_map(|found| found.escrow).collect();

        let mut attempts = Vec::new();
        for funding in fundings {
            let numbered: Vec<&Escrow> = escrows
                .iter()
                .filter(|escrow| funding.is_about(escrow))
                .collect();
            if let [escrow] = numbered[..]
                && let Some(planned) = Fund::planned_by(escrow)
            {
                attempts.push(self.fund_or_explain(funding, escrow, planned));
            }
        }

        let outcomes: Vec<_> = stream::iter(attempts)
            .buffer_unordered(CONCURRENT_DELIVERIES)
            .collect()
            .await;
        Ok(outcomes.into_iter().flatten().collect())
    }

    /// Returns the number and the reason, if the rules refuse.
    async fn fund_or_explain(
        &self,
        event: &ChainEvent,
        escrow: &Escrow,
        planned: Fund,
    ) -> Option<(u64, RefusedReport)> {
        let Err(Error::Refused(refusal)) = self.fund(event, escrow, &planned).await else {
            return None;
        };

        let report = RefusedReport {
            delivery: planned.delivery,
            user_id: Actor::Chain.as_caller().user_id,
            refusal: refusal.to_string(),
        };
        Some((event.on_chain_id, report))
    }

    /// Anyone who knows the number can fund it, so every term must agree.
    async fn fund(&self, event: &ChainEvent, escrow: &Escrow, planned: &Fund) -> Result<(), Error> {
        let began = Instant::now();
        let (paid, _) = prove_funding(planned, slice::from_ref(event))?;
        let asset = paid.named_asset();

        let operation = Operation::Fund(Box::new(paid));
        let command = self.command(event, escrow, operation, Some(Evidence::proved_by(event)));
        let writer = &self.escrow_service.store.writer;
        let facts = writer.facts(&command, step_deadline()).await?;

        if !escrow.was_prepared() {
            let has_issuer = planned.asset_issuer.is_some();
            check_asset(
                &asset,
                &self.chain.config.assets,
                facts.delivery.as_ref(),
                has_issuer,
            )?;
        }
        // A refused funding comes back in every round, so it must cost no lock and no audit entry.
        if let Decision::Replay(_) = decide(&command, &facts, Stamp::now())? {
            return Ok(());
        }

        let attempt = Box::pin(self.escrow_service.attempt(command, step_deadline())).await;
        match &attempt.result {
            Ok(applied) if !applied.is_replay => self
                .escrow_service
                .report(Action::Fund, began, attempt)
                .map(drop),
            _ => attempt.result.map(drop),
        }
    }
}
