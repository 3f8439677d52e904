//! What was held at the start and the end of a period, and what moved in between.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_with::{As, DisplayFromStr, Same, Seq};

use super::{closed_period::ClosedPeriod, row::Row};
use crate::domain::{Amount, Asset, MovementKind, Parties, Period, Timestamp};

/// A statement lists the ids of at most this many unplaced escrows.
const MAX_NAMED: usize = 100;

#[derive(Clone, Debug, Default)]
pub struct StatementFilter {
    pub period: Period,
    pub asset: Option<Asset>,
    pub parties: Parties,
    /// Whether only late rows and reversals are wanted.
    pub only_exceptions: bool,
}

impl StatementFilter {
    pub fn wants_asset(&self, asset: &Asset) -> bool {
        self.asset.as_ref().is_none_or(|wanted| wanted.finds(asset))
    }

    /// Whether the row passes every part of the filter except the period.
    pub fn wants(&self, row: &Row) -> bool {
        self.wants_asset(&row.movement.asset)
            && self.parties.are_among(&row.movement.people)
            && (!self.only_exceptions || row.is_exception())
    }
}

#[serde_with::apply(Amount => #[serde(with = "As::<DisplayFromStr>")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    pub opening: Amount,
    pub funded: Amount,
    pub released: Amount,
    pub refunded: Amount,
    pub fees: Amount,
    pub adjustments: Amount,
    /// Whether anything moved in the period, even if that came to nothing.
    pub has_rows: bool,
}

impl Figures {
    pub fn by_kind(&self) -> [(MovementKind, &Amount); 5] {
        [
            (MovementKind::Funded, &self.funded),
            (MovementKind::Released, &self.released),
            (MovementKind::Refunded, &self.refunded),
            (MovementKind::Fee, &self.fees),
            (MovementKind::Adjustment, &self.adjustments),
        ]
    }

    fn add(&mut self, kind: MovementKind, amount: &Amount) {
        let total = match kind {
            MovementKind::Funded => &mut self.funded,
            MovementKind::Released => &mut self.released,
            MovementKind::Refunded => &mut self.refunded,
            MovementKind::Fee => &mut self.fees,
            MovementKind::Adjustment => &mut self.adjustments,
        };
        *total += amount;
        self.has_rows = true;
    }

    pub fn closing(&self) -> Amount {
        let mut balance = self.opening.clone();
        for (kind, amount) in self.by_kind() {
            balance = &balance + &kind.effect(amount);
        }
        balance
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FiguresByAsset(#[serde(with = "As::<Seq<(Same, Same)>>")] BTreeMap<Asset, Figures>);

impl FiguresByAsset {
    /// Without the assets of which nothing was held and nothing moved.
    pub fn iter(&self) -> impl Iterator<Item = (&Asset, &Figures)> {
        self.0
            .iter()
            .filter(|(_, figures)| figures.has_rows || !figures.opening.is_zero())
    }

    pub fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }

    /// A movement before the period goes into the opening balance. One after it does not count.
    pub fn book(
        &mut self,
        period: Period,
        at: Timestamp,
        kind: MovementKind,
        asset: &Asset,
        amount: &Amount,
    ) {
        if period.contains(at) {
            self.0.entry(asset.clone()).or_default().add(kind, amount);
        } else if period.from.is_some_and(|from| at < from) {
            self.0.entry(asset.clone()).or_default().opening += &kind.effect(amount);
        }
    }

    pub fn add_opening(&mut self, asset: &Asset, amount: &Amount) {
        self.0.entry(asset.clone()).or_default().opening += amount;
    }

    pub fn merge(&mut self, other: &Self) {
        for (asset, theirs) in other.iter() {
            let ours = self.0.entry(asset.clone()).or_default();
            ours.opening += &theirs.opening;

            if theirs.has_rows {
                for (kind, amount) in theirs.by_kind() {
                    ours.add(kind, amount);
                }
            }
        }
    }
}

/// The escrows whose record lacks an amount, a date, or who got what.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Unplaced {
    pub count: u64,
    pub first_ids: Vec<String>,
}

impl Unplaced {
    pub fn add(&mut self, ids: Vec<String>) {
        self.count += ids.len() as u64;

        let room = MAX_NAMED.saturating_sub(self.first_ids.len());
        self.first_ids.extend(ids.into_iter().take(room));
    }
}

/// Whether a closed period's stored figures were enough for a statement.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Summary {
    Added,
    /// Nothing was added: the period's rows lie on both sides of a bound or a point of the
    /// statement, so they must be read one by one.
    NeedsRows,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Statement {
    #[serde(skip)]
    pub period: Period,
    /// The times just before which the money held is wanted, in order.
    pub points: Vec<Timestamp>,
    pub assets: FiguresByAsset,
    /// For each point, the change in the money held since the point before it.
    #[serde(with = "As::<Seq<(Same, Vec<DisplayFromStr>)>>")]
    gains: BTreeMap<Asset, Vec<Amount>>,
    pub unplaced: Unplaced,
}

impl Statement {
    pub fn new(period: Period, points: Vec<Timestamp>) -> Self {
        Self {
            period,
            points,
            ..Self::default()
        }
    }

    /// Its rows must be read up to this time.
    pub fn end(&self) -> Timestamp {
        let period_end = self.period.to.unwrap_or(Timestamp::MAX);
        let last_point = self.points.last().copied().unwrap_or(Timestamp::MIN);
        period_end.max(last_point)
    }

    pub fn add(&mut self, row: &Row) {
        self.book(
            row.at,
            row.movement.kind,
            &row.movement.asset,
            &row.movement.amount,
        );
    }

    /// Adds money that was held before the period.
    pub fn add_opening(&mut self, asset: &Asset, amount: &Amount) {
        self.book(Timestamp::MIN, MovementKind::Adjustment, asset, amount);
    }

    /// Adds a closed period by its stored figures alone, if those are enough.
    pub fn add_summary(&mut self, closed: &ClosedPeriod, filter: &StatementFilter) -> Summary {
        let Some((first, last)) = closed.row_times else {
            return Summary::Added;
        };

        let mut boundaries = self
            .points
            .iter()
            .chain(&self.period.from)
            .chain(&self.period.to);
        if boundaries.any(|time| first < *time && *time <= last) {
            return Summary::NeedsRows;
        }

        for (asset, figures) in closed.assets.iter() {
            if figures.has_rows && filter.wants_asset(asset) {
                for (kind, amount) in figures.by_kind() {
                    self.book(first, kind, asset, amount);
                }
            }
        }

        Summary::Added
    }

    fn book(&mut self, at: Timestamp, kind: MovementKind, asset: &Asset, amount: &Amount) {
        self.assets.book(self.period, at, kind, asset, amount);

        let point_count = self.points.len();
        let next_point = self.points.partition_point(|point| *point <= at);
        if next_point < point_count {
            let gains = self
                .gains
                .entry(asset.clone())
                .or_insert_with(|| vec![Amount::default(); point_count]);
            gains[next_point] += &kind.effect(amount);
        }
    }

    /// The money held at each of the points, for each asset that has been held before the last.
    pub fn held(&self) -> BTreeMap<&Asset, Vec<Amount>> {
        self.gains
            .iter()
            .map(|(asset, gains)| (asset, running_totals(gains)))
            .collect()
    }
}

fn running_totals(gains: &[Amount]) -> Vec<Amount> {
    let mut totals = Vec::with_capacity(gains.len());
    let mut total = Amount::default();

    for gain in gains {
        total += gain;
        totals.push(total.clone());
    }

    totals
}
