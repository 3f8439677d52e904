//! How much is held and was paid out, in each asset.

use std::collections::BTreeMap;

use crate::domain::{Amount, Asset, Escrow, Figures, Period};

#[derive(Default)]
pub struct AssetTotals {
    pub held: Amount,
    pub moved: Figures,
}

#[derive(Default)]
pub struct Totals {
    pub assets: BTreeMap<Asset, AssetTotals>,
    /// Escrows whose amount, state, shares or time of settlement is not known.
    pub unreadable: u64,
}

impl Totals {
    /// What is held counts as of now, and settlements only within `period`. One that was undone does not count.
    pub fn add(&mut self, escrow: &Escrow, period: Period) {
        if escrow.is_held() {
            self.assets.entry(escrow.booked_asset()).or_default().held += &escrow.amount;
            return;
        }
        let is_in_period =
            escrow.settled_at().map(|at| period.contains(at)).or(period.is_all_time().then_some(true));
        if !escrow.is_funded() || is_in_period == Some(false) {
            return;
        }
        match is_in_period.and(escrow.standing_movements()) {
            Some(movements) => {
                let totals = self.assets.entry(escrow.booked_asset()).or_default();
                movements.iter().for_each(|it| totals.moved.add(it));
            }
            None => self.unreadable += 1,
        }
    }
}
