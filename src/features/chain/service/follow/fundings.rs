//! Records each new funding on the pending escrow that awaits it.

use std::{collections::HashMap, slice};

use futures_util::{StreamExt, stream};
use tokio::time::Instant;

use super::apply::Applier;
use crate::{
    domain::{
        Action, Actor, ChainEvent, Decision, Escrow, Evidence, Fund, Operation, Stamp, decide,
    },
    features::chain::{
        rules::{RefusedReport, check_asset, prove_funding},
        service::error::WorkError,
    },
    service::{Error, step_deadline},
};

const CONCURRENT_DELIVERIES: usize = 16;

/// Why a funding was not recorded on the pending escrow that has its number.
pub enum Unfunded {
    Refused(RefusedReport),
    Busy,
}

pub type UnfundedByNumber = HashMap<u64, Unfunded>;

impl Applier {
    /// A funding that is not recorded here goes into the inbox, and so comes back.
    pub async fn fund_pending(
        &self,
        contract: &str,
        events: &[ChainEvent],
    ) -> Result<UnfundedByNumber, WorkError> {
        let fundings: Vec<&ChainEvent> = events.iter().filter(|event| event.is_funding()).collect();
        if fundings.is_empty() {
            return Ok(UnfundedByNumber::new());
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

    /// Returns the number and the reason, if the funding was not recorded.
    async fn fund_or_explain(
        &self,
        event: &ChainEvent,
        escrow: &Escrow,
        planned: Fund,
    ) -> Option<(u64, Unfunded)> {
        let reason = match self.fund(event, escrow, &planned).await.err()? {
            refusal @ (Error::Refused(_) | Error::Rejected(_)) => {
                Unfunded::Refused(RefusedReport {
                    delivery: planned.delivery,
                    user_id: Actor::Chain.as_caller().user_id,
                    refusal: refusal.to_string(),
                })
            }
            _ => Unfunded::Busy,
        };
        Some((event.on_chain_id, reason))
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
