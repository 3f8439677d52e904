//! The `.env` file, which may be the Node backend's own.
//!
//! The file is cut into variables where Node's dotenv would cut it, so that nothing inside someone
//! else's value is taken for a setting. dotenvy then parses the variables that are ours.

use std::{collections::BTreeMap, fs, io};

use regex_lite::Regex;

use super::error::ConfigError;

/// A name, then a value that is quoted and may span lines, or that runs up to a `#`.
const VARIABLE: &str = r#"(?mx)
    ^[\ \t]* (?:export[\ \t]+)? (?<name>[\w.-]+) (?:[\ \t]*= | :[\ \t])
    (?<value> \s*'(?:\\'|[^'])*' | \s*"(?:\\"|[^"])*" | \s*`(?:\\`|[^`])*` | [^\#\n]*)
    [\ \t]* (?:\#.*)? $"#;
/// Stands in for `$` while dotenvy parses. It would expand `ab$cd` to `ab`, and so silently cut a
/// secret that Node reads whole.
const DOLLAR: &str = "\u{e000}";

#[derive(Default)]
pub struct File {
    pub ours: Vec<Variable>,
    /// The other variables, as Node reads them.
    pub foreign: BTreeMap<String, String>,
}

pub struct Variable {
    pub name: String,
    pub value: String,
    /// Why Node would read another value.
    pub disagreement: Option<&'static str>,
}

/// A file that does not exist counts as empty.
pub fn read_if_present(path: &str) -> io::Result<Vec<u8>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        result => result,
    }
}

pub fn parse(bytes: &[u8], is_ours: impl Fn(&str) -> bool) -> Result<File, ConfigError> {
    let (text, _, _) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let pattern =
        Regex::new(VARIABLE).map_err(|error| ConfigError::Unreadable(io::Error::other(error)))?;

    let mut file = File::default();
    let mut rest = text.as_str();
    let mut is_in_foreign_value = false;

    while let Some(line) = rest.lines().next() {
        let syntax_error = || {
            let already_read = &text[..text.len() - rest.len()];
            ConfigError::Syntax(already_read.matches('\n').count() + 1)
        };
        let variable = pattern
            .captures(rest)
            .filter(|found| found.get(0).is_some_and(|whole| whole.start() == 0));

        let mut length = line.len();
        match variable {
            Some(variable) if !is_ours(&variable["name"]) => {
                let value = as_node_reads(variable["value"].trim());
                file.foreign.insert(variable["name"].to_owned(), value);

                // A foreign value may span several lines.
                length = variable[0].len();
                is_in_foreign_value = true;
            }
            Some(variable) => {
                let Line::Variable { name, value } = parse_line(line) else {
                    return Err(syntax_error());
                };
                let disagreement = disagreement(variable["value"].trim(), &value);
                file.ours.push(Variable {
                    name,
                    value,
                    disagreement,
                });
                is_in_foreign_value = false;
            }
            None => {
                // Node skips any other line. We do so only where it cannot be a mistyped setting.
                let names_setting = line.split_whitespace().take(2).any(&is_ours);
                let may_skip = is_in_foreign_value && !names_setting;
                if !may_skip && matches!(parse_line(line), Line::Malformed) {
                    return Err(syntax_error());
                }
            }
        }

        rest = rest.get(length + 1..).unwrap_or_default();
    }

    Ok(file)
}

/// What dotenvy makes of one line.
enum Line {
    Variable {
        name: String,
        value: String,
    },
    /// It is empty, or only a comment.
    Blank,
    Malformed,
}

/// dotenvy takes an apostrophe in a trailing comment for an open quote, so it is given the line
/// only up to the first ` #` that lies outside quotes: the first at which the line parses.
fn parse_line(line: &str) -> Line {
    let line = line.trim().replace('$', DOLLAR);
    let before_comments = line
        .match_indices('#')
        .map(|(at, _)| &line[..at])
        .filter(|start| start.ends_with([' ', '\t']));

    for text in before_comments.chain([line.as_str()]) {
        match dotenvy::from_read_iter(text.as_bytes()).next() {
            Some(Ok((name, value))) => {
                let value = value.replace(DOLLAR, "$");
                return Line::Variable { name, value };
            }
            Some(Err(_)) => {}
            None => return Line::Blank,
        }
    }
    Line::Malformed
}

/// `written` is the value as far as Node reads it, with its quotes.
fn as_node_reads(written: &str) -> String {
    let inside = |quote: char| written.strip_prefix(quote)?.strip_suffix(quote);
    match inside('"') {
        Some(text) => text.replace(r"\n", "\n").replace(r"\r", "\r"),
        None => inside('\'').or(inside('`')).unwrap_or(written).to_owned(),
    }
}

fn disagreement(written: &str, ours: &str) -> Option<&'static str> {
    if as_node_reads(written) == ours {
        None
    } else if written.starts_with('`') {
        Some("Node takes backticks for quotes, and this service keeps them")
    } else if ours.contains('#') && !written.contains('#') {
        Some("Node ends an unquoted value at #, and this service keeps the rest")
    } else {
        Some("Node keeps backslashes and inner quotes, and this service interprets them")
    }
}
