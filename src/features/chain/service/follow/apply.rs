//! From chain events to commands, or to discrepancies where no command fits.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::{sync::Notify, time::Instant};
use tracing::{Instrument, info_span};

use crate::{
    domain::{
        ChainEvent, Command, Discrepancy, DiscrepancyKind, Effect, Escrow, Evidence, Operation,
        TxHash,
    },
    features::chain::{
        rules::{Dispute, Link, on_chain_id_from_funding, on_chain_id_from_settlement},
        stellar::{Chain, ChainError, Outage, with_backoff},
        store::ChainStore,
    },
    runtime::RoundError,
    service::{Error, EscrowService, step_deadline},
};

/// Enough to fill the shared transactions.
const CONCURRENT_ESCROWS: usize = 128;

/// Short, because an event that runs out of it is kept and tried again.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(3);
/// Another node of a provider's pool may answer the next time.
const LOOKUP_ATTEMPTS: usize = 3;

#[derive(Clone)]
pub struct Applier {
    pub chain: Arc<Chain>,
    pub store: ChainStore,
    pub escrow_service: Arc<EscrowService>,
    pub met_unknown_number: Arc<Notify>,
}

impl Applier {
    /// What a transaction did to this contract's escrows.
    pub async fn read(&self, contract: &str, hash: &TxHash) -> Result<Vec<ChainEvent>, ChainError> {
        let events = with_backoff(|deadline| self.chain.events_of(hash, deadline)).await?;
        Ok(events
            .into_iter()
            .filter(|event| event.contract_id == contract)
            .collect())
    }

    /// A listed transaction that cannot be read becomes a discrepancy, and is asked for again later.
    pub async fn read_or_keep(
        &self,
        contract: &str,
        listed: String,
    ) -> Result<Vec<ChainEvent>, RoundError> {
        let mut why = "its hash is not one".to_owned();
        for hash in std::iter::repeat_n(TxHash::parse(&listed), LOOKUP_ATTEMPTS).flatten() {
            why = match self.read(contract, &hash).await {
                Ok(events) => return Ok(events),
                Err(ChainError::NotFound | ChainError::Failed) => {
                    "the node lists its event and does not have it".to_owned()
                }
                Err(ChainError::Unavailable(Outage::Undecodable(why))) => why,
                Err(error) => return Err(error.cause().into()),
            };
        }
        let detail = format!(
            "A transaction could not be read, because {why}. It is asked for again for a week"
        );
        let discrepancy =
            Discrepancy::in_contract(DiscrepancyKind::UnreadableEvent, contract, detail);
        let discrepancy = Discrepancy {
            transaction_hash: Some(TxHash::key_of(&listed)),
            ..discrepancy
        };
        self.store
            .discrepancies
            .keep_transaction(&discrepancy, true, step_deadline())
            .await?;
        Ok(Vec::new())
    }

    pub async fn raise(&self, discrepancy: Discrepancy) -> Result<(), RoundError> {
        Ok(self
            .store
            .discrepancies
            .raise(discrepancy, step_deadline())
            .await?)
    }

    /// Keeps the event with the discrepancy, to be applied once the record is corrected.
    async fn contradict(
        &self,
        kind: DiscrepancyKind,
        event: &ChainEvent,
        escrow: &Escrow,
        detail: String,
    ) -> Result<(), RoundError> {
        let discrepancy = Discrepancy::of(kind, event, Some(escrow.id), detail);
        let event = Some(event).filter(|_| kind == DiscrepancyKind::ContradictsRecord);
        Ok(self
            .store
            .discrepancies
            .raise_condition(&discrepancy, event, step_deadline())
            .await?)
    }

    /// Each escrow's events in order, and many escrows at once.
    pub async fn apply(&self, contract: &str, events: Vec<ChainEvent>) -> Result<(), RoundError> {
        let recorded = self.escrows_for(contract, &events).await?;
        let mut by_number: BTreeMap<u64, Vec<ChainEvent>> = BTreeMap::new();
        for event in events {
            by_number.entry(event.on_chain_id).or_default().push(event);
        }

        let apply_or_keep = |events: Vec<ChainEvent>| self.apply_or_keep(events, &recorded);
        stream::iter(by_number.into_values())
            .map(apply_or_keep)
            .buffer_unordered(CONCURRENT_ESCROWS)
            .try_collect()
            .await
    }

    async fn apply_or_keep(
        &self,
        events: Vec<ChainEvent>,
        recorded: &[Escrow],
    ) -> Result<(), RoundError> {
        // If the escrow was only busy, its events are kept without troubling anyone.
        let is_unrecorded = match self.apply_if_recorded(&events, recorded).await {
            Ok(true) => return Ok(()),
            applied => applied.is_ok(),
        };
        for event in &events {
            let discrepancy = Discrepancy::unrecorded(event);
            self.store
                .discrepancies
                .keep_event(&discrepancy, is_unrecorded, event, step_deadline())
                .await?;
        }
        if is_unrecorded
            && !events
                .iter()
                .any(|it| matches!(it.effect, Effect::Funded(_)))
        {
            self.met_unknown_number.notify_one();
        }
        Ok(())
    }

