//! From chain events to commands, or to discrepancies where no command fits.

use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt, stream};

use tokio::time::Instant;
use tracing::{Instrument, info_span};

use super::{Follower, step_deadline};
use crate::{
    domain::{
        Actor, ChainEvent, Command, Discrepancy, DiscrepancyKind, Effect, Escrow, Evidence, LockWait,
        Operation, State, TransactionKind, on_chain_id_from_funding,
    },
    runtime::RoundError,
    service::error::Error,
    stellar::{ChainError, with_backoff},
    store::{Found, StoredDiscrepancy},
};

/// Enough to fill the shared transactions.
const CONCURRENT_ESCROWS: usize = 128;

impl Follower {
    /// Each escrow's events in order, and many escrows at once.
    pub async fn apply(&self, contract: &str, events: Vec<ChainEvent>) -> Result<(), RoundError> {
        let mut by_number: BTreeMap<u64, Vec<ChainEvent>> = BTreeMap::new();
        for event in events {
            by_number.entry(event.on_chain_id).or_default().push(event);
        }
        let recorded = self.recorded(contract, by_number.keys().copied().collect()).await?;
        let apply_or_keep = |events: Vec<ChainEvent>| self.apply_or_keep(events, &recorded);
        stream::iter(by_number.into_values())
            .map(apply_or_keep)
            .buffer_unordered(CONCURRENT_ESCROWS)
            .try_collect()
            .await
    }

    pub async fn catch_up(&self, waiting: Vec<StoredDiscrepancy>) -> Result<(), RoundError> {
        for contract in &self.chain.config.contracts {
            let ours = || waiting.iter().filter(|it| it.subject.contract_id.as_ref() == Some(contract));
            let numbers = ours().filter_map(|it| it.subject.on_chain_id.as_ref()?.parse().ok()).collect();
            let recorded = self.recorded(contract, numbers).await?;
            for discrepancy in ours().collect::<Vec<_>>() {
                if self.apply_if_recorded(&discrepancy.waiting_events(), &recorded).await? {
                    self.store.discrepancies.close_caught_up(discrepancy, step_deadline()).await?;
                }
            }
        }
        Ok(())
    }

    async fn recorded(&self, contract: &str, numbers: Vec<u64>) -> Result<Vec<Escrow>, RoundError> {
        if numbers.is_empty() {
            return Ok(Vec::new());
        }
        Ok(funded(self.store.escrows.find_on_chain(contract.to_owned(), numbers, step_deadline()).await?)
            .collect())
    }

    async fn apply_or_keep(&self, events: Vec<ChainEvent>, recorded: &[Escrow]) -> Result<(), RoundError> {
        if self.apply_if_recorded(&events, recorded).await? {
            return Ok(());
        }
        for event in &events {
            let news = match &event.effect {
                Effect::Funded(Ok(deposit)) => {
                    format!("{} funded it with {} {}", deposit.payer, deposit.amount, deposit.asset)
                }
                Effect::Settled(Ok(payout)) => format!("It has paid {}", payout.shares),
                Effect::Funded(Err(why)) => format!("Its funding cannot be proved: {why}"),
                Effect::Settled(Err(why)) => format!("Its settlement cannot be proved: {why}"),
                Effect::Disputed => "It is disputed".to_owned(),
            };
            let detail = format!("No funded, readable escrow has this number on chain. {news}");
            self.store
                .discrepancies
                .keep_waiting(
                    Discrepancy::of(DiscrepancyKind::UnrecordedFunding, event, None, detail),
                    event,
                    step_deadline(),
                )
                .await?;
        }
        Ok(())
    }

    /// `events` are those of one escrow on chain. Returns false if no record of it was found.
    async fn apply_if_recorded(
        &self,
        events: &[ChainEvent],
        recorded: &[Escrow],
    ) -> Result<bool, RoundError> {
        let Some(first) = events.first() else { return Ok(false) };
        let mut escrows: Vec<Escrow> =
            recorded.iter().filter(|it| it.on_chain_id == Some(first.on_chain_id)).cloned().collect();
        if escrows.is_empty() {
            escrows.extend(self.link_by_funding_hash(events).await?);
        }
        for event in events {
            match escrows.as_slice() {
                [] => return Ok(false),
                [escrow] => self.apply_one(event, escrow).await?,
                [one, other, ..] => {
                    let detail = format!(
                        "Escrows {} and {} both have this number on chain, so neither was changed",
                        one.id, other.id
                    );
                    self.raise(Discrepancy::of(
                        DiscrepancyKind::ContradictsRecord,
                        event,
                        Some(one.id),
                        detail,
                    ))
                    .await?;
                }
            }
        }
        Ok(true)
    }

