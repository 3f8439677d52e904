//! What a one-off command writes: its result to stdout, and its progress to stderr.

use std::{
    io::{self, Write},
    process::ExitCode,
    time::{Duration, Instant},
};

use super::Exit;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

/// Unlike `println!`, does not panic when the reader has gone, as with `| head`.
pub fn print(text: &str) -> Exit {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

/// A callback that says every few seconds how many escrows have been read, if that is wanted.
pub fn progress_lines(is_wanted: bool) -> impl FnMut(u64, u64) {
    let mut last_line: Option<Instant> = None;

    move |done, total| {
        if is_wanted && last_line.is_none_or(|at| at.elapsed() >= PROGRESS_INTERVAL) {
            eprintln!("{done} of about {total} escrows read");
            last_line = Some(Instant::now());
        }
    }
}
