//! How much is held and was paid out, in each asset.

use std::collections::BTreeMap;

use super::{Amount, Asset, Escrow, Period, Settlement, State};

#[derive(Default)]
pub struct AssetTotals {
    pub held: Amount,
    pub released: Amount,
    pub refunded: Amount,
    pub fees: Amount,
}

#[derive(Default)]
pub struct Totals {
    pub assets: BTreeMap<Asset, AssetTotals>,
    /// Escrows whose amount, state, shares or time of settlement is not known.
    pub unreadable: u64,
}

impl Totals {
    /// What is held counts as of now, and settlements only within `period`.
    pub fn add(&mut self, escrow: Escrow, period: Period) {
        if escrow.state.is_held() {
            let totals = self.of(&escrow);
            totals.held = &totals.held + &escrow.amount;
            return;
        }
        let settled_at = match escrow.state {
            State::Pending => return,
            State::Released => escrow.released_at,
            State::Refunded => escrow.refunded_at,
            _ => None,
        };
        let shares = escrow.payer_share().map(|payer| {
            escrow.settlement.clone().unwrap_or_else(|| Settlement::split(&escrow.amount, payer))
        });
        let is_in_period =
            settled_at.or(escrow.resolved_at).or(escrow.updated_at).map(|at| period.contains(at));
        match (is_in_period.or(period.is_all_time().then_some(true)), shares) {
            (Some(false), _) => {}
            (Some(true), Some(shares)) => {
                let totals = self.of(&escrow);
                totals.released = &totals.released + &shares.payee_amount;
                totals.refunded = &totals.refunded + &shares.payer_amount;
                totals.fees = &totals.fees + &shares.fee_amount.unwrap_or_default();
            }
            _ => self.unreadable += 1,
        }
    }

    fn of(&mut self, escrow: &Escrow) -> &mut AssetTotals {
        self.assets.entry(escrow.named_asset().unwrap_or_else(|| Asset::canonical("", None))).or_default()
    }
}
