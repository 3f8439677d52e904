//! A count, with the first few ids.

use std::fmt;

use serde::Serialize;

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
            ids => write!(f, "{} (e.g. {})", self.count, ids[..ids.len().min(SAMPLE_SIZE)].join(", ")),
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
