//! Where settings come from: the environment first, then `.env` in the working directory.

use std::{
    collections::HashMap, env, fmt::Display, fs, io, ops::RangeInclusive, str::FromStr, time::Duration,
};

use strum::VariantNames;

/// Stands in for `$` while dotenvy parses. It would expand `ab$cd` to `ab`, and so silently cut a
/// secret that the Node backend's dotenv reads whole.
const DOLLAR: &str = "\u{e000}";

/// No variant holds a value: any of them may be a secret.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("{name} {problem}")]
    Setting { name: &'static str, problem: String },
    #[error(".env cannot be read: {0}")]
    Unreadable(io::Error),
    #[error(
        ".env line {0} cannot be parsed, so none of the file was applied. Write NAME=value on one line, \
         with single quotes around a value that holds spaces, quotes or backslashes"
    )]
    Syntax(usize),
}

impl ConfigError {
    pub fn setting(name: &'static str, problem: impl Into<String>) -> Self {
        Self::Setting { name, problem: problem.into() }
    }
}

pub struct Source(HashMap<String, String>);

impl Source {
    pub fn load() -> Result<Self, ConfigError> {
        let file = match fs::read(".env") {
            Ok(bytes) => parse_dotenv(&bytes)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            Err(error) => return Err(ConfigError::Unreadable(error)),
        };
        let environment = env::vars_os()
            .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
        let settings = file.into_iter().chain(environment).filter(|(_, value)| !value.trim().is_empty());
        Ok(Self(settings.collect()))
    }

    /// The value with its spaces, which count in a secret.
    pub fn verbatim(&self, name: &'static str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn text(&self, name: &'static str) -> Option<&str> {
        self.verbatim(name).map(str::trim)
    }

    pub fn list(&self, name: &'static str) -> Vec<&str> {
        let items = self.text(name).unwrap_or_default().split(',');
        items.map(str::trim).filter(|item| !item.is_empty()).collect()
    }

    /// Parses the value in lower case.
    pub fn parsed<T: FromStr>(&self, name: &'static str, expected: &str) -> Result<Option<T>, ConfigError> {
        let value = self.text(name).map(|text| text.to_lowercase().parse()).transpose();
        value.map_err(|_| ConfigError::setting(name, format!("must be {expected}")))
    }

    pub fn choice<T: FromStr + VariantNames>(&self, name: &'static str) -> Result<Option<T>, ConfigError> {
        self.parsed(name, &format!("one of: {}", T::VARIANTS.join(", ")))
    }

    pub fn number<T>(
        &self,
        name: &'static str,
        default: T,
        range: RangeInclusive<T>,
    ) -> Result<T, ConfigError>
    where
        T: FromStr + PartialOrd + Display,
    {
        let expected = format!("a whole number from {} to {}", range.start(), range.end());
        match self.parsed(name, &expected)? {
            None => Ok(default),
            Some(number) if range.contains(&number) => Ok(number),
            Some(_) => Err(ConfigError::setting(name, format!("must be {expected}"))),
        }
    }

    pub fn millis(
        &self,
        name: &'static str,
        default: u64,
        range: RangeInclusive<u64>,
    ) -> Result<Duration, ConfigError> {
        self.number(name, default, range).map(Duration::from_millis)
    }
}

/// Line by line, so that an error has a line number and an open quote cannot swallow later settings.
fn parse_dotenv(bytes: &[u8]) -> Result<Vec<(String, String)>, ConfigError> {
    let text = encoding_rs::UTF_8.decode(bytes).0.replace('$', DOLLAR).replace("\r\n", "\n");
    let mut settings = Vec::new();
    for (number, line) in (1..).zip(text.split(['\n', '\r'])) {
        let setting = parse_line(line.trim()).ok_or(ConfigError::Syntax(number))?;
        settings.extend(setting.map(|(name, value)| (name, value.replace(DOLLAR, "$"))));
    }
    Ok(settings)
}

/// dotenvy takes an apostrophe in a trailing comment for an open quote, so it is given the line
/// only up to the first ` #` that lies outside quotes: the first at which the line parses.
fn parse_line(line: &str) -> Option<Option<(String, String)>> {
    let before_comments =
        line.match_indices('#').map(|(at, _)| &line[..at]).filter(|start| start.ends_with([' ', '\t']));
    before_comments
        .chain([line])
        .find_map(|text| dotenvy::from_read_iter(text.as_bytes()).next().transpose().ok())
}
