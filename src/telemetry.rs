//! Logs, on standard output.

use std::io::{self, IsTerminal};

use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

use crate::config::{LogConfig, LogFormat};

/// A stalled log reader must not stall payments, so lines beyond this are dropped.
const MAX_BUFFERED_LINES: usize = 16_384;

/// Dropping the guard flushes the log.
pub fn start(config: &LogConfig) -> WorkerGuard {
    let (writer, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(MAX_BUFFERED_LINES).finish(io::stdout());
    let lines = fmt::layer().with_writer(writer).with_target(false);
    let lines = match config.format {
        LogFormat::Text => lines.with_ansi(io::stdout().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    // Libraries stay quiet below `warn`: their debug output may quote URLs and headers.
    let filter = Targets::new()
        .with_target(env!("CARGO_CRATE_NAME"), config.level)
        .with_default(config.level.min(LevelFilter::WARN));
    tracing_subscriber::registry().with(lines).with(filter).init();
    guard
}
