//! Where settings come from: the environment first, then `.env` in the working directory.

use std::{
    collections::{BTreeMap, HashMap},
    env,
    fmt::Display,
    ops::RangeInclusive,
    str::FromStr,
    time::Duration,
};

use strum::VariantNames;
use url::Url;

use super::{
    dotenv::{self, Variable},
    error::ConfigError,
    secret_files::{self, SECRETS},
};

/// Every setting with its default, as a `.env` file.
pub const EXAMPLE: &str = include_str!("../../.env.example");

pub struct Source {
    values: HashMap<String, String>,
    /// Variables in `.env` that are someone else's, and have a value.
    foreign: BTreeMap<String, String>,
    /// These are logged once the log has started. They never quote a setting's value.
    pub warnings: Vec<String>,
}

impl Source {
    pub fn load() -> Result<Self, ConfigError> {
        let file = dotenv::read_if_present(".env").map_err(ConfigError::Unreadable)?;
        let environment = env::vars_os().map(|(name, value)| {
            let name = name.to_string_lossy().into_owned();
            let value = value.to_string_lossy().into_owned();
            (name, value)
        });

        Self::of(&file, environment)
    }

    pub fn of(
        file: &[u8],
        environment: impl Iterator<Item = (String, String)>,
    ) -> Result<Self, ConfigError> {
        let file = dotenv::parse(file, is_ours)?;
        let is_set = |(_, value): &(String, String)| !value.trim().is_empty();

        let mut from_environment: HashMap<String, String> = environment.filter(is_set).collect();
        from_environment.extend(secret_files::read_all(&from_environment)?);

        let mut values = HashMap::new();
        let mut warnings = Vec::new();
        for (name, variable) in in_effect(file.ours, &from_environment) {
            if let Some(cause) = variable.disagreement {
                warnings.push(format!(
                    "{name} in .env is not the value that the Node backend reads. {cause}. \
                     Put it in single quotes"
                ));
            }
            values.insert(name, variable.value);
        }
        values.extend(secret_files::read_all(&values)?);
        values.extend(from_environment);

        if let Some(path) = values.get("JWT_SECRET_ENV_FILE") {
            match secret_files::cut_by_compose(path) {
                Ok(whole_secrets) => values.extend(whole_secrets),
                Err(error) => warnings.push(format!(
                    "JWT_SECRET_ENV_FILE cannot be read, \
                     so a JWT_SECRET that holds $ must be in single quotes: {error}"
                )),
            }
        }

        Ok(Self {
            values,
            foreign: file.foreign.into_iter().filter(is_set).collect(),
            warnings,
        })
    }

    /// The variables in `.env` that start with `prefix`, and that this service does not read from
    /// there.
    pub fn skipped(&self, prefix: &str) -> impl Iterator<Item = &String> {
        self.foreign
            .keys()
            .filter(move |name| name.starts_with(prefix) && !self.values.contains_key(*name))
    }

    /// A variable that is another program's, such as the backend's.
    pub fn foreign(&self, name: &str) -> Option<&str> {
        self.values
            .get(name)
            .or(self.foreign.get(name))
            .map(|value| value.trim())
    }

    /// The value with its spaces, which count in a secret.
    pub fn verbatim(&self, name: &'static str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    pub fn text(&self, name: &'static str) -> Option<&str> {
        self.verbatim(name).map(str::trim)
    }

    pub fn list(&self, name: &'static str) -> Vec<&str> {
        let items = self.text(name).unwrap_or_default().split(',');
        items
            .map(str::trim)
            .filter(|item| !item.is_empty())
            .collect()
    }

    /// Parses the value in lower case.
    pub fn parsed<T: FromStr>(
        &self,
        name: &'static str,
        expected: &str,
    ) -> Result<Option<T>, ConfigError> {
        let Some(text) = self.text(name) else {
            return Ok(None);
        };

        match text.to_lowercase().parse() {
            Ok(value) => Ok(Some(value)),
            Err(_) => Err(ConfigError::setting(name, format!("must be {expected}"))),
        }
    }

    pub fn choice<T: FromStr + VariantNames>(
        &self,
        name: &'static str,
    ) -> Result<Option<T>, ConfigError> {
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

/// Whether this service reads the variable. The example file names every setting.
fn is_ours(name: &str) -> bool {
    if name == "NODE_ENV" {
        return true;
    }
    if let Some(secret) = name.strip_suffix("_FILE")
        && SECRETS.contains(&secret)
    {
        return true;
    }

    EXAMPLE
        .lines()
        .filter_map(|line| line.trim_start_matches("# ").split_once('='))
        .any(|(example, _)| example == name)
}

/// The variables of `.env` that have a value, and that the environment does not overrule.
fn in_effect(
    variables: Vec<Variable>,
    environment: &HashMap<String, String>,
) -> BTreeMap<String, Variable> {
    // A name's last value counts even if it is blank, so drop the blank ones only afterwards.
    let mut by_name = BTreeMap::new();
    for variable in variables {
        by_name.insert(variable.name.clone(), variable);
    }

    by_name.retain(|name, variable| {
        // A secret in the environment overrules its `_FILE` variant in `.env` too.
        let is_overruled = environment.contains_key(name)
            || environment.contains_key(name.trim_end_matches("_FILE"));
        !variable.value.trim().is_empty() && !is_overruled
    });
    by_name
}

/// Parses an `http://` or `https://` URL.
pub fn web_url(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok()?;
    match url.scheme() {
        "http" | "https" => Some(url),
        _ => None,
    }
}
