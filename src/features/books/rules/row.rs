//! The rows of the books, and which of an escrow's are still in open time.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::journal::Journal;
use crate::domain::{Amount, Delivery, Escrow, Id, Movement, MovementKind, People, Timestamp};

/// With a movement's kind, this names one line of an escrow's journal for good.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    /// It is odd for what a correction booked, and even for what happened between corrections.
    pub step: i32,
    pub is_reversal: bool,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub escrow: Id,
    pub entry: Entry,
    /// The number of earlier rows of this entry. It is 0 unless the record changed after a close.
    pub revision: i32,
    /// When it counts: the time of its movement or, if that was closed, the start of open time.
    pub at: Timestamp,
    pub movement: Movement,
    pub delivery: Option<Id>,
    pub tracking_number: Option<String>,
    /// The digest of the escrow's document, if this row's period and the earlier ones hold all of
    /// its movements.
    pub record_digest: Option<i64>,
    /// Whether people that the record lacks are taken from the delivery. A close freezes them.
    #[serde(skip)]
    pub follows_delivery: bool,
}

impl Row {
    /// It stays the same when the row's period is closed.
    pub fn id(&self) -> String {
        let step = self.entry.step;
        let kind = <&str>::from(self.movement.kind);
        let suffix = if self.entry.is_reversal {
            "-reversal"
        } else {
            ""
        };

        format!("{}-{step}-{kind}{suffix}-{}", self.escrow, self.revision)
    }

    /// Whether it turned up after its own time was closed.
    pub fn is_late(&self) -> bool {
        self.at != self.movement.at
    }

    /// Whether it takes back what was booked: by a correction, or because the record changed after
    /// a close.
    pub fn is_reversal(&self) -> bool {
        self.entry.is_reversal
            || (self.movement.amount < Amount::default()
                && self.movement.kind != MovementKind::Adjustment)
    }

    pub fn is_exception(&self) -> bool {
        self.is_late() || self.is_reversal()
    }

    /// Takes from the delivery what the escrow's record does not say.
    pub fn fill_from(&mut self, delivery: &Delivery) {
        if self.tracking_number.is_none() {
            self.tracking_number = delivery.tracking_number.clone();
        }
        if self.follows_delivery {
            self.movement.people.fill_from(&delivery.people);
        }
    }

    fn is_same_entry(&self, other: &Self) -> bool {
        self.entry == other.entry && self.movement.kind == other.movement.kind
    }

    /// Whether the two amounts can be netted against each other.
    fn is_same_line(&self, other: &Self) -> bool {
        self.is_same_entry(other)
            && self.movement.asset == other.movement.asset
            && self.movement.people == other.movement.people
    }
}

pub struct OpenRows {
    pub rows: Vec<Row>,
    /// Whether the record says all that has moved.
    pub is_whole: bool,
}

/// What the record says has moved, less the rows that `closed` periods hold. A deleted escrow has
/// no record.
pub fn open_rows(record: Option<&Escrow>, closed: Vec<Row>, open_from: Timestamp) -> OpenRows {
    let mut open = match record {
        Some(escrow) => OpenRows::recorded(escrow, &closed),
        None => OpenRows {
            rows: Vec::new(),
            is_whole: true,
        },
    };

    for closed_row in &closed {
        open.subtract(closed_row);
    }
    open.rows.retain(|row| !row.movement.amount.is_zero());

    open.number_revisions(&closed);
    for row in &mut open.rows {
        row.at = row.at.max(open_from);
    }

    open
}

impl OpenRows {
    /// One row for each line of the escrow's journal.
    fn recorded(escrow: &Escrow, closed: &[Row]) -> Self {
        let journal = Journal::of(escrow);

        let mut rows = Vec::new();
        for (entry, mut movement) in journal.lines {
            let closed_people = people_at_close(closed, entry, movement.kind);
            if let Some(people) = closed_people {
                movement.people.fill_from(people);
            }

            rows.push(Row {
                escrow: escrow.id,
                entry,
                revision: 0,
                at: movement.at,
                movement,
                delivery: escrow.delivery,
                tracking_number: None,
                record_digest: None,
                follows_delivery: closed_people.is_none(),
            });
        }

        Self {
            rows,
            is_whole: journal.is_whole,
        }
    }

    /// Nets a closed row against the row of its line, or reverses it if there is none.
    fn subtract(&mut self, closed: &Row) {
        let negated = -&closed.movement.amount;

        if let Some(position) = self.position_of_line(closed) {
            self.rows[position].movement.amount += &negated;
            return;
        }

        // Do not reverse an entry that an incomplete record merely leaves out.
        if !self.is_whole && !self.rows.iter().any(|row| row.is_same_entry(closed)) {
            return;
        }

        let mut reversal = closed.clone();
        reversal.movement.amount = negated;
        self.rows.insert(0, reversal);
    }

    /// A settlement and the one that overruled it may share a line, so prefer the same hash.
    fn position_of_line(&self, closed: &Row) -> Option<usize> {
        let with_same_hash = self
            .rows
            .iter()
            .position(|row| row.is_same_line(closed) && row.movement.hash == closed.movement.hash);

        with_same_hash.or_else(|| self.rows.iter().position(|row| row.is_same_line(closed)))
    }

    /// Counts each row's earlier rows of the same entry, closed or open, so that its id is unique.
    fn number_revisions(&mut self, closed: &[Row]) {
        for position in 0..self.rows.len() {
            let row = &self.rows[position];
            let revision = closed
                .iter()
                .chain(&self.rows[..position])
                .filter(|earlier| earlier.is_same_entry(row))
                .count();

            self.rows[position].revision = revision.try_into().unwrap_or(i32::MAX);
        }
    }
}

/// The people under whom closed periods hold this entry or, for a reversal, the entry that it
/// reverses.
fn people_at_close(closed: &[Row], entry: Entry, kind: MovementKind) -> Option<&People> {
    let original = Entry {
        is_reversal: false,
        ..entry
    };

    closed
        .iter()
        .filter(|row| row.entry == original && row.movement.kind == kind)
        .find(|row| !net_amount(closed, row).is_zero())
        .map(|row| &row.movement.people)
}

/// The sum of the closed rows on the same line as this one.
fn net_amount(closed: &[Row], line: &Row) -> Amount {
    let mut sum = Amount::default();
    for row in closed {
        if row.is_same_line(line) {
            sum += &row.movement.amount;
        }
    }
    sum
}
