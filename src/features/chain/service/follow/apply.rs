//! From chain events to commands, or to discrepancies where no command fits.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::{sync::Notify, time::Instant};
use tracing::{Instrument, info_span};

use super::fundings::Misfits;
use crate::{
    domain::{
        Action, ChainEvent, Command, Discrepancy, DiscrepancyKind, Effect, Escrow, Evidence,
        Operation, TxHash,
    },
    features::chain::{
        rules::{Dispute, Link, on_chain_id_from_funding, on_chain_id_from_settlement},
        service::{error::WorkError, matching::recorded},
        stellar::{Chain, ChainError, Outage, with_backoff},
        store::ChainStore,
    },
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

/// What became of the events of one escrow on chain.
pub enum Application {
    /// Each was applied, was known already, or has become a discrepancy.
    Handled,
    /// No escrow in the books is the one that they are about.
    Unrecorded,
}

impl Applier {
    /// What a transaction did to this contract's escrows.
    pub async fn read(&self, contract: &str, hash: &TxHash) -> Result<Vec<ChainEvent>, ChainError> {
        let mut events = with_backoff(|deadline| self.chain.events_of(hash, deadline)).await?;
        // A holdback changes nothing in the books.
        events.retain(|event| {
            event.contract_id == contract && !matches!(event.effect, Effect::HeldBack)
        });
        Ok(events)
    }

    /// Reads a transaction that the node listed. One that cannot be read becomes a discrepancy, and
    /// is asked for again later.
    pub async fn read_or_keep(
        &self,
        contract: &str,
        listed_hash: String,
    ) -> Result<Vec<ChainEvent>, WorkError> {
        let mut why = "its hash is not one".to_owned();
        if let Some(hash) = TxHash::parse(&listed_hash) {
            for _ in 0..LOOKUP_ATTEMPTS {
                why = match self.read(contract, &hash).await {
                    Ok(events) => return Ok(events),
                    Err(ChainError::NotFound | ChainError::Failed) => {
                        "the node lists its event and does not have it".to_owned()
                    }
                    Err(ChainError::Unavailable(Outage::Undecodable(why))) => why,
                    Err(error) => return Err(error.into()),
                };
            }
        }

        let detail = format!(
            "A transaction could not be read, because {why}. It is asked for again for a week"
        );
        let discrepancy = Discrepancy {
            transaction_hash: Some(TxHash::key_of(&listed_hash)),
            ..Discrepancy::in_contract(DiscrepancyKind::UnreadableEvent, contract, detail)
        };
        self.store
            .discrepancies
            .keep_transaction(&discrepancy, true, step_deadline())
            .await?;
        Ok(Vec::new())
    }

    /// Applies each escrow's events in order, and many escrows at once.
    pub async fn apply(&self, contract: &str, events: Vec<ChainEvent>) -> Result<(), WorkError> {
        let misfits = self.fund_pending(contract, &events).await?;
        let recorded = recorded(&self.store, &self.chain, contract, &events).await?;

        let mut by_number: BTreeMap<u64, Vec<ChainEvent>> = BTreeMap::new();
        for event in events {
            by_number.entry(event.on_chain_id).or_default().push(event);
        }

        let apply_or_keep =
            |events: Vec<ChainEvent>| self.apply_or_keep(events, &recorded, &misfits);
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
        misfits: &Misfits,
    ) -> Result<(), WorkError> {
        let is_unrecorded = match self.apply_if_recorded(&events, recorded).await {
            Ok(Application::Handled) => return Ok(()),
            Ok(Application::Unrecorded) => true,
            // The escrow was only busy, so its events are kept without opening a discrepancy.
            Err(_) => false,
        };

        for event in &events {
            let discrepancy = Discrepancy::unrecorded(event);
            self.store
                .discrepancies
                .keep_event(&discrepancy, is_unrecorded, event, step_deadline())
                .await?;

            if let Some(report) = misfits.get(&event.on_chain_id)
                && is_funding(event)
            {
                let discrepancies = &self.store.discrepancies;
                discrepancies
                    .keep_refused(event, report, step_deadline())
                    .await?;
            }
        }

        if is_unrecorded && !events.iter().any(is_funding) {
            self.met_unknown_number.notify_one();
        }
        Ok(())
    }

    /// Applies the events of one escrow on chain, if it is among those that are `recorded`.
    pub async fn apply_if_recorded(
        &self,
        events: &[ChainEvent],
        recorded: &[Escrow],
    ) -> Result<Application, WorkError> {
        let Some(first) = events.first() else {
            return Ok(Application::Unrecorded);
        };

        let mut escrows: Vec<Escrow> = recorded
            .iter()
            .filter(|escrow| escrow.on_chain_id == Some(first.on_chain_id))
            .cloned()
            .collect();
        if escrows.is_empty()
            && let Some(linked) = self.link_by_hash(events, recorded).await?
        {
            escrows.push(linked);
        }

        for event in events {
            match escrows.as_slice() {
                [] => return Ok(Application::Unrecorded),
                [escrow] => self.apply_one(event, escrow).await?,
                [one, other, ..] => {
                    let detail = format!(
                        "Escrows {} and {} both have this number on chain, so neither was changed",
                        one.id, other.id
                    );
                    self.raise_contradiction(event, one, detail).await?;
                }
            }
        }
        Ok(Application::Handled)
    }

    /// Gives its number to the escrow that lists one of these transactions and has no number,
    /// unless several do.
    async fn link_by_hash(
        &self,
        events: &[ChainEvent],
        recorded: &[Escrow],
    ) -> Result<Option<Escrow>, WorkError> {
        for event in events {
            for hash in event.hashes() {
                if let Some(escrow) = self.only_escrow_listing(event, hash, recorded).await? {
                    return self.link(event, escrow).await;
                }
            }
        }
        Ok(None)
    }

    /// The one escrow without a number that lists this hash and fits the event.
    async fn only_escrow_listing<'a>(
        &self,
        event: &ChainEvent,
        hash: &TxHash,
        recorded: &'a [Escrow],
    ) -> Result<Option<&'a Escrow>, WorkError> {
        let mut candidates: Vec<&Escrow> = recorded
            .iter()
            .filter(|escrow| escrow.on_chain_id.is_none() && lists_hash(escrow, event, hash))
            .collect();
        if candidates.is_empty() {
            return Ok(None);
        }

        // Read the whole transaction, since it may have served other escrows too.
        let siblings = match with_backoff(|deadline| self.chain.events_of(hash, deadline)).await {
            Ok(events) => events,
            // The node has forgotten it by now, so go by this event and its terms alone.
            Err(ChainError::NotFound) => {
                candidates.retain(|escrow| event.check_terms(escrow).is_ok());
                vec![event.clone()]
            }
            Err(error) => return Err(error.into()),
        };

        candidates.retain(|escrow| {
            let number = if is_funding(event) {
                on_chain_id_from_funding(escrow, &event.contract_id, &siblings)
            } else {
                on_chain_id_from_settlement(escrow, &event.contract_id, &siblings)
            };
            number == Some(event.on_chain_id)
        });

        match candidates[..] {
            [escrow] => Ok(Some(escrow)),
            _ => Ok(None),
        }
    }

    /// Gives the escrow the event's number, and returns it as it is afterwards.
    async fn link(&self, event: &ChainEvent, escrow: &Escrow) -> Result<Option<Escrow>, WorkError> {
        let link = Operation::Custom(Arc::new(Link {
            contract_id: event.contract_id.clone(),
            on_chain_id: event.on_chain_id,
        }));
        self.submit(event, escrow, link, None).await?;

        // Read it again, because the link may have been refused.
        let current = self
            .store
            .escrows
            .readable(escrow.id, step_deadline())
            .await?;
        Ok(current.filter(|escrow| event.is_about(escrow)))
    }

    async fn apply_one(&self, event: &ChainEvent, escrow: &Escrow) -> Result<(), WorkError> {
        match (&event.effect, event.check_terms(escrow)) {
            (Effect::Settled(Err(why)), _) => {
                let detail = format!("The contract settled the escrow, but {why}");
                self.raise_unexplained_transfer(event, escrow, detail).await
            }
            (Effect::Unknown(why), _) => {
                let detail = format!("The contract changed the escrow, and {why}");
                self.raise_contradiction(event, escrow, detail).await
            }
            (_, Err(mismatch)) => {
                let detail = mismatch.to_string();
                self.raise_contradiction(event, escrow, detail).await
            }
            (Effect::Funded(_) | Effect::HeldBack, Ok(_)) => Ok(()),
            (Effect::Disputed, Ok(_)) => {
                let dispute = Operation::Custom(Arc::new(Dispute));
                self.submit(event, escrow, dispute, None).await
            }
            (Effect::Settled(Ok(payout)), Ok(_)) => {
                let settlement = Operation::recording(payout);
                let proof = Evidence::proved_by(event);
                self.submit(event, escrow, settlement, Some(proof)).await
            }
        }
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
    ) -> Result<(), WorkError> {
        let command = self.command(event, escrow, operation, evidence);
        let action = command.action();
        let began = Instant::now();
        let span = info_span!("chain event", action = action.name());

        let deadline = Instant::now() + COMMAND_TIMEOUT;
        let attempt = Box::pin(self.escrow_service.attempt(command, deadline))
            .instrument(span.clone())
            .await;

        // Most events were reported by a caller first, and are not logged or audited again.
        if matches!(&attempt.result, Ok(applied) if applied.is_replay) {
            return Ok(());
        }

        match span.in_scope(|| self.escrow_service.report(action, began, attempt)) {
            Ok(_) => Ok(()),
            Err(refusal @ (Error::Refused(_) | Error::Rejected(_))) => {
                let detail = describe_refusal(event, action, &refusal);
                self.raise_contradiction(event, escrow, detail).await
            }
            Err(error) => Err(WorkError::gave_up(error.cause())),
        }
    }

    pub async fn raise(&self, discrepancy: Discrepancy) -> Result<(), WorkError> {
        let discrepancies = &self.store.discrepancies;
        discrepancies.raise(discrepancy, step_deadline()).await?;
        Ok(())
    }

    /// Keeps the event with the discrepancy, to be applied once the record is corrected.
    async fn raise_contradiction(
        &self,
        event: &ChainEvent,
        escrow: &Escrow,
        detail: String,
    ) -> Result<(), WorkError> {
        let kind = DiscrepancyKind::ContradictsRecord;
        let discrepancy = Discrepancy::of(kind, event, Some(escrow.id), detail);

        self.store
            .discrepancies
            .raise_condition(&discrepancy, Some(event), step_deadline())
            .await?;
        Ok(())
    }

    /// The event is not kept, since it has no payout that could be applied.
    async fn raise_unexplained_transfer(
        &self,
        event: &ChainEvent,
        escrow: &Escrow,
        detail: String,
    ) -> Result<(), WorkError> {
        let kind = DiscrepancyKind::UnexplainedTransfer;
        let discrepancy = Discrepancy::of(kind, event, Some(escrow.id), detail);

        self.store
            .discrepancies
            .raise_condition(&discrepancy, None, step_deadline())
            .await?;
        Ok(())
    }
}

fn is_funding(event: &ChainEvent) -> bool {
    matches!(event.effect, Effect::Funded(_))
}

/// Whether the escrow lists the hash as the kind of transaction that the event is.
fn lists_hash(escrow: &Escrow, event: &ChainEvent, hash: &TxHash) -> bool {
    if is_funding(event) {
        let funding = escrow.funding_hash();
        funding.is_some_and(|funding| funding.key() == hash.key())
    } else {
        escrow.is_settled_by(hash)
    }
}

fn describe_refusal(event: &ChainEvent, action: Action, refusal: &Error) -> String {
    let shares = match &event.effect {
        Effect::Settled(Ok(payout)) => format!(", paying {}", payout.shares),
        _ => String::new(),
    };

    format!(
        "The contract {} the escrow{shares}, and the record was not changed: {refusal}",
        action.past_tense()
    )
}
