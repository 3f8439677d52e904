//! An escrow's movements as they were booked, with each mistake and the reversal that answered it.
//!
//! A correction stores the movements from before it and after it. The journal is the difference
//! between each of those states and the next, so it always adds up to the current record.

use super::row::Entry;
use crate::domain::{Escrow, Movement, Standing, Timestamp};

/// Raise it whenever the same record would give other lines, so that escrows which were closed are
/// looked at again.
pub const JOURNAL_VERSION: u8 = 2;

#[derive(Default)]
pub struct Journal {
    pub lines: Vec<(Entry, Movement)>,
    /// Whether the record says all that has moved.
    pub is_whole: bool,
    /// The lines that have not been reversed.
    standing: Vec<(Entry, Movement)>,
}

impl Journal {
    pub fn of(escrow: &Escrow) -> Self {
        let mut journal = Self::default();
        let mut step = 0;
        let mut corrected_at = Timestamp::MIN;

        for correction in &escrow.corrections {
            journal.advance(step, &correction.stood, |at| at.max(corrected_at));
            journal.advance(step + 1, &correction.left, |_| correction.at);
            step += 2;
            corrected_at = correction.at;
        }

        let Standing {
            movements,
            is_whole,
        } = escrow.standing();
        journal.is_whole = is_whole;
        if !is_whole {
            // Do not reverse a kind of movement that an incomplete record merely leaves out.
            journal.standing.retain(|(_, booked)| {
                movements
                    .iter()
                    .any(|movement| movement.kind == booked.kind)
            });
        }
        journal.advance(step, &movements, |at| at.max(corrected_at));

        journal
    }

    /// Reverses the lines that are not among `movements`, and books those that are new.
    /// `booked_at` turns a movement's own time into the time of its line.
    fn advance(
        &mut self,
        step: i32,
        movements: &[Movement],
        booked_at: impl Fn(Timestamp) -> Timestamp,
    ) {
        let entry = Entry {
            step,
            is_reversal: false,
        };
        let mut new_lines = Vec::new();
        for movement in movements {
            if !self.is_standing(movement) {
                let booked = Movement {
                    at: booked_at(movement.at),
                    ..movement.clone()
                };
                new_lines.push((entry, booked));
            }
        }

        // A new line may be overruled already, so it must stand before the reversals are made.
        self.standing.extend(new_lines.iter().cloned());
        self.reverse_undone(movements, booked_at);
        self.lines.extend(new_lines);
    }

    fn is_standing(&self, movement: &Movement) -> bool {
        self.standing
            .iter()
            .any(|(_, booked)| booked.is_same_money(movement))
    }

    /// Reverses each standing line that is missing from `movements`, or is overruled there.
    fn reverse_undone(
        &mut self,
        movements: &[Movement],
        booked_at: impl Fn(Timestamp) -> Timestamp,
    ) {
        let successor_of = |booked: &Movement| {
            movements
                .iter()
                .find(|movement| movement.is_same_money(booked))
        };
        let is_undone = |(_, booked): &mut (Entry, Movement)| {
            successor_of(booked).is_none_or(|successor| successor.overruled_at.is_some())
        };

        for (entry, booked) in self.standing.extract_if(.., is_undone) {
            let overruled_at = successor_of(&booked).and_then(|successor| successor.overruled_at);
            let reversal = Entry {
                is_reversal: true,
                ..entry
            };
            let movement = Movement {
                at: booked_at(overruled_at.unwrap_or(booked.at)),
                amount: -&booked.amount,
                ..booked
            };
            self.lines.push((reversal, movement));
        }
    }
}
