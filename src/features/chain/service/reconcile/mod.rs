//! Compares the books with the contracts' storage and balances at every interval, whoever changed
//! either.
//!
//! A round takes every escrow that holds money, those changed since the last round, those that
//! differed before, and a fixed share of all the others. Each of its steps waits out a failover.

mod comparison;
mod difference;
mod follower_wait;
mod holdings;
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
        Amount, Discrepancy, DiscrepancyKind, DiscrepancyStatus, Escrow, Id, ListCursor, Timestamp,
    },
    features::chain::{
        rules::RaisedDiscrepancy,
        stellar::Chain,
        store::{ChainStore, LastRound, NumberCursor, Obstacle},
    },
    runtime::{Round, Worker},
    service::{Leased, Services, patient_step, step_deadline},
    store::discrepancy::id_for,
};

/// Each round takes the pass over all escrows, and the pass over each contract's numbers, this many
/// pages further.
const PAGES_PER_ROUND: usize = 5;
pub const MAX_STANDING: u16 = 20_000;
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
    let leased = Leased::new(core.store.clone(), "reconciler", reconciler).lasting(LEASE_LENGTH);
    core.workers.spawn("reconciler", leased);
}

impl Worker for Reconciler {
    async fn round(&mut self) -> Round {
        let round = match self.store.reconciliations.last(step_deadline()).await? {
            Some(last) if last.began_at.elapsed() < self.interval => {
                let due_in = self.interval.saturating_sub(last.began_at.elapsed());
                return Ok(due_in.min(MAX_PAUSE));
            }
            Some(last) => self.reconcile_unless_paused(last).await?,
            // The first round only starts the clock, since the follower has its history to read.
            None => LastRound::starting_now(),
        };

        patient_step(|deadline| self.store.reconciliations.finish(&round, deadline)).await?;
        Ok(Duration::ZERO)
    }
}

impl Reconciler {
    /// After a failure, goes on failing for a while without doing the work again.
    async fn reconcile_unless_paused(&mut self, last: LastRound) -> Result<LastRound, WorkError> {
        if Instant::now() < self.retry_at {
            return Err(WorkError::gave_up("its last round failed"));
        }

        let result = self.reconcile(last).await;
        if result.is_err() {
            self.retry_at = Instant::now() + self.interval.min(PAUSE_AFTER_FAILURE);
        }
        result
    }

    async fn reconcile(&self, last: LastRound) -> Result<LastRound, WorkError> {
        let mut round = LastRound::starting_now();
        let discrepancies = &self.store.discrepancies;
        let standing =
            patient_step(|deadline| discrepancies.standing(MAX_STANDING, deadline)).await?;

        // Compare what differed before, what holds money, and what has changed.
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

        // Compare the next share of the rest.
        round.after = self
            .add_settled(&mut comparison, None, last.after, PAGES_PER_ROUND)
            .await?;
        for contract in &self.chain.config.contracts {
            let reached = last
                .numbers
                .iter()
                .find(|cursor| cursor.contract == *contract);
            let cursor = reached
                .cloned()
                .unwrap_or_else(|| NumberCursor::start(contract));
            round
                .numbers
                .extend(comparison.add_numbers(cursor, PAGES_PER_ROUND).await?);
        }

        for figures in &last.balances {
            comparison
                .holdings
                .add(&figures.contract_id, &figures.asset);
        }
        let findings = comparison.findings(&standing).await?;

        // Resolve what is no longer so, and raise what is.
        for old in &standing {
            let is_resolved = if is_from_follower(&old.subject) {
                let escrow = old.subject.escrow_id.and_then(|id| differed.get(&id));
                self.is_report_resolved(&old.subject, escrow, &comparison)
                    .await?
            } else {
                is_finding_resolved(old, &findings, &comparison)
            };

            if is_resolved {
                patient_step(|deadline| discrepancies.resolve_stored(old.id, deadline)).await?;
            } else if let Some(shrunk) = shrunk_surplus(old, &comparison) {
                patient_step(|deadline| discrepancies.note_less(&shrunk, deadline)).await?;
            }
        }
        self.raise(&findings).await?;

        round.balances = comparison.holdings.figures;
        Ok(round)
    }

    /// Compares what these discrepancies are about, and returns those of their escrows that it can
    /// read.
    async fn add_differed(
        &self,
        comparison: &mut Comparison<'_>,
        standing: &[RaisedDiscrepancy],
    ) -> Result<HashMap<Id, Escrow>, WorkError> {
        let mut ids = Vec::new();
        for old in standing {
            let subject = &old.subject;
            match (subject.escrow_id, subject.name_on_chain()) {
                (Some(id), _) => ids.push(id),
                (None, Some((contract, number))) => comparison.add_unclaimed(contract, number),
                (None, None) => {}
            }
        }

        let mut differed = HashMap::new();
        for chunk in ids.chunks(PAGE_SIZE.into()) {
            let escrows =
                patient_step(|deadline| self.store.escrows.all_readable(chunk.to_vec(), deadline))
                    .await?;
            comparison.add(&escrows).await?;
            differed.extend(escrows.into_iter().map(|escrow| (escrow.id, escrow)));

            let unreadable = chunk
                .iter()
                .filter(|id| !differed.contains_key(id))
                .map(Id::to_string);
            comparison
                .add_unreadable(&Vec::from_iter(unreadable))
                .await?;
        }
        Ok(differed)
    }

