//! Compares the books with the contracts' storage at every interval, whoever changed either.
//!
//! A round takes every unsettled escrow, those changed since the last round, those that differed
//! before, and the next stretch of all the others.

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
use super::{error::WorkError, prover::Prover};
use crate::{
    domain::{
        ChainEvent, Discrepancy, DiscrepancyKind, Escrow, EscrowRef, Id, ListCursor, Timestamp,
    },
    features::chain::{
        stellar::Chain,
        store::{ChainStore, LastRound, StoredDiscrepancy},
    },
    runtime::{Round, Worker},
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
                let due_in = self.interval.saturating_sub(last.began_at.elapsed());
                return Ok(due_in.min(MAX_PAUSE));
            }
            Some(last) => self.reconcile_unless_paused(last).await?,
            // The first round only starts the clock, since the follower has its history to read.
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
    /// After a failure, goes on failing for a while without doing the work again.
    async fn reconcile_unless_paused(&mut self, last: LastRound) -> Result<Option<Id>, WorkError> {
        if Instant::now() < self.retry_at {
            return Err(WorkError::gave_up("its last round failed"));
        }

        let result = self.reconcile(last).await;
        if result.is_err() {
            self.retry_at = Instant::now() + self.interval.min(PAUSE_AFTER_FAILURE);
        }
        result
    }

    /// Returns where the pass over all escrows goes on.
    async fn reconcile(&self, last: LastRound) -> Result<Option<Id>, WorkError> {
        let discrepancies = &self.store.discrepancies;
        let standing = discrepancies
            .standing(MAX_STANDING, step_deadline())
            .await?;

        // Compare the escrows that differed before, the unsettled ones, those that have changed,
        // and the next stretch of all the others.
        let mut comparison = Comparison::new(&self.store, &self.chain).in_background();
        let differed = self.add_differed(&mut comparison, &standing).await?;
        comparison.add_unsettled().await?;
        let changed_since = last.began_at.minus(CLOCK_MARGIN);
        self.add_settled(
            &mut comparison,
            Some(changed_since),
            None,
            MAX_CHANGED_PAGES,
        )
        .await?;
        let after = self
            .add_settled(&mut comparison, None, last.after, PAGES_PER_ROUND)
            .await?;
        comparison.add_unclaimed().await?;

        let has_open_shortfall = standing
            .iter()
            .any(|old| old.subject.is(DiscrepancyKind::ContractShortfall));
        let findings = comparison.findings(has_open_shortfall).await?;

        // Close what is no longer so, and raise what is.
        for old in &standing {
            let escrow = old.subject.escrow_id.and_then(|id| differed.get(&id));
            let has_cleared = if is_from_follower(&old.subject) {
                self.has_report_cleared(old, escrow, &comparison).await?
            } else {
                self.has_finding_cleared(&old.subject, escrow, &comparison, &findings)
                    .await?
            };

            if has_cleared {
                discrepancies
                    .clear_condition(&old.subject, step_deadline())
                    .await?;
            }
        }
        self.raise(&findings).await?;

        Ok(after)
    }

    /// Compares the escrows that these discrepancies are about, and returns those that it can read.
    async fn add_differed(
        &self,
        comparison: &mut Comparison<'_>,
        standing: &[StoredDiscrepancy],
    ) -> Result<HashMap<Id, Escrow>, WorkError> {
        let ids: Vec<Id> = standing
            .iter()
            .filter_map(|old| old.subject.escrow_id)
            .collect();

        let mut differed = HashMap::new();
        for chunk in ids.chunks(PAGE_SIZE.into()) {
            let escrows = self
                .store
                .escrows
                .all_readable(chunk.to_vec(), step_deadline())
                .await?;
            comparison.add(&escrows).await?;
            differed.extend(escrows.into_iter().map(|escrow| (escrow.id, escrow)));
        }
        Ok(differed)
    }

    /// Compares the escrows that hold no money in up to `max_pages` pages, and returns where the scan stopped.
    async fn add_settled(
        &self,
        comparison: &mut Comparison<'_>,
        changed_since: Option<Timestamp>,
        after: Option<Id>,
        max_pages: usize,
    ) -> Result<Option<Id>, WorkError> {
        let mut cursor = after.map(|id| ListCursor { time: None, id });

        for _ in 0..max_pages {
            let mut page = self
                .store
                .chain_escrows
                .scan(changed_since, cursor, PAGE_SIZE, step_deadline())
                .await?;
            // Most abandoned orders stay prepared for ever. The follower sees it if one is paid.
            let is_only_prepared = |escrow: &Escrow| escrow.was_prepared() && !escrow.is_funded();
            page.escrows
                .retain(|escrow| !escrow.state.is_held() && !is_only_prepared(escrow));
            comparison.add(&page.escrows).await?;

            cursor = page.next;
            if cursor.is_none() {
                break;
            }
        }

        Ok(cursor.map(|cursor| cursor.id))
    }

    /// Whether this round looked for what an earlier one found, and did not find it again.
    async fn has_finding_cleared(
        &self,
        old: &Discrepancy,
        escrow: Option<&Escrow>,
        comparison: &Comparison<'_>,
        findings: &[Discrepancy],
    ) -> Result<bool, WorkError> {
        let was_compared = match old.escrow_id {
            // An escrow that is gone has a finding of its own.
            Some(id) => escrow.is_some() || self.is_gone(id).await?,
            None => !comparison.may_still_lack(old),
        };

        Ok(was_compared && !findings.iter().any(|new| is_same_finding(new, old)))
    }

    async fn is_gone(&self, id: Id) -> Result<bool, WorkError> {
        let escrows = &self.store.escrows;
        let found = escrows.find(EscrowRef::Id(id), step_deadline()).await?;
        Ok(found.is_empty())
    }

    /// Whether what the follower reported has been put right. Storage may not show it, so the
    /// escrow must also fit the events that were kept with the report.
    async fn has_report_cleared(
        &self,
        old: &StoredDiscrepancy,
        escrow: Option<&Escrow>,
        comparison: &Comparison<'_>,
    ) -> Result<bool, WorkError> {
        let Some(escrow) = escrow else {
            return Ok(false);
        };
        if !comparison.is_listed(escrow) || comparison.suspects(escrow.id) {
            return Ok(false);
        }
        let Some((contract, number)) = escrow.name_on_chain() else {
            return Ok(false);
        };

        let same_number = self
            .store
            .chain_escrows
            .find_on_chain(contract.to_owned(), vec![number], step_deadline())
            .await?;
        let is_unexplained =
            old.subject.is(DiscrepancyKind::UnexplainedTransfer) && escrow.settlement.is_none();
        if is_unexplained || same_number.len() != 1 {
            return Ok(false);
        }

        let (events, _unreadable) = old.waiting_events();
        Ok(events.iter().all(|event| fits(event, escrow)))
    }

    /// Raises the findings, except about escrows that the follower has reported, since its report
    /// says more.
    async fn raise(&self, findings: &[Discrepancy]) -> Result<(), WorkError> {
        let discrepancies = &self.store.discrepancies;

        // Read the list again, because the follower may have raised more during the round.
        let reported: HashSet<Id> = discrepancies
            .standing(MAX_STANDING, step_deadline())
            .await?
            .iter()
            .filter(|open| is_from_follower(&open.subject))
            .filter_map(|open| open.subject.escrow_id)
            .collect();

        for finding in findings {
            if finding.escrow_id.is_some_and(|id| reported.contains(&id)) {
                continue;
            }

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
        Ok(())
    }
}

/// The follower names a transaction. Reconciliation sees only storage, and names none.
fn is_from_follower(discrepancy: &Discrepancy) -> bool {
    discrepancy.transaction_hash.is_some()
}

fn is_same_finding(new: &Discrepancy, old: &Discrepancy) -> bool {
    // A shortfall stays the same one while its figures change.
    let is_shortfall = new.asset.is_some();

    new.kind == old.kind
        && new.contract_id == old.contract_id
        && new.asset == old.asset
        && (is_shortfall || new.detail == old.detail)
}

fn fits(event: &ChainEvent, escrow: &Escrow) -> bool {
    event.check_terms(escrow).is_ok()
        && event
            .payout()
            .is_none_or(|payout| payout.is_recorded_on(escrow))
}