    /// Gives its number to the escrow that lists this funding and has none.
    async fn link_by_funding_hash(&self, events: &[ChainEvent]) -> Result<Option<Escrow>, RoundError> {
        let Some(funding) = events.iter().find(|event| matches!(event.effect, Effect::Funded(_))) else {
            return Ok(None);
        };
        for hash in [Some(&funding.hash), funding.inner_hash.as_ref()].into_iter().flatten() {
            let listing: Vec<Escrow> =
                funded(self.store.escrows.find_by_hash(hash.clone(), step_deadline()).await?).collect();
            for escrow in listing {
                if escrow.on_chain_id.is_some()
                    || escrow.contract_id.as_ref() != Some(&funding.contract_id)
                    || !escrow.lists(TransactionKind::Fund, hash)
                {
                    continue;
                }
                // The transaction may have funded others too. The node may have forgotten it by now.
                let siblings = match with_backoff(|deadline| self.chain.events_of(hash, deadline)).await {
                    Err(ChainError::NotFound { .. }) if funding.check_terms(&escrow).is_ok() => {
                        vec![funding.clone()]
                    }
                    Err(ChainError::NotFound { .. }) => continue,
                    events => events.map_err(|error| error.cause())?,
                };
                if on_chain_id_from_funding(&escrow, &siblings) == Some(funding.on_chain_id) {
                    self.submit(funding, &escrow, Operation::Link { on_chain_id: funding.on_chain_id }, None)
                        .await?;
                    return Ok(Some(escrow));
                }
            }
        }
        Ok(None)
    }

    async fn apply_one(&self, event: &ChainEvent, escrow: &Escrow) -> Result<(), RoundError> {
        let (kind, detail) = match (&event.effect, event.check_terms(escrow)) {
            (Effect::Settled(Err(why)), _) => {
                (DiscrepancyKind::UnexplainedTransfer, format!("The contract settled the escrow, but {why}"))
            }
            (_, Err(mismatch)) => (DiscrepancyKind::ContradictsRecord, mismatch.to_string()),
            (Effect::Funded(_), _) => return Ok(()),
            (Effect::Disputed, _) => return self.submit(event, escrow, Operation::Dispute, None).await,
            (Effect::Settled(Ok(payout)), _) => {
                return self
                    .submit(event, escrow, Operation::recording(payout), Some(Evidence::proved_by(event)))
                    .await;
            }
        };
        self.raise(Discrepancy::of(kind, event, Some(escrow.id), detail)).await
    }

    /// A refusal becomes a discrepancy. Any other failure fails the round, which is then repeated.
    async fn submit(
        &self,
        event: &ChainEvent,
        escrow: &Escrow,
        operation: Operation,
        evidence: Option<Evidence>,
    ) -> Result<(), RoundError> {
        let command = Command {
            escrow_id: escrow.id,
            actor: Actor::Chain,
            operation,
            evidence,
            policy: self.changes.policy,
            request_id: format!("ledger-{}-{}", event.ledger, event.hash.key()),
            lock_wait: LockWait::default(),
        };
        let action = command.action();
        let (began, span) = (Instant::now(), info_span!("chain event", action = action.name()));
        let attempt = Box::pin(self.changes.apply(command, step_deadline())).instrument(span.clone()).await;
        // Most events were reported by a caller first, and are no news.
        if attempt.result.as_ref().is_ok_and(|applied| applied.is_replay) {
            return Ok(());
        }
        match span.in_scope(|| self.changes.report(action, began, attempt)) {
            Ok(_) => Ok(()),
            Err(error @ (Error::Refused(_) | Error::Rejected(_))) => {
                let shares = if let Effect::Settled(Ok(payout)) = &event.effect {
                    format!(", paying {}", payout.shares)
                } else {
                    String::new()
                };
                let detail = format!(
                    "The contract {} the escrow{shares}, and the record was not changed: {error}",
                    action.past_tense()
                );
                self.raise(Discrepancy::of(
                    DiscrepancyKind::ContradictsRecord,
                    event,
                    Some(escrow.id),
                    detail,
                ))
                .await
            }
            Err(error) => Err(error.cause().into()),
        }
    }
}

/// An unreadable or pending escrow can take no event yet, so its events wait.
fn funded(found: Vec<Found>) -> impl Iterator<Item = Escrow> {
    found.into_iter().filter_map(|found| found.escrow.ok()).filter(|escrow| escrow.state != State::Pending)
}