    /// Compares the escrows that hold no money in up to `max_pages` pages, and returns where the
    /// scan stopped.
    async fn add_settled(
        &self,
        comparison: &mut Comparison<'_>,
        changed_since: Option<Timestamp>,
        after: Option<Id>,
        max_pages: usize,
    ) -> Result<Option<Id>, WorkError> {
        let mut cursor = after.map(|id| ListCursor { time: None, id });

        for _ in 0..max_pages {
            let mut page = patient_step(|deadline| {
                self.store
                    .chain_escrows
                    .scan(changed_since, cursor, PAGE_SIZE, deadline)
            })
            .await?;
            // Most abandoned orders stay prepared for ever. The follower sees it if one is paid.
            let is_only_prepared = |escrow: &Escrow| escrow.was_prepared() && !escrow.is_funded();
            page.escrows
                .retain(|escrow| !escrow.state.is_held() && !is_only_prepared(escrow));
            comparison.add(&page.escrows).await?;
            comparison.add_unreadable(&page.unreadable).await?;

            cursor = page.next;
            if cursor.is_none() {
                break;
            }
        }
        Ok(cursor.map(|cursor| cursor.id))
    }

    /// Whether what the follower reported has been put right. While it keeps the event, that is for
    /// it to say.
    async fn is_report_resolved(
        &self,
        old: &Discrepancy,
        escrow: Option<&Escrow>,
        comparison: &Comparison<'_>,
    ) -> Result<bool, WorkError> {
        let (Some(escrow), Some((contract, number))) = (escrow, old.name_on_chain()) else {
            return Ok(false);
        };
        let is_unexplained =
            old.is(DiscrepancyKind::UnexplainedTransfer) && escrow.settlement.is_none();
        if is_unexplained || !comparison.has_found_equal(escrow) {
            return Ok(false);
        }

        let kept =
            patient_step(|deadline| self.store.inbox.entry(contract, number, deadline)).await?;
        Ok(kept.is_none_or(|entry| entry.obstacle == Obstacle::Unrecorded))
    }

    /// Raises the findings, except about escrows that the follower has reported, since its report
    /// says more.
    async fn raise(&self, findings: &[Discrepancy]) -> Result<(), WorkError> {
        let discrepancies = &self.store.discrepancies;

        // Read the list again, because the follower may have raised more during the round.
        let standing =
            patient_step(|deadline| discrepancies.standing(MAX_STANDING, deadline)).await?;
        let reported: HashSet<Id> = standing
            .iter()
            .filter(|old| is_from_follower(&old.subject))
            .filter_map(|old| old.subject.escrow_id)
            .collect();

        for finding in findings {
            if finding.escrow_id.is_some_and(|id| reported.contains(&id)) {
                continue;
            }

            match standing.iter().find(|old| is_same_finding(finding, old)) {
                None => {
                    patient_step(|deadline| discrepancies.raise_condition(finding, deadline))
                        .await?
                }
                Some(old) if old.subject.amount == finding.amount => {}
                Some(old) if old.status == DiscrepancyStatus::Open => {
                    patient_step(|deadline| discrepancies.refresh(finding, deadline)).await?
                }
                Some(old) if old.covers(finding) => {}
                Some(_) => {
                    patient_step(|deadline| discrepancies.raise_again(finding, deadline)).await?
                }
            }
        }
        Ok(())
    }
}

/// The follower names a transaction. Reconciliation sees only storage, and names none.
fn is_from_follower(discrepancy: &Discrepancy) -> bool {
    discrepancy.transaction_hash.is_some()
}

fn is_finding_resolved(
    old: &RaisedDiscrepancy,
    findings: &[Discrepancy],
    comparison: &Comparison<'_>,
) -> bool {
    // An acknowledged surplus keeps the amount that it must exceed to return, until it is gone.
    let most_left = comparison.holdings.most_left_of(&old.subject);
    let is_noted_surplus = old.is_acknowledged_surplus() && !most_left.is_some_and(Amount::is_zero);
    let is_in_doubt = old.subject.is(DiscrepancyKind::ContractShortfall)
        && comparison.holdings.may_still_lack(&old.subject);

    !is_noted_surplus && !is_in_doubt && !findings.iter().any(|new| is_same_finding(new, old))
}

/// An acknowledged surplus with what is left of it, if that is less. The part that has gone must not
/// hide the next surplus.
fn shrunk_surplus(old: &RaisedDiscrepancy, comparison: &Comparison<'_>) -> Option<Discrepancy> {
    let most_left = comparison.holdings.most_left_of(&old.subject)?;
    if !old.is_acknowledged_surplus() || old.subject.amount.as_ref() <= Some(most_left) {
        return None;
    }

    Some(Discrepancy {
        amount: Some(most_left.clone()),
        ..old.subject.clone()
    })
}

fn is_same_finding(new: &Discrepancy, old: &RaisedDiscrepancy) -> bool {
    let subject = &old.subject;
    if new.kind != subject.kind || new.on_chain_id != subject.on_chain_id {
        return false;
    }

    // Until format 5 a finding had no `occasion`, and went by its text.
    let has_same_text = subject.occasion.is_none()
        && new.contract_id == subject.contract_id
        && new.detail == subject.detail;
    has_same_text || id_for(new) == old.id.0
}
