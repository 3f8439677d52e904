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
    /// The number of earlier rows of this entry. There are any only if the record changed after a close.
    pub revision: i32,
    /// When it counts. That is later than its movement if that turned up for closed time.
    pub at: Timestamp,
    pub movement: Movement,
    pub delivery: Option<Id>,
    pub tracking_number: Option<String>,
    /// The digest of the escrow's document, if this row's period and the earlier ones hold all that it says.
    pub record_digest: Option<i64>,
    /// Whether the delivery may still name the people whom the record does not. A close ends that.
    #[serde(skip)]
    pub follows_delivery: bool,
}

impl Row {
    /// It stays the same when the row's period is closed.
    pub fn id(&self) -> String {
        let (Entry { step, is_reversal }, kind) = (self.entry, <&str>::from(self.movement.kind));
        format!(
            "{}-{step}-{kind}{}-{}",
            self.escrow,
            if is_reversal { "-reversal" } else { "" },
            self.revision
        )
    }

    /// Whether it turned up after its own time was closed.
    pub fn is_late(&self) -> bool {
        self.at != self.movement.at
    }

    /// Whether it takes back what was booked: by a correction, or because the record changed after a close.
    pub fn is_reversal(&self) -> bool {
        self.entry.is_reversal
            || (self.movement.amount < Amount::default()
                && self.movement.kind != MovementKind::Adjustment)
    }

    pub fn is_exception(&self) -> bool {
        self.is_late() || self.is_reversal()
    }

    pub fn complete(&mut self, delivery: &Delivery) {
        self.tracking_number = self
            .tracking_number
            .take()
            .or_else(|| delivery.tracking_number.clone());
        if self.follows_delivery {
            self.movement.people.fill_from(&delivery.people);
        }
    }

    fn is_same_entry(&self, other: &Self) -> bool {
        (self.entry, self.movement.kind) == (other.entry, other.movement.kind)
    }

    /// Whether the two add up.
    fn is_same_line(&self, other: &Self) -> bool {
        self.is_same_entry(other)
            && (&self.movement.asset, &self.movement.people)
                == (&other.movement.asset, &other.movement.people)
    }
}

pub struct OpenRows {
    pub rows: Vec<Row>,
    /// Whether the record says all that has moved.
    pub is_whole: bool,
}

/// What the record says has moved, less the rows that `closed` periods hold. A deleted escrow has no record.
pub fn open_rows(record: Option<&Escrow>, closed: Vec<Row>, open_from: Timestamp) -> OpenRows {
    let (mut rows, mut is_whole) = (Vec::new(), true);
    if let Some(escrow) = record {
        let journal = Journal::of(escrow);
        is_whole = journal.is_whole;
        for (entry, mut movement) in journal.lines {
            let people = people_at_close(&closed, entry, &movement);
            people.inspect(|it| movement.people.fill_from(it));
            rows.push(Row {
                escrow: escrow.id,
                entry,
                revision: 0,
                at: movement.at,
                movement,
                delivery: escrow.delivery,
                tracking_number: None,
                record_digest: None,
                follows_delivery: people.is_none(),
            });
        }
    }
    for row in &closed {
        // A settlement and the one that overruled it may share a line. Their hashes tell them apart.
        let exact = rows
            .iter()
            .position(|it| it.is_same_line(row) && it.movement.hash == row.movement.hash);
        match exact.or_else(|| rows.iter().position(|it| it.is_same_line(row))) {
            Some(same) => rows[same].movement.amount += &-&row.movement.amount,
            // What a record leaves unsaid is not known to be undone.
            None if !is_whole && !rows.iter().any(|it| it.is_same_entry(row)) => {}
            None => {
                let movement = Movement {
                    amount: -&row.movement.amount,
                    ..row.movement.clone()
                };
                rows.insert(
                    0,
                    Row {
                        movement,
                        ..row.clone()
                    },
                );
            }
        }
    }
    rows.retain(|it| !it.movement.amount.is_zero());
    for position in 0..rows.len() {
        let earlier = closed
            .iter()
            .chain(&rows[..position])
            .filter(|it| it.is_same_entry(&rows[position]));
        rows[position].revision = earlier.count().try_into().unwrap_or(i32::MAX);
        rows[position].at = rows[position].at.max(open_from);
    }
    OpenRows { rows, is_whole }
}

/// The people under whom closed periods hold this entry or, for a reversal, the entry that it reverses.
fn people_at_close<'a>(closed: &'a [Row], entry: Entry, movement: &Movement) -> Option<&'a People> {
    let booked = |row: &&Row| {
        row.entry
            == Entry {
                is_reversal: false,
                ..entry
            }
            && row.movement.kind == movement.kind
    };
    let stands = |row: &&Row| {
        let amounts = closed
            .iter()
            .filter(|it| it.is_same_line(row))
            .map(|it| &it.movement.amount);
        !amounts
            .fold(Amount::default(), |sum, amount| &sum + amount)
            .is_zero()
    };
    closed
        .iter()
        .filter(booked)
        .find(stands)
        .map(|row| &row.movement.people)
}
