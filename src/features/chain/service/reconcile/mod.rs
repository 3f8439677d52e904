//! Compares the books with the contracts' storage at every interval, whoever changed either.
//!
//! A round takes every unsettled escrow, those changed since the last round, those that differed before,
//! and the next stretch of all the others.

mod comparison;
mod solvency;
mod unsettled;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use self::solvency::{CLOCK_MARGIN, MAX_CHANGED_PAGES};
pub use self::{comparison::Comparison, unsettled::PAGE_SIZE};
use super::prover::Prover;
use crate::{
    domain::{
        ChainEvent, Discrepancy, DiscrepancyKind, Escrow, EscrowRef, Id, ListCursor, State,
        Timestamp,
    },
    features::chain::{
        stellar::Chain,
        store::{ChainStore, LastRound, StoredDiscrepancy},
    },
    runtime::{Round, RoundError, Worker},
    service::{Leased, Services, step_deadline},
};

/// Each round takes the pass over all escrows this many pages further.
const PAGES_PER_ROUND: usize = 20;
const MAX_STANDING: u16 = 20_000;
/// The worker wakes this often, to show that it lives.
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// Rounds are far apart, so the lease need not be renewed often.
const LEASE_LENGTH: Duration = Duration::from_secs(10);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(120);

struct Reconciler {
    store: ChainStore,
    chain: Arc<Chain>,
    interval: Duration,
    /// Until then, a round that failed is not made again.
    retry_at: Instant,
}

pub fn start(core: &Services, prover: &Prover) {
    let Prover { chain, store, .. } = prover;
    if chain.config.reconcile_interval.is_zero() {
        return;
    }

    let reconciler = Reconciler {
        store: store.clone(),
        chain: Arc::new(chain.for_background()),
        interval: chain.config.reconcile_interval,
        retry_at: Instant::now(),
    };
    core.workers.spawn(
        "reconciler",
        Leased::new(core.store.clone(), "reconciler", reconciler).lasting(LEASE_LENGTH),
    );
}

impl Worker for Reconciler {
    async fn round(&mut self) -> Round {
        let began_at = Timestamp::now();
        let after = match self.store.reconciliations.last(step_deadline()).await? {
            Some(last) if last.began_at.elapsed() < self.interval => {
                return Ok(self
                    .interval
                    .saturating_sub(last.began_at.elapsed())
                    .min(MAX_PAUSE));
            }
            Some(_) if Instant::now() < self.retry_at => return Err("its last round failed".into()),
            Some(last) => self.reconcile(last).await.inspect_err(|_| {
                self.retry_at = Instant::now() + self.interval.min(PAUSE_AFTER_FAILURE)
            })?,
            // The follower has its history to read first.
            None => None,
        };
        self.store
            .reconciliations
            .finish(LastRound { began_at, after }, step_deadline())
            .await?;
        Ok(Duration::ZERO)
    }
}

