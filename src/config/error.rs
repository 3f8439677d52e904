//! Why the settings cannot be used.

use std::io;

/// No variant holds a value: any of them may be a secret.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("{name} {problem}")]
    Setting { name: &'static str, problem: String },
    #[error(".env cannot be read: {0}")]
    Unreadable(io::Error),
    #[error(
        ".env line {0} cannot be parsed, so none of the file was applied. \
         Write NAME=value on one line, \
         with single quotes around a value that holds spaces, quotes or backslashes"
    )]
    Syntax(usize),
}

impl ConfigError {
    pub fn setting(name: &'static str, problem: impl Into<String>) -> Self {
        Self::Setting {
            name,
            problem: problem.into(),
        }
    }
}
