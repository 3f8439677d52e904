//! From chain events to commands. What cannot be applied goes into the inbox, and becomes a discrepancy if a person must see it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::{sync::Notify, time::Instant};
use tracing::{Instrument, debug, info_span};

use super::fundings::{Unfunded, UnfundedByNumber};
use crate::{
    domain::{
        Action, ChainEvent, Command, Decision, Discrepancy, DiscrepancyKind, Effect, Escrow,
        Evidence, Facts, Operation, Refusal, Stamp, TxHash, decide,
    },
    features::chain::{
        rules::{AddShares, Dispute, Link},
        service::{
            error::WorkError,
            matching::{Reach, Search, recorded},
        },
        stellar::{Chain, ChainError, Outage, background_deadline},
        store::{ChainStore, Obstacle},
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

/// What the books have for a batch of one contract's events, once its fundings have been tried.
pub struct Matches {
    recorded: Vec<Escrow>,
    unfunded: UnfundedByNumber,
}

/// What became of some events.
#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    /// The books show them, or a person has been told that they cannot.
    Done,
    Blocked(Obstacle),
}

impl Applier {
    /// What a transaction did to this contract's escrows.
    pub async fn read(&self, contract: &str, hash: &TxHash) -> Result<Vec<ChainEvent>, ChainError> {
        let mut events = self
            .chain
            .events_of_listed(hash, background_deadline())
            .await?;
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

        let hash = TxHash::key_of(&listed_hash);
        let detail = format!(
            "A transaction could not be read, because {why}. It is asked for again for a week"
        );
        let unreadable = unreadable_transaction(contract, &hash, detail);
        self.store
            .discrepancies
            .raise_condition(&unreadable, step_deadline())
            .await?;
        self.store
            .inbox
            .keep_transaction(contract, &hash, step_deadline())
            .await?;
        Ok(Vec::new())
    }

    /// Applies each escrow's events in order, and many escrows at once.
    pub async fn apply(&self, contract: &str, events: Vec<ChainEvent>) -> Result<(), WorkError> {
        let matches = self.find_matches(contract, &events).await?;

        let mut by_number: BTreeMap<u64, Vec<ChainEvent>> = BTreeMap::new();
        for event in events {
            by_number.entry(event.on_chain_id).or_default().push(event);
        }

        stream::iter(by_number.into_values())
            .map(|events| self.apply_or_keep(events, &matches))
            .buffer_unordered(CONCURRENT_ESCROWS)
            .try_collect()
            .await
    }

    pub async fn find_matches(
        &self,
        contract: &str,
        events: &[ChainEvent],
    ) -> Result<Matches, WorkError> {
        let unfunded = self.fund_pending(contract, events).await?;
        let recorded = recorded(&self.store, &self.chain, contract, events).await?;
        Ok(Matches { recorded, unfunded })
    }

    async fn apply_or_keep(
        &self,
        events: Vec<ChainEvent>,
        matches: &Matches,
    ) -> Result<(), WorkError> {
        let Outcome::Blocked(obstacle) = self.try_to_apply(&events, matches).await else {
            return Ok(());
        };

        let kept = self
            .store
            .inbox
            .keep(&events, obstacle, step_deadline())
            .await?;
        if obstacle == Obstacle::Unrecorded {
            self.raise_unrecorded(&kept, matches).await?;
            // An attempt may have applied the entry meanwhile. Another then resolves the discrepancy.
            self.store
                .inbox
                .keep(&events, obstacle, step_deadline())
                .await?;
        }
        Ok(())
    }

    /// `events` are all that is known of one escrow on chain.
    pub async fn raise_unrecorded(
        &self,
        events: &[ChainEvent],
        matches: &Matches,
    ) -> Result<(), WorkError> {
        let report = match events
            .first()
            .and_then(|event| matches.unfunded.get(&event.on_chain_id))
        {
            Some(Unfunded::Refused(report)) => Some(report),
            _ => None,
        };
        self.store
            .discrepancies
            .raise_unrecorded(events, report, step_deadline())
            .await?;

        // The backend may have funded it before the node's history begins.
        if !events.iter().any(ChainEvent::is_funding) {
            self.met_unknown_number.notify_one();
        }
        Ok(())
    }

    /// Applies the events of one escrow on chain.
    pub async fn try_to_apply(&self, events: &[ChainEvent], matches: &Matches) -> Outcome {
        match self.apply_in_order(events, matches).await {
            Ok(outcome) => outcome,
            Err(error) => {
                debug!(
                    cause = error.to_string(),
                    "A chain event could not be applied yet"
                );
                Outcome::Blocked(Obstacle::Busy)
            }
        }
    }

    async fn apply_in_order(
        &self,
        events: &[ChainEvent],
        matches: &Matches,
    ) -> Result<Outcome, WorkError> {
        let Some(first) = events.first() else {
            return Ok(Outcome::Done);
        };

        let mut escrows: Vec<Escrow> = matches
            .recorded
            .iter()
            .filter(|escrow| first.is_about(escrow))
            .cloned()
            .collect();
        if escrows.is_empty() {
            escrows.extend(self.link_by_hash(events, &matches.recorded).await?);
        }

        let mut outcome = Outcome::Done;
        for event in events {
            let its_outcome = match escrows.as_slice() {
                [escrow] => self.apply_one(event, escrow).await?,
                [one, other, ..] => {
                    let detail = format!(
                        "Escrows {} and {} both have this number on chain, so neither was changed",
                        one.id, other.id
                    );
                    self.raise_contradiction(event, one, detail).await?
                }
                [] => match matches.unfunded.get(&event.on_chain_id) {
                    Some(Unfunded::Busy) => Outcome::Blocked(Obstacle::Busy),
                    _ => Outcome::Blocked(Obstacle::Unrecorded),
                },
            };
            if its_outcome != Outcome::Done {
                outcome = its_outcome;
            }
        }
        Ok(outcome)
    }

    /// Gives the events' number to the escrow that has none and lists one of their transactions.
    async fn link_by_hash(
        &self,
        events: &[ChainEvent],
        recorded: &[Escrow],
    ) -> Result<Option<Escrow>, WorkError> {
        let lists_one = |escrow: &&Escrow| {
            let mut hashes = events.iter().flat_map(ChainEvent::hashes);
            escrow.on_chain_id.is_none()
                && hashes.any(|hash| {
                    escrow
                        .transactions
                        .iter()
                        .any(|entry| hash.same_as(&entry.hash))
                })
        };
        let candidates: Vec<Escrow> = recorded.iter().filter(lists_one).cloned().collect();
        let Some(event) = events.first().filter(|_| !candidates.is_empty()) else {
            return Ok(None);
        };

        let search = Search::new(&self.store, &self.chain, &event.contract_id);
        let ties = search.run(candidates, Reach::Listed(events)).await?.ties;
        let has_number = |(_, link): &(Escrow, Link)| link.on_chain_id == event.on_chain_id;
        let Some((escrow, link)) = ties.into_iter().find(has_number) else {
            return Ok(None);
        };

        self.submit(event, &escrow, Operation::Custom(Arc::new(link)), None)
            .await?;

        // Read it again, because the link may have been refused.
        let current = self
            .store
            .escrows
            .readable(escrow.id, step_deadline())
            .await?;
        Ok(current.filter(|escrow| event.is_about(escrow)))
    }

    async fn apply_one(&self, event: &ChainEvent, escrow: &Escrow) -> Result<Outcome, WorkError> {
        match (&event.effect, event.check_terms(escrow)) {
            // An admin has said who got what. The event comes back if it was kept beside another.
            (Effect::Settled(Err(_)), _) if was_corrected_to_settled(escrow, event) => {
                Ok(Outcome::Done)
            }
            (Effect::Settled(Err(why)), _) => {
                // The event has no payout that could be applied later, so it blocks nothing.
                let detail = format!("The contract settled the escrow, but {why}");
                let unexplained = Discrepancy::of(
                    DiscrepancyKind::UnexplainedTransfer,
                    event,
                    Some(escrow.id),
                    detail,
                );
                self.store
                    .discrepancies
                    .raise_condition(&unexplained, step_deadline())
                    .await?;
                Ok(Outcome::Done)
            }
            (Effect::Unknown(why), _) => {
                let detail = format!("The contract changed the escrow, and {why}");
                self.raise_contradiction(event, escrow, detail).await
            }
            (_, Err(mismatch)) => {
                self.raise_contradiction(event, escrow, mismatch.to_string())
                    .await
            }
            (Effect::Funded(_) | Effect::HeldBack, Ok(())) => Ok(Outcome::Done),
            (Effect::Disputed, Ok(())) => {
                self.submit(event, escrow, Operation::Custom(Arc::new(Dispute)), None)
                    .await
            }
            (Effect::Settled(Ok(payout)), Ok(())) => {
                let operation = if AddShares::is_needed(escrow, event) {
                    Operation::Custom(Arc::new(AddShares))
                } else {
                    Operation::recording(payout)
                };
                self.submit(event, escrow, operation, Some(Evidence::proved_by(event)))
                    .await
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

    /// A refusal becomes a discrepancy.
    async fn submit(
        &self,
        event: &ChainEvent,
        escrow: &Escrow,
        operation: Operation,
        evidence: Option<Evidence>,
    ) -> Result<Outcome, WorkError> {
        let command = self.command(event, escrow, operation, evidence);
        let action = command.action();

        // Most events were reported by a caller first, and a refused one comes back again and again.
        // The escrow alone shows both, so neither costs a lock or an audit entry.
        let result = match decide(&command, &Facts::of(escrow.clone()), Stamp::now()) {
            Ok(Decision::Replay(_)) => Ok(()),
            Ok(Decision::Apply(_)) => self.run(command).await,
            Err(refusal) => Err(refusal.into()),
        };

        match result {
            Ok(()) => Ok(Outcome::Done),
            // It has just been deleted. The next attempt finds that no escrow has the number.
            Err(Error::Refused(Refusal::EscrowNotFound)) => Ok(Outcome::Blocked(Obstacle::Busy)),
            Err(refusal @ (Error::Refused(_) | Error::Rejected(_))) => {
                self.raise_contradiction(event, escrow, describe_refusal(event, action, &refusal))
                    .await
            }
            Err(error) => Err(WorkError::gave_up(error.cause())),
        }
    }

    async fn run(&self, command: Command) -> Result<(), Error> {
        let action = command.action();
        let began = Instant::now();
        let span = info_span!("chain event", action = action.name());

        let attempt = Box::pin(
            self.escrow_service
                .attempt(command, began + COMMAND_TIMEOUT),
        )
        .instrument(span.clone())
        .await;
        if matches!(&attempt.result, Ok(applied) if applied.is_replay) {
            return Ok(());
        }
        span.in_scope(|| self.escrow_service.report(action, began, attempt))?;
        Ok(())
    }

    async fn raise_contradiction(
        &self,
        event: &ChainEvent,
        escrow: &Escrow,
        detail: String,
    ) -> Result<Outcome, WorkError> {
        let contradiction = Discrepancy::of(
            DiscrepancyKind::ContradictsRecord,
            event,
            Some(escrow.id),
            detail,
        );
        self.store
            .discrepancies
            .raise_condition(&contradiction, step_deadline())
            .await?;
        Ok(Outcome::Blocked(Obstacle::Contradicted))
    }
}

pub fn unreadable_transaction(contract: &str, hash: &str, detail: String) -> Discrepancy {
    Discrepancy {
        transaction_hash: Some(hash.to_owned()),
        ..Discrepancy::in_contract(DiscrepancyKind::UnreadableEvent, contract, detail)
    }
}

/// Whether the escrow is settled, and an admin has corrected it since the event.
fn was_corrected_to_settled(escrow: &Escrow, event: &ChainEvent) -> bool {
    let last_correction = escrow.corrections.last();
    escrow.is_settled() && last_correction.is_some_and(|correction| correction.at > event.closed_at)
}

fn describe_refusal(event: &ChainEvent, action: Action, refusal: &Error) -> String {
    let shares = match event.payout() {
        Some(payout) => format!(", paying {}", payout.shares),
        None => String::new(),
    };
    format!(
        "The contract {} the escrow{shares}, and the record was not changed: {refusal}",
        action.past_tense()
    )
}
