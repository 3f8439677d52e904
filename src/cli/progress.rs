//! Progress through the escrows, on standard error.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const LINE_INTERVAL: Duration = Duration::from_secs(5);

/// A bar on a terminal, which goes when the callback is dropped.
pub fn bar() -> impl FnMut(u64, u64) {
    let style = ProgressStyle::with_template("{bar:30} {human_pos} of {human_len} escrows read");
    let bar = ProgressBar::no_length()
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_finish(ProgressFinish::AndClear);
    move |done, total| {
        bar.set_length(total);
        bar.set_position(done);
    }
}

/// A line now and then, for a job's log.
pub fn lines() -> impl FnMut(u64, u64) {
    let mut last_line: Option<Instant> = None;
    move |done, total| {
        if last_line.is_none_or(|at| at.elapsed() >= LINE_INTERVAL) {
            eprintln!("{done} of about {total} escrows read");
            last_line = Some(Instant::now());
        }
    }
}
