//! Looking a transaction up by its hash, with as few calls to the node as can be.

use std::{sync::Arc, time::Duration};

use moka::sync::Cache;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep, timeout_at},
};

use super::{
    Chain,
    answers::{Answer, Answers, CLAIM_TIME, Entry},
    budget::Turn,
    error::{ChainError, Outage},
    reading,
    rpc::{Lookup, Transaction, UnixTime},
    token::Network,
    xdr,
};
use crate::domain::{ChainEvent, Effect, TxHash};

/// A customer may cause one look-up of an unknown hash in this time.
const MISS_INTERVAL: Duration = Duration::from_secs(2);
const MAX_REMEMBERED_CUSTOMERS: u64 = 10_000;
/// How often to see whether somebody else's look-up has ended.
const CLAIM_POLL: Duration = Duration::from_millis(25);

/// For each customer, when they last made the node look up a hash that it did not know.
#[derive(Clone)]
pub struct Misses(Cache<String, Arc<Mutex<Option<Instant>>>>);

impl Misses {
    pub fn new() -> Self {
        Self(Cache::new(MAX_REMEMBERED_CUSTOMERS))
    }
}

/// Who said that the transaction exists.
#[derive(Clone, Copy, PartialEq)]
enum Witness {
    Caller,
    /// The node itself, by listing its events. An earlier "unknown" then means nothing.
    Node,
}

enum Source {
    Node,
    Redis,
}

impl Chain {
    /// Everything that the transaction did to the listed contracts' escrows.
    pub async fn events_of(
        &self,
        hash: &TxHash,
        deadline: Instant,
    ) -> Result<Vec<ChainEvent>, ChainError> {
        let answer = match &self.customer {
            Some(customer) => self.answer_for_customer(customer, hash, deadline).await?,
            None => self.answer(hash, Witness::Caller, deadline).await?.0,
        };
        events_in(answer, hash)
    }

    /// The same, for a transaction whose events the node has listed.
    pub async fn events_of_listed(
        &self,
        hash: &TxHash,
        deadline: Instant,
    ) -> Result<Vec<ChainEvent>, ChainError> {
        let (answer, _) = self.answer(hash, Witness::Node, deadline).await?;
        events_in(answer, hash)
    }

    /// One look-up at a time, since nobody can tell beforehand whether a hash is made up.
    async fn answer_for_customer(
        &self,
        customer: &str,
        hash: &TxHash,
        deadline: Instant,
    ) -> Result<Answer, ChainError> {
        let last_miss = self.misses.0.get_with_by_ref(customer, Arc::default);
        let Ok(mut last_miss) = timeout_at(deadline, last_miss.lock()).await else {
            return Err(ChainError::TooManyUnknown);
        };

        if last_miss.is_some_and(|at| at.elapsed() < MISS_INTERVAL) {
            if let Some(answers) = &self.answers
                && let Entry::Answered(answer) = answers.get(hash).await
            {
                return Ok(answer);
            }
            return Err(ChainError::TooManyUnknown);
        }

        let began = Instant::now();
        let (answer, source) = self.answer(hash, Witness::Caller, deadline).await?;
        if let (Answer::Unknown(_), Source::Node) = (&answer, source) {
            *last_miss = Some(began);
        }
        Ok(answer)
    }

    async fn answer(
        &self,
        hash: &TxHash,
        witness: Witness,
        deadline: Instant,
    ) -> Result<(Answer, Source), ChainError> {
        let network = self.network(deadline).await?;

        let Some(answers) = &self.answers else {
            let turn = self.rpc.turn(deadline).await?;
            let answer = self.ask_node(turn, hash, &network, deadline).await?;
            return Ok((answer, Source::Node));
        };

        // An answer that is known must not wait for a turn.
        if self.rpc.is_rationed()
            && let Entry::Answered(answer) = answers.get(hash).await
            && self.still_holds(&answer, witness)
        {
            return Ok((answer, Source::Redis));
        }

        // The turn comes before the claim, so that nobody waits for a look-up that is still queued.
        let mut turn = self.rpc.turn(deadline).await?;
        let mut entry = answers.get_or_claim(hash).await;
        if matches!(entry, Entry::Claimed) {
            drop(turn);
            if let Some(answer) = wait_for_answer(answers, hash, deadline).await
                && self.still_holds(&answer, witness)
            {
                return Ok((answer, Source::Redis));
            }

            turn = self.rpc.turn(deadline).await?;
            entry = answers.get_or_claim(hash).await;
        }

        if let Entry::Answered(answer) = entry
            && self.still_holds(&answer, witness)
        {
            return Ok((answer, Source::Redis));
        }

        let answer = self.ask_node(turn, hash, &network, deadline).await;
        answers.finish(hash, answer.as_ref().ok());
        Ok((answer?, Source::Node))
    }

