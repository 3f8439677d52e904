//! Logs on standard output and, if a collector is configured, traces.
//!
//! Events go only to the log, and spans only to the collector. Without one, no span is even
//! created.

mod context;
mod export;

use std::io::{self, BufWriter, IsTerminal};

use tracing::{Metadata, level_filters::LevelFilter, warn};
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{
    Layer,
    filter::{FilterExt, Targets, filter_fn},
    fmt,
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

pub use self::context::{TraceContext, trace_id, within_trace};
use self::export::Export;
use crate::config::{LogConfig, LogFormat, TracesConfig};

/// A stalled log reader must not stall payments, so lines beyond this are dropped.
const MAX_BUFFERED_LINES: usize = 16_384;
const CRATE: &str = env!("CARGO_CRATE_NAME");

/// Dropping it sends the last spans, and then flushes the log.
pub struct Guard {
    _export: Option<Export>,
    _log: WorkerGuard,
}

pub fn start(config: &LogConfig, traces: Option<&TracesConfig>) -> Guard {
    // The log's thread flushes whenever it has caught up, so only a burst of lines shares one
    // write.
    let (writer, log) = NonBlockingBuilder::default()
        .buffered_lines_limit(MAX_BUFFERED_LINES)
        .finish(BufWriter::new(io::stdout()));
    let lines = fmt::layer().with_writer(writer).with_target(false);
    let lines = match config.format {
        LogFormat::Text => lines.with_ansi(io::stdout().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };

    // Libraries stay quiet below `warn`: their debug output may quote URLs and headers.
    let levels = Targets::new()
        .with_target(CRATE, config.level)
        .with_default(config.level.min(LevelFilter::WARN));
    let only_events = filter_fn(|metadata| metadata.is_event());
    let mut layers = vec![lines.with_filter(levels.and(only_events)).boxed()];

    let export = traces.map(Export::start).transpose();
    if let Ok(Some(export)) = &export {
        let is_our_span =
            |metadata: &Metadata<'_>| metadata.is_span() && metadata.target().starts_with(CRATE);
        layers.push(export.layer().with_filter(filter_fn(is_our_span)).boxed());
    }
    tracing_subscriber::registry().with(layers).init();

    // Only now is there a log to report the failure in.
    let export = match export {
        Ok(export) => export,
        Err(error) => {
            warn!(
                cause = error.to_string(),
                "Tracing is off: the OTEL_ variables cannot be used"
            );
            None
        }
    };
    Guard {
        _export: export,
        _log: log,
    }
}
