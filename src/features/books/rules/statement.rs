//! What was held at the start and the end of a period, and what moved in between.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_with::{As, DisplayFromStr, Same, Seq};

use super::{closed_period::ClosedPeriod, row::Row};
use crate::domain::{Amount, Asset, MovementKind, Parties, Period, Timestamp};

/// So many of the escrows that cannot be placed are named.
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

    /// Whether the row is of this asset, these people and this sort, whenever it counts.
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
        self.has_rows = true;
        *match kind {
            MovementKind::Funded => &mut self.funded,
            MovementKind::Released => &mut self.released,
            MovementKind::Refunded => &mut self.refunded,
            MovementKind::Fee => &mut self.fees,
            MovementKind::Adjustment => &mut self.adjustments,
        } += amount;
    }

    pub fn closing(&self) -> Amount {
        self.by_kind()
            .into_iter()
            .fold(self.opening.clone(), |sum, (kind, amount)| {
                &sum + &kind.effect(amount)
            })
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

    /// What came before the period makes its opening balance, and what came after it does not count.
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
        } else if Some(at) < period.from {
            self.0.entry(asset.clone()).or_default().opening += &kind.effect(amount);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        for (asset, theirs) in other.iter() {
            let ours = self.0.entry(asset.clone()).or_default();
            ours.opening += &theirs.opening;
            theirs
                .by_kind()
                .into_iter()
                .filter(|_| theirs.has_rows)
                .for_each(|(kind, amount)| ours.add(kind, amount));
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
        self.first_ids.extend(
            ids.into_iter()
                .take(MAX_NAMED.saturating_sub(self.first_ids.len())),
        );
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Statement {
    #[serde(skip)]
    pub period: Period,
    /// The times just before which the money held is wanted, in order.
    pub points: Vec<Timestamp>,
    pub assets: FiguresByAsset,
    /// What the money held gained just before each point.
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
        self.period
            .to
            .unwrap_or(Timestamp::MAX)
            .max(self.points.last().copied().unwrap_or(Timestamp::MIN))
    }

    pub fn add(&mut self, row: &Row) {
        self.book(
            row.at,
            row.movement.kind,
            &row.movement.asset,
            &row.movement.amount,
        );
    }

    /// Adds a closed period by its figures alone. It returns false, and adds nothing, if the period's rows
    /// lie on both sides of a time that matters here.
    pub fn add_whole(&mut self, closed: &ClosedPeriod, filter: &StatementFilter) -> bool {
        let Some((first, last)) = closed.row_times else {
            return true;
        };
        let mut times = self
            .points
            .iter()
            .chain(&self.period.from)
            .chain(&self.period.to);
        if times.any(|time| first < *time && *time <= last) {
            return false;
        }
        for (asset, figures) in closed
            .assets
            .iter()
            .filter(|(asset, it)| it.has_rows && filter.wants_asset(asset))
        {
            figures
                .by_kind()
                .into_iter()
                .for_each(|(kind, amount)| self.book(first, kind, asset, amount));
        }
        true
    }

    fn book(&mut self, at: Timestamp, kind: MovementKind, asset: &Asset, amount: &Amount) {
        self.assets.book(self.period, at, kind, asset, amount);
        let (next_point, count) = (
            self.points.partition_point(|point| *point <= at),
            self.points.len(),
        );
        if next_point < count {
            self.gains
                .entry(asset.clone())
                .or_insert_with(|| vec![Amount::default(); count])[next_point] +=
                &kind.effect(amount);
        }
    }

    /// The money held at each of the points, for each asset that has been held before the last.
    pub fn held(&self) -> BTreeMap<&Asset, Vec<Amount>> {
        let running_total = |sum: &mut Amount, gain| {
            *sum += gain;
            Some(sum.clone())
        };
        self.gains
            .iter()
            .map(|(asset, gains)| {
                (
                    asset,
                    gains
                        .iter()
                        .scan(Amount::default(), running_total)
                        .collect(),
                )
            })
            .collect()
    }
}
