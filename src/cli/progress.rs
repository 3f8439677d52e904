//! Progress through the escrows, on standard error.

use std::time::{Duration, Instant};

const LINE_INTERVAL: Duration = Duration::from_secs(5);

/// A line now and then, if it is wanted.
pub fn lines(is_wanted: bool) -> impl FnMut(u64, u64) {
    let mut last_line: Option<Instant> = None;
    move |done, total| {
        if is_wanted && last_line.is_none_or(|at| at.elapsed() >= LINE_INTERVAL) {
            eprintln!("{done} of about {total} escrows read");
            last_line = Some(Instant::now());
        }
    }
}
