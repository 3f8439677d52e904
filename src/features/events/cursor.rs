//! Places in the event feed.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::domain::Id;

/// The next event to read: a batch's number, and an index in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FeedPosition {
    pub batch: i64,
    pub index: i64,
}

impl FeedPosition {
    pub fn start_of(batch: i64) -> Self {
        Self { batch, index: 0 }
    }
}

/// Some readers still hold cursors of an older form, `batch-mark`, with this added to the mark.
/// It is above any index, which tells that form from `batch-index`.
const MARK_BASE: i64 = 100_000_000_000_000_000;

/// What a reader keeps: a position, and a mark of the last batch that it has read from.
/// After a restore, another batch may have that number, but not that mark.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FeedCursor {
    pub position: FeedPosition,
    /// None where that batch has expired, and in the oldest cursors that readers have stored.
    pub mark: Option<i64>,
}

impl FeedCursor {
    /// The last seven bytes of the batch's id.
    pub fn mark_of(batch_id: Id) -> i64 {
        let [_, _, _, _, _, last @ ..] = batch_id.0.bytes();
        last.into_iter()
            .fold(0, |mark, byte| mark << 8 | i64::from(byte))
    }

    /// The number of the last batch that was read from, to which the mark belongs.
    pub fn last_batch(self) -> i64 {
        if self.position.index == 0 {
            self.position.batch - 1
        } else {
            self.position.batch
        }
    }
}

impl From<FeedPosition> for FeedCursor {
    fn from(position: FeedPosition) -> Self {
        Self {
            position,
            mark: None,
        }
    }
}

impl fmt::Display for FeedCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let FeedPosition { batch, index } = self.position;
        match self.mark {
            None => write!(f, "{batch}-{index}"),
            Some(mark) => write!(f, "{batch}-{index}-{mark}"),
        }
    }
}

impl FromStr for FeedCursor {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let parse_number = |digits: &str| match digits.parse() {
            Ok(number) if (0..10 * MARK_BASE).contains(&number) => Ok(number),
            _ => Err(()),
        };
        let numbers: Vec<i64> = text
            .split('-')
            .map(parse_number)
            .collect::<Result<_, ()>>()?;

        let (batch, index, mark) = match numbers[..] {
            [batch, mark] if mark >= MARK_BASE => (batch + 1, 0, Some(mark - MARK_BASE)),
            [batch, index] => (batch, index, None),
            [batch, index, mark] => (batch, index, Some(mark)),
            _ => return Err(()),
        };
        Ok(Self {
            position: FeedPosition { batch, index },
            mark,
        })
    }
}
