//! What was held at the start and the end of a period, and what moved in between.

use std::collections::BTreeMap;

use crate::domain::{
    Amount, Asset, Deliveries, Escrow, Movement, MovementKind, Parties, Party, Period, Timestamp,
};

/// So many of the escrows that cannot be placed are named.
const MAX_NAMED: usize = 100;

#[derive(Clone, Debug, Default)]
pub struct StatementFilter {
    pub period: Period,
    pub asset: Option<Asset>,
    pub parties: Parties,
}

impl StatementFilter {
    /// The escrow's movements that bear on the period. None if its money cannot be placed.
    pub fn movements_of(&self, escrow: &Escrow) -> Option<Vec<Movement>> {
        let is_wanted = |asset: &Asset| self.asset.as_ref().is_none_or(|wanted| wanted.finds(asset));
        let Some(mut movements) = escrow.movements() else {
            return (!is_wanted(&escrow.booked_asset())).then(Vec::new);
        };
        // One that came and went before the period adds nothing even to its opening balance.
        if !escrow.is_held() && movements.iter().all(|it| it.at < self.period.from) {
            return Some(Vec::new());
        }
        movements.retain(|it| is_wanted(&it.asset) && self.period.to.is_none_or(|to| it.at < Some(to)));
        Some(movements)
    }
}

/// Some escrows' movements, and the ids of those whose money cannot be placed.
#[derive(Default)]
pub struct MovementPage {
    pub escrows: Vec<(Escrow, Vec<Movement>)>,
    pub deliveries: Deliveries,
    pub unplaced: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Figures {
    pub opening: Amount,
    pub funded: Amount,
    pub released: Amount,
    pub refunded: Amount,
    pub fees: Amount,
    pub adjustments: Amount,
}

impl Figures {
    pub fn add(&mut self, movement: &Movement) {
        let sum = match movement.kind {
            MovementKind::Funded => &mut self.funded,
            MovementKind::Released => &mut self.released,
            MovementKind::Refunded => &mut self.refunded,
            MovementKind::Fee => &mut self.fees,
            MovementKind::Adjustment => &mut self.adjustments,
        };
        *sum += &movement.amount;
    }

    pub fn closing(&self) -> Amount {
        let paid_out = &(&self.released + &self.refunded) + &self.fees;
        &(&(&self.opening + &self.funded) + &self.adjustments) - &paid_out
    }
}

pub type FiguresByAsset = BTreeMap<Asset, Figures>;

/// One page of drivers or customers, in order of id. The empty id stands for escrows that name none.
#[derive(Clone, Debug)]
pub struct Grouping {
    pub by: Party,
    pub after: Option<String>,
    pub limit: usize,
}

#[derive(Default)]
pub struct Statement {
    period: Period,
    pub grouping: Option<Grouping>,
    /// The times at which the money held is wanted, in order.
    pub points: Vec<Timestamp>,
    pub assets: FiguresByAsset,
    /// One more than the page holds, if there is another page.
    pub groups: BTreeMap<String, FiguresByAsset>,
    /// What the money held gained just before each point.
    gains: BTreeMap<Asset, Vec<Amount>>,
    pub unplaced: u64,
    pub unplaced_ids: Vec<String>,
}

impl Statement {
    pub fn new(period: Period, grouping: Option<Grouping>, points: Vec<Timestamp>) -> Self {
        Self { period, grouping, points, ..Self::default() }
    }

    pub fn add(&mut self, page: MovementPage) {
        self.unplaced += page.unplaced.len() as u64;
        self.unplaced_ids.extend(page.unplaced.into_iter().take(MAX_NAMED - self.unplaced_ids.len()));
        for (escrow, movements) in &page.escrows {
            book(&mut self.assets, movements, self.period);
            self.add_to_points(movements);
            let Some(Grouping { by, after, limit }) = &self.grouping else { continue };
            let id = escrow
                .delivery
                .and_then(|id| page.deliveries.get(&id))
                .and_then(|it| it.party(*by))
                .unwrap_or_default();
            if after.as_ref().is_none_or(|after| id > *after) {
                book(self.groups.entry(id).or_default(), movements, self.period);
                // Only the lowest ids can be on this page, so memory does not grow with the number of people.
                if self.groups.len() > limit + 1 {
                    self.groups.pop_last();
                }
            }
        }
    }

    fn add_to_points(&mut self, movements: &[Movement]) {
        for movement in movements.iter().filter(|_| !self.points.is_empty()) {
            let gains = self
                .gains
                .entry(movement.asset.clone())
                .or_insert_with(|| vec![Amount::default(); self.points.len()]);
            if let Some(gain) =
                gains.get_mut(self.points.partition_point(|point| Some(*point) <= movement.at))
            {
                *gain += &movement.effect();
            }
        }
    }

    /// The money held at each of the points.
    pub fn held(&self, asset: &Asset) -> Vec<Amount> {
        let running_total = |sum: &mut Amount, gain| {
            *sum += gain;
            Some(sum.clone())
        };
        self.gains.get(asset).into_iter().flatten().scan(Amount::default(), running_total).collect()
    }
}

fn book(figures: &mut FiguresByAsset, movements: &[Movement], period: Period) {
    for movement in movements {
        let figures = figures.entry(movement.asset.clone()).or_default();
        if movement.at < period.from {
            figures.opening += &movement.effect();
        } else {
            figures.add(movement);
        }
    }
}