    /// `events` are those of one escrow on chain. Returns false if no record of it was found.
    pub async fn apply_if_recorded(
        &self,
        events: &[ChainEvent],
        recorded: &[Escrow],
    ) -> Result<bool, RoundError> {
        let Some(first) = events.first() else {
            return Ok(false);
        };
        let mut escrows: Vec<Escrow> = recorded
            .iter()
            .filter(|it| it.on_chain_id == Some(first.on_chain_id))
            .cloned()
            .collect();
        if escrows.is_empty() {
            escrows.extend(self.link_by_hash(events, recorded).await?);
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
                    self.contradict(DiscrepancyKind::ContradictsRecord, event, one, detail)
                        .await?;
                }
            }
        }
        Ok(true)
    }

    /// Gives its number to the escrow that lists one of these transactions and has none, unless several do.
    async fn link_by_hash(
        &self,
        events: &[ChainEvent],
        recorded: &[Escrow],
    ) -> Result<Option<Escrow>, RoundError> {
        for (event, hash) in Vec::from_iter(
            events
                .iter()
                .flat_map(|it| it.hashes().map(move |hash| (it, hash))),
        ) {
            let is_funding = matches!(event.effect, Effect::Funded(_));
            let lists_it = |it: &Escrow| {
                if is_funding {
                    it.funding_hash().is_some_and(|own| own.key() == hash.key())
                } else {
                    it.is_settled_by(hash)
                }
            };
            let mut listing = Vec::from_iter(
                recorded
                    .iter()
                    .filter(|it| it.on_chain_id.is_none() && lists_it(it)),
            );
            if listing.is_empty() {
                continue;
            }
            // The transaction may have served others too. The node may have forgotten it by now.
            let siblings = match with_backoff(|deadline| self.chain.events_of(hash, deadline)).await
            {
                Err(ChainError::NotFound) => {
                    listing.retain(|escrow| event.check_terms(escrow).is_ok());
                    vec![event.clone()]
                }
                events => events.map_err(|error| error.cause())?,
            };
            let number_of = if is_funding {
                on_chain_id_from_funding
            } else {
                on_chain_id_from_settlement
            };
            listing.retain(|escrow| {
                number_of(escrow, &event.contract_id, &siblings) == Some(event.on_chain_id)
            });
            if let [escrow] = listing[..] {
                let link = Link {
                    contract_id: event.contract_id.clone(),
                    on_chain_id: event.on_chain_id,
                };
                self.submit(event, escrow, Operation::Custom(Arc::new(link)), None)
                    .await?;
                // The link may have been refused.
                return Ok(self
                    .store
                    .escrows
                    .readable(escrow.id, step_deadline())
                    .await?
                    .filter(|it| event.is_about(it)));
            }
        }
        Ok(None)
    }

    async fn apply_one(&self, event: &ChainEvent, escrow: &Escrow) -> Result<(), RoundError> {
        let (kind, detail) = match (&event.effect, event.check_terms(escrow)) {
            (Effect::Settled(Err(why)), _) => (
                DiscrepancyKind::UnexplainedTransfer,
                format!("The contract settled the escrow, but {why}"),
            ),
            (Effect::Unknown(why), _) => (
                DiscrepancyKind::ContradictsRecord,
                format!("The contract changed the escrow, and {why}"),
            ),
            (_, Err(mismatch)) => (DiscrepancyKind::ContradictsRecord, mismatch.to_string()),
            (Effect::Funded(_), _) => return Ok(()),
            (Effect::Disputed, _) => {
                return self
                    .submit(event, escrow, Operation::Custom(Arc::new(Dispute)), None)
                    .await;
            }
            (Effect::Settled(Ok(payout)), _) => {
                return self
                    .submit(
                        event,
                        escrow,
                        Operation::recording(payout),
                        Some(Evidence::proved_by(event)),
                    )
                    .await;
            }
        };
        self.contradict(kind, event, escrow, detail).await
    }

    pub fn command(
        &self,
        event: &ChainEvent,
        escrow: &Escrow,
        operation: Operation,
        evidence: Option<Evidence>,
    ) -> Command {
        let request_id = format!("ledger-{}-{}", event.ledger, event.hash.key());
        Command {
            evidence,
            ..Command::by_chain(escrow.id, operation, self.escrow_service.policy, request_id)
        }
    }

    /// A refusal becomes a discrepancy. After any other failure, the event is kept.
    async fn submit(
        &self,
        event: &ChainEvent,
        escrow: &Escrow,
        operation: Operation,
        evidence: Option<Evidence>,
    ) -> Result<(), RoundError> {
        let command = self.command(event, escrow, operation, evidence);
        let action = command.action();
        let (began, span) = (
            Instant::now(),
            info_span!("chain event", action = action.name()),
        );
        let attempt = Box::pin(
            self.escrow_service
                .attempt(command, Instant::now() + COMMAND_TIMEOUT),
        )
        .instrument(span.clone())
        .await;
        // Most events were reported by a caller first, and are no news.
        if attempt
            .result
            .as_ref()
            .is_ok_and(|applied| applied.is_replay)
        {
            return Ok(());
        }
        match span.in_scope(|| self.escrow_service.report(action, began, attempt)) {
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
                self.contradict(DiscrepancyKind::ContradictsRecord, event, escrow, detail)
                    .await
            }
            Err(error) => Err(error.cause().into()),
        }
    }
}
