//! An escrow's movements as they were booked, with each mistake and the reversal that answered it.
//!
//! A correction keeps what stood before it and what it left. The journal is the difference between each
//! of those and the next, so it always adds up to the record as it stands now.

use super::row::Entry;
use crate::domain::{Escrow, Movement, Standing, Timestamp};

/// Raise it whenever the same record would give other lines, so that escrows which were closed are looked at again.
pub const JOURNAL_VERSION: u8 = 2;

#[derive(Default)]
pub struct Journal {
    pub lines: Vec<(Entry, Movement)>,
    pub is_whole: bool,
    /// The lines that have not been reversed.
    standing: Vec<(Entry, Movement)>,
}

impl Journal {
    pub fn of(escrow: &Escrow) -> Self {
        let (mut journal, mut step, mut corrected_at) = (Self::default(), 0, Timestamp::MIN);
        for correction in &escrow.corrections {
            journal.advance(step, &correction.stood, |at| at.max(corrected_at));
            journal.advance(step + 1, &correction.left, |_| correction.at);
            (step, corrected_at) = (step + 2, correction.at);
        }
        let Standing {
            movements,
            is_whole,
        } = escrow.standing();
        if !is_whole {
            // What a record leaves unsaid is not known to be undone.
            journal
                .standing
                .retain(|(_, booked)| movements.iter().any(|it| it.kind == booked.kind));
        }
        journal.advance(step, &movements, |at| at.max(corrected_at));
        Self {
            is_whole,
            ..journal
        }
    }

    /// Reverses what no longer stands, and books what is new. `booked_at` gives the time of either.
    fn advance(&mut self, step: i32, now: &[Movement], booked_at: impl Fn(Timestamp) -> Timestamp) {
        let is_new = |it: &&Movement| {
            !self
                .standing
                .iter()
                .any(|(_, booked)| booked.is_same_money(it))
        };
        let book = |it: &Movement| {
            (
                Entry {
                    step,
                    is_reversal: false,
                },
                Movement {
                    at: booked_at(it.at),
                    ..it.clone()
                },
            )
        };
        let new: Vec<_> = now.iter().filter(is_new).map(book).collect();
        self.standing.extend(new.iter().cloned());

        let successor = |booked: &Movement| now.iter().find(|it| it.is_same_money(booked));
        let is_gone = |(_, booked): &mut (Entry, Movement)| {
            successor(booked).is_none_or(|it| it.overruled_at.is_some())
        };
        for (entry, booked) in self.standing.extract_if(.., is_gone) {
            let at = booked_at(
                successor(&booked)
                    .and_then(|it| it.overruled_at)
                    .unwrap_or(booked.at),
            );
            self.lines.push((
                Entry {
                    is_reversal: true,
                    ..entry
                },
                Movement {
                    at,
                    amount: -&booked.amount,
                    ..booked
                },
            ));
        }
        self.lines.extend(new);
    }
}
