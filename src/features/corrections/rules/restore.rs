//! A correction that brings back what an earlier one took away.

use super::{Correct, cannot_undo, snapshot::Snapshot};
use crate::domain::{
    Correction, Escrow, Movement, MovementKind, Refusal, State, Timestamp, TxHash,
};

impl Correct {
    /// The escrow to which the request's fields apply.
    ///
    /// For an undo, that is the escrow without its last correction. If the request funds the escrow
    /// again and names no other funding, it is the escrow with its undone funding back.
    pub fn starting_point(&self, escrow: &Escrow, now: Timestamp) -> Result<Escrow, Refusal> {
        if self.is_undo {
            return undo_last_correction(escrow, now);
        }

        match self.correction_that_unfunded(escrow) {
            Some(correction) => Ok(restore_funding(escrow, correction, now)),
            None => Ok(escrow.clone()),
        }
    }

    /// The correction that took away the funding which this request brings back, if it does.
    fn correction_that_unfunded<'a>(&self, escrow: &'a Escrow) -> Option<&'a Correction> {
        let funds_again = !escrow.is_funded() && self.state.as_ref().is_some_and(State::is_held);
        if !funds_again {
            return None;
        }

        let correction = escrow
            .corrections
            .iter()
            .rfind(|correction| !correction.stood.is_empty() && correction.left.is_empty())?;

        let old = Snapshot::from_values(&correction.before);
        let names_another_funding = contradicts(&self.contract_id, &old.contract_id)
            || contradicts(&self.on_chain_id, &old.on_chain_id);
        if names_another_funding {
            return None;
        }
        Some(correction)
    }

    /// For an undo, the delivery's status before the last correction, unless it has changed since.
    pub(super) fn restored_delivery_status(
        &self,
        escrow: &Escrow,
        status: Option<&str>,
    ) -> Option<String> {
        if !self.is_undo {
            return None;
        }

        let last = escrow.corrections.last()?;
        let status_left = Snapshot::from_values(&last.after).delivery_status;
        if status_left.as_deref() != status {
            return None;
        }
        Snapshot::from_values(&last.before).delivery_status
    }

    /// The hashes that would come back, the funding's first.
    pub fn hashes_to_restore(&self, escrow: &Escrow) -> Vec<TxHash> {
        let Ok(restored) = self.starting_point(escrow, Timestamp::MIN) else {
            return Vec::new();
        };

        restored
            .transactions
            .iter()
            .filter_map(|entry| TxHash::parse(&entry.hash))
            .filter(|hash| escrow.has_undone(hash))
            .collect()
    }
}

fn contradicts<T: PartialEq>(asked: &Option<T>, old: &Option<T>) -> bool {
    asked.is_some() && old.is_some() && asked != old
}

fn undo_last_correction(escrow: &Escrow, now: Timestamp) -> Result<Escrow, Refusal> {
    let Some(last) = escrow.corrections.last() else {
        return Err(cannot_undo("the escrow has had none"));
    };

    let current = Snapshot::of(escrow, None);
    if !current.is_as_left_by(last) || escrow.standing().movements.len() != last.left.len() {
        return Err(cannot_undo(
            "the escrow has changed since; set its fields instead",
        ));
    }

    Ok(restore(escrow, current.without(last), last, now))
}

fn restore_funding(escrow: &Escrow, correction: &Correction, now: Timestamp) -> Escrow {
    let old = Snapshot::from_values(&correction.before);
    let current = Snapshot::of(escrow, None);

    let funded = Snapshot {
        state: Some(State::Locked),
        funding_hash: old.funding_hash.or(current.funding_hash),
        funding_ledger: old.funding_ledger.or(current.funding_ledger),
        amount: old.amount.or(current.amount),
        asset: old.asset.or(current.asset),
        asset_issuer: old.asset_issuer.or(current.asset_issuer),
        contract_id: old.contract_id.or(current.contract_id),
        on_chain_id: old.on_chain_id.or(current.on_chain_id),
        funded_by: old.funded_by.or(current.funded_by),
        locked_at: old.locked_at.or(current.locked_at),
        ..current
    };
    restore(escrow, funded, correction, now)
}

/// Applies the snapshot, with the people from before the correction.
fn restore(escrow: &Escrow, snapshot: Snapshot, correction: &Correction, now: Timestamp) -> Escrow {
    let is_funding = |movement: &&Movement| movement.kind == MovementKind::Funded;
    let funding = correction.stood.iter().find(is_funding);
    let settlement = correction
        .stood
        .iter()
        .find(|movement| !is_funding(movement));
    let people = |movement: &Movement| movement.people.clone();

    Escrow {
        funded_for: funding.map(people).unwrap_or_default(),
        settled_for: settlement.map(people).unwrap_or_default(),
        ..snapshot.apply_to(escrow, now)
    }
}
