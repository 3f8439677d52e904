//! When an escrow's money moved, and how much. Totals, statements and their file all add up these lists.

use std::collections::BTreeMap;

use crate::domain::{
    Amount, Asset, Escrow, Movement, MovementKind, Settlement, State, Timestamp, Transaction, TransactionKind,
};

impl Escrow {
    /// The asset under which it is added up, also if it names none.
    pub fn booked_asset(&self) -> Asset {
        self.named_asset().unwrap_or_else(|| Asset::canonical("", None))
    }

    /// The backend resets `lockedAt` when it locks an escrow again, and a proved funding is recorded
    /// after its ledger closed. So the earlier of the two is right.
    pub fn funded_at(&self) -> Option<Timestamp> {
        let recorded_at = self.latest(TransactionKind::Fund).and_then(|entry| entry.recorded_at);
        recorded_at.into_iter().chain(self.locked_at).min().or(self.created_at)
    }

    pub fn settled_at(&self) -> Option<Timestamp> {
        let named = match self.state {
            State::Released => self.released_at,
            State::Refunded => self.refunded_at,
            State::Resolved => None,
            _ => return None,
        };
        named.or(self.resolved_at).or_else(|| self.settling_transaction()?.recorded_at).or(self.updated_at)
    }

    /// As the record stands now, with every mistake taken out. None if it does not say who got what.
    pub fn standing_movements(&self) -> Option<Vec<Movement>> {
        let asset = self.booked_asset();
        let movement = |kind, at, amount, entry: Option<&Transaction>| Movement {
            kind,
            at,
            amount,
            asset: asset.clone(),
            hash: entry.map(|it| it.hash.clone()),
        };
        let mut movements = Vec::new();
        if self.is_funded() {
            movements.push(movement(
                MovementKind::Funded,
                self.funded_at(),
                self.amount.clone(),
                self.latest(TransactionKind::Fund),
            ));
        }
        if self.is_funded() && !self.is_held() {
            let payer_amount = self.payer_share()?;
            let shares =
                self.settlement.clone().unwrap_or_else(|| Settlement::split(&self.amount, payer_amount));
            let paid = [
                (MovementKind::Released, shares.payee_amount),
                (MovementKind::Refunded, shares.payer_amount),
                (MovementKind::Fee, shares.fee_amount.unwrap_or_default()),
            ];
            let paid = paid.into_iter().filter(|(_, amount)| !amount.is_zero());
            movements.extend(paid.map(|(kind, amount)| {
                movement(kind, self.settled_at(), amount, self.settling_transaction())
            }));
        }
        Some(movements)
    }

    /// As they were booked, with each mistake and the adjustment that answered it. A correction therefore
    /// changes no earlier period. None if the record does not say who got what, or when.
    pub fn movements(&self) -> Option<Vec<Movement>> {
        let mut movements = self.booked_before();
        movements.extend(self.unbooked_movements()?);
        movements.extend(
            self.adjustments(&movements, self.settled_at().or(self.updated_at).max(self.corrected_at())),
        );
        movements.iter().all(|it| it.at.is_some()).then_some(movements)
    }

    /// What a correction must keep: whatever has moved since the last one, and its own adjustment.
    pub(in crate::domain) fn booked_by_correction(&self, corrected: &Self, now: Timestamp) -> Vec<Movement> {
        // What could not be placed before is booked today, as corrected.
        let placed_today =
            corrected.unbooked_movements().into_iter().flatten().map(|it| Movement { at: Some(now), ..it });
        let mut all = self
            .movements()
            .unwrap_or_else(|| self.booked_before().into_iter().chain(placed_today).collect());
        all.extend(corrected.adjustments(&all, Some(now)));
        all.split_off(self.booked_before().len())
    }

    fn booked_before(&self) -> Vec<Movement> {
        self.corrections.iter().flat_map(|it| it.booked.clone()).collect()
    }

    fn corrected_at(&self) -> Option<Timestamp> {
        Some(self.corrections.last()?.at)
    }

    /// Those since the last correction. None is dated before it.
    fn unbooked_movements(&self) -> Option<Vec<Movement>> {
        let mut movements = self.standing_movements()?;
        if let Some(last) = self.corrections.last() {
            movements.retain(|it| {
                last.left_as == State::Pending || (last.left_as.is_held() && it.kind != MovementKind::Funded)
            });
            movements.iter_mut().for_each(|it| it.at = it.at.max(Some(last.at)));
        }
        Some(movements)
    }

    /// What makes `movements` add up to the money that this escrow holds.
    fn adjustments(&self, movements: &[Movement], at: Option<Timestamp>) -> Vec<Movement> {
        let held = self.is_held().then(|| (self.booked_asset(), self.amount.clone()));
        let mut missing: BTreeMap<Asset, Amount> = held.into_iter().collect();
        for movement in movements {
            let sum = missing.entry(movement.asset.clone()).or_default();
            *sum = &*sum - &movement.effect();
        }
        let missing = missing.into_iter().filter(|(_, amount)| !amount.is_zero());
        missing
            .map(|(asset, amount)| Movement { kind: MovementKind::Adjustment, at, amount, asset, hash: None })
            .collect()
    }
}
