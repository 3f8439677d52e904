//! The lines of a report by `check`, and the counts that they show.

use std::fmt;

use serde::Serialize;
use strum::Display;

pub const SAMPLE_SIZE: usize = 5;

#[derive(Debug, Default, Serialize)]
pub struct Sample {
    pub count: u64,
    pub ids: Vec<String>,
}

impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ids.as_slice() {
            [] => write!(f, "{}", self.count),
            ids => write!(
                f,
                "{} (e.g. {})",
                self.count,
                ids[..ids.len().min(SAMPLE_SIZE)].join(", ")
            ),
        }
    }
}

impl Sample {
    pub fn add(&mut self, id: impl ToString) {
        self.add_up_to(SAMPLE_SIZE, id);
    }

    pub fn add_up_to(&mut self, size: usize, id: impl ToString) {
        self.count += 1;
        if self.ids.len() < size {
            self.ids.push(id.to_string());
        }
    }
}

#[derive(Clone, Copy, PartialEq, Display, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    #[strum(to_string = "ok")]
    Ok,
    /// Worth knowing, and no reason to stop.
    #[strum(to_string = "note")]
    Note,
    #[strum(to_string = "FAIL")]
    Fail,
}

/// A level, a label and the detail.
pub type Line = (Level, &'static str, String);

pub fn counted(level: Level, label: &'static str, sample: &Sample, advice: &str) -> Line {
    match sample.count {
        0 => (Level::Ok, label, sample.to_string()),
        _ => (level, label, format!("{sample}{advice}")),
    }
}
