//! How much is logged, and in which form.

use strum::{EnumString, VariantNames};
use tracing::level_filters::LevelFilter;

use super::{error::ConfigError, source::Source};

#[cfg_attr(test, derive(Debug))]
pub struct LogConfig {
    pub level: LevelFilter,
    pub format: LogFormat,
}

#[derive(Clone, Copy, EnumString, VariantNames)]
#[strum(serialize_all = "lowercase")]
#[cfg_attr(test, derive(Debug))]
pub enum LogFormat {
    Text,
    Json,
}

impl LogConfig {
    pub fn read(source: &Source, is_production: bool) -> Result<Self, ConfigError> {
        // The backend's logger, winston, has three levels that ours lacks.
        let level = match source.text("LOG_LEVEL").map(str::to_lowercase).as_deref() {
            Some("http") => Some(LevelFilter::INFO),
            Some("verbose") => Some(LevelFilter::DEBUG),
            Some("silly") => Some(LevelFilter::TRACE),
            _ => source.parsed("LOG_LEVEL", "one of: off, error, warn, info, debug, trace")?,
        };
        let usual_format = if is_production {
            LogFormat::Json
        } else {
            LogFormat::Text
        };
        Ok(Self {
            level: level.unwrap_or(LevelFilter::INFO),
            format: source.choice("LOG_FORMAT")?.unwrap_or(usual_format),
        })
    }
}