impl Reconciler {
    /// Returns where the pass over all escrows goes on.
    async fn reconcile(&self, last: LastRound) -> Result<Option<Id>, RoundError> {
        let store = &self.store;
        let discrepancies = &store.discrepancies;
        let mut comparison = Comparison::new(store, &self.chain).in_background();
        let standing = discrepancies
            .standing(MAX_STANDING, step_deadline())
            .await?;
        let mut known = HashMap::new();
        let differed: Vec<Id> = standing
            .iter()
            .filter_map(|it| it.subject.escrow_id)
            .collect();
        for ids in differed.chunks(PAGE_SIZE.into()) {
            let escrows = store
                .escrows
                .all_readable(ids.to_vec(), step_deadline())
                .await?;
            comparison.add(&escrows).await?;
            known.extend(escrows.into_iter().map(|it| (it.id, it)));
        }
        comparison.add_unsettled().await?;
        self.add_settled(
            &mut comparison,
            Some(last.began_at.minus(CLOCK_MARGIN)),
            None,
            MAX_CHANGED_PAGES,
        )
        .await?;
        let after = self
            .add_settled(&mut comparison, None, last.after, PAGES_PER_ROUND)
            .await?;
        comparison.add_unclaimed().await?;
        let is_short = standing
            .iter()
            .any(|it| it.subject.is(DiscrepancyKind::ContractShortfall));
        let findings = comparison.findings(is_short).await?;

        for old in &standing {
            let escrow = old.subject.escrow_id.and_then(|id| known.get(&id));
            if self
                .has_cleared(old, escrow, &comparison, &findings)
                .await?
            {
                discrepancies
                    .clear_condition(&old.subject, step_deadline())
                    .await?;
            }
        }
        // The follower's own report of an escrow says more, so none is added to it. The list is read again,
        // because the follower may have raised more during the round.
        let mut reported = HashSet::new();
        for open in discrepancies
            .standing(MAX_STANDING, step_deadline())
            .await?
        {
            reported.extend(
                open.subject
                    .escrow_id
                    .filter(|_| open.subject.transaction_hash.is_some()),
            );
        }
        for finding in findings
            .iter()
            .filter(|it| it.escrow_id.is_none_or(|id| !reported.contains(&id)))
        {
            if finding.is(DiscrepancyKind::ContractShortfall) {
                discrepancies
                    .raise_shortfall(finding, step_deadline())
                    .await?;
            } else {
                discrepancies
                    .raise_condition(finding, None, step_deadline())
                    .await?;
            }
        }
        Ok(after)
    }

    async fn add_settled(
        &self,
        comparison: &mut Comparison<'_>,
        changed_since: Option<Timestamp>,
        after: Option<Id>,
        pages: usize,
    ) -> Result<Option<Id>, RoundError> {
        let mut cursor = after.map(|id| ListCursor { time: None, id });
        for _ in 0..pages {
            let mut page = self
                .store
                .chain_escrows
                .scan(changed_since, cursor, PAGE_SIZE, step_deadline())
                .await?;
            page.escrows
                .retain(|it| !it.state.is_held() && it.state != State::Pending);
            comparison.add(&page.escrows).await?;
            cursor = page.next;
            if cursor.is_none() {
                break;
            }
        }
        Ok(cursor.map(|it| it.id))
    }

    async fn has_cleared(
        &self,
        old: &StoredDiscrepancy,
        escrow: Option<&Escrow>,
        comparison: &Comparison<'_>,
        findings: &[Discrepancy],
    ) -> Result<bool, RoundError> {
        let subject = &old.subject;
        if subject.transaction_hash.is_none() {
            let is_same = |it: &Discrepancy| {
                // A shortfall stays the same one while its figures change.
                (it.asset.is_some() || it.detail == subject.detail)
                    && (&it.kind, &it.contract_id, &it.asset)
                        == (&subject.kind, &subject.contract_id, &subject.asset)
            };
            let was_compared = if let Some(id) = subject.escrow_id {
                // One that is gone has a finding of its own.
                escrow.is_some()
                    || self
                        .store
                        .escrows
                        .find(EscrowRef::Id(id), step_deadline())
                        .await?
                        .is_empty()
            } else {
                !comparison.may_still_lack(subject)
            };
            return Ok(was_compared && !findings.iter().any(is_same));
        }
        // The follower raised it, perhaps for something that storage does not show.
        let Some(escrow) =
            escrow.filter(|it| comparison.is_listed(it) && !comparison.suspects(it.id))
        else {
            return Ok(false);
        };
        let fits = |event: &ChainEvent| {
            event.check_terms(escrow).is_ok() && event.payout().is_none_or(|it| it.is_like(escrow))
        };
        let Some((contract, number)) = escrow.contract_id.clone().zip(escrow.on_chain_id) else {
            return Ok(false);
        };
        let sharing = self
            .store
            .chain_escrows
            .find_on_chain(contract, vec![number], step_deadline())
            .await?;
        let is_explained =
            !subject.is(DiscrepancyKind::UnexplainedTransfer) || escrow.settlement.is_some();
        Ok(is_explained && sharing.len() == 1 && old.waiting_events().0.iter().all(fits))
    }
}