    fn still_holds(&self, answer: &Answer, witness: Witness) -> bool {
        match answer {
            Answer::Unknown(ledger) => {
                witness == Witness::Caller && self.rpc.latest_ledger() <= *ledger
            }
            Answer::Succeeded(_) | Answer::Failed => true,
        }
    }

    async fn ask_node(
        &self,
        turn: Turn<'_>,
        hash: &TxHash,
        network: &Network,
        deadline: Instant,
    ) -> Result<Answer, ChainError> {
        match self.rpc.transaction(turn, hash.key(), deadline).await? {
            Lookup::Success(transaction) => {
                Ok(Answer::Succeeded(self.read(&transaction, hash, network)?))
            }
            Lookup::Failed => Ok(Answer::Failed),
            Lookup::NotFound { latest_ledger } => Ok(Answer::Unknown(
                latest_ledger.unwrap_or(0).max(self.rpc.latest_ledger()),
            )),
        }
    }

    fn read(
        &self,
        transaction: &Transaction,
        hash: &TxHash,
        network: &Network,
    ) -> Result<Vec<ChainEvent>, ChainError> {
        let Some(closed_at) = transaction
            .created_at
            .as_ref()
            .and_then(UnixTime::timestamp)
        else {
            return Err(Outage::Undecodable("the reply has no createdAt".to_owned()).into());
        };
        let meta = xdr::open(transaction)?;

        // A fee bump has two hashes, and the caller may have named either.
        let other_hash = match &meta.inner_hash {
            Some(inner) if inner.key() == hash.key() => xdr::outer_hash(transaction, &network.id)?,
            inner => inner.clone(),
        };

        let mut events = Vec::new();
        for (contract, contract_id) in self.contracts.iter().zip(&self.config.contracts) {
            for (on_chain_id, mut effect) in reading::effects(&meta, contract, network) {
                if let Effect::Settled(Ok(payout)) = &mut effect {
                    payout.is_to_platform = payout.driver == self.config.payout_address;
                }
                events.push(ChainEvent {
                    contract_id: contract_id.clone(),
                    on_chain_id,
                    hash: hash.clone(),
                    other_hash: other_hash.clone(),
                    ledger: transaction.ledger,
                    closed_at,
                    effect,
                });
            }
        }
        Ok(events)
    }
}

/// Waits for somebody else's look-up, and leaves time for one of our own.
async fn wait_for_answer(answers: &Answers, hash: &TxHash, deadline: Instant) -> Option<Answer> {
    let now = Instant::now();
    let until = now + CLAIM_TIME.min(deadline.saturating_duration_since(now) / 2);

    while Instant::now() < until {
        sleep(CLAIM_POLL).await;
        match answers.get(hash).await {
            Entry::Answered(answer) => return Some(answer),
            Entry::Missing => return None,
            Entry::Claimed => {}
        }
    }
    None
}

/// The answer's events, under the hash as this caller spells it.
fn events_in(answer: Answer, hash: &TxHash) -> Result<Vec<ChainEvent>, ChainError> {
    let mut events = match answer {
        Answer::Succeeded(events) => events,
        Answer::Failed => return Err(ChainError::Failed),
        Answer::Unknown(_) => return Err(ChainError::NotFound),
    };

    for event in &mut events {
        let first_asked_as = std::mem::replace(&mut event.hash, hash.clone());
        if first_asked_as.key() != hash.key() {
            event.other_hash = TxHash::parse(first_asked_as.key());
        }
    }
    Ok(events)
}
