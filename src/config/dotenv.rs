//! The `.env` file, which may be the Node backend's own.
//!
//! The file is cut into variables where Node's dotenv would cut it, so that nothing inside someone
//! else's value is taken for a setting. dotenvy then parses the variables that are ours.

use std::collections::BTreeMap;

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

pub fn parse(bytes: &[u8], is_ours: impl Fn(&str) -> bool) -> Result<File, ConfigError> {
    let text = encoding_rs::UTF_8
        .decode(bytes)
        .0
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    let pattern = Regex::new(VARIABLE)
        .map_err(|error| ConfigError::Unreadable(std::io::Error::other(error)))?;
    let mut file = File::default();
    let (mut rest, mut is_in_foreign_value) = (text.as_str(), false);
    while let Some(line) = rest.lines().next() {
        let syntax_error =
            || ConfigError::Syntax(text[..text.len() - rest.len()].matches('\n').count() + 1);
        let found = pattern
            .captures(rest)
            .filter(|found| found.get(0).is_some_and(|all| all.start() == 0));
        let mut length = line.len();
        match found {
            Some(found) if !is_ours(&found["name"]) => {
                file.foreign.insert(
                    found["name"].to_owned(),
                    as_node_reads(found["value"].trim()),
                );
                (length, is_in_foreign_value) = (found[0].len(), true);
            }
            Some(found) => {
                let (name, value) = parse_line(line).flatten().ok_or_else(syntax_error)?;
                file.ours.push(Variable {
                    disagreement: disagreement(found["value"].trim(), &value),
                    name,
                    value,
                });
                is_in_foreign_value = false;
            }
            // Node skips any other line. We do so only where it cannot be a mistyped setting.
            None if is_in_foreign_value && !line.split_whitespace().take(2).any(&is_ours) => {}
            None => drop(parse_line(line).ok_or_else(syntax_error)?),
        }
        rest = rest.get(length + 1..).unwrap_or_default();
    }
    Ok(file)
}

/// dotenvy takes an apostrophe in a trailing comment for an open quote, so it is given the line
/// only up to the first ` #` that lies outside quotes: the first at which the line parses.
fn parse_line(line: &str) -> Option<Option<(String, String)>> {
    let line = line.trim().replace('$', DOLLAR);
    let before_comments = line
        .match_indices('#')
        .map(|(at, _)| &line[..at])
        .filter(|start| start.ends_with([' ', '\t']));
    let parsed = before_comments.chain([line.as_str()]).find_map(|text| {
        dotenvy::from_read_iter(text.as_bytes())
            .next()
            .transpose()
            .ok()
    })?;
    Some(parsed.map(|(name, value)| (name, value.replace(DOLLAR, "$"))))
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
