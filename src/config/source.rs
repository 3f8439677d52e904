//! Where settings come from: the environment first, then `.env` in the working directory.

use std::{
    collections::{BTreeMap, HashMap},
    env,
    fmt::Display,
    fs, io,
    ops::RangeInclusive,
    str::FromStr,
    time::Duration,
};

use strum::VariantNames;

use super::{
    dotenv,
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
        let file = match fs::read(".env") {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            file => file.map_err(ConfigError::Unreadable)?,
        };
        Self::of(
            &file,
            env::vars_os().map(|(name, value)| {
                (
                    name.to_string_lossy().into(),
                    value.to_string_lossy().into(),
                )
            }),
        )
    }

    pub fn of(
        file: &[u8],
        environment: impl Iterator<Item = (String, String)>,
    ) -> Result<Self, ConfigError> {
        let file = dotenv::parse(file, is_ours)?;
        let is_set = |(_, value): &(String, String)| !value.trim().is_empty();
        let mut from_environment: HashMap<String, String> = environment.filter(is_set).collect();
        from_environment.extend(secret_files::read_all(&from_environment)?);

        // A secret in the environment overrules its `_FILE` variant in `.env` too.
        let is_overruled =
            |name: &str| from_environment.contains_key(name.trim_end_matches("_FILE"));
        let mut in_effect: BTreeMap<String, (String, Option<&str>)> = file
            .ours
            .into_iter()
            .map(|it| (it.name, (it.value, it.disagreement)))
            .collect();
        // Only now, because a name's last value counts even if it is blank.
        in_effect.retain(|name, (value, _)| {
            !value.trim().is_empty() && !from_environment.contains_key(name) && !is_overruled(name)
        });
        let warnings = in_effect.iter().filter_map(|(name, (_, disagreement))| {
            disagreement.map(|cause| {
                format!("{name} in .env is not the value that the Node backend reads. {cause}. Put it in single quotes")
            })
        });
        let mut warnings: Vec<String> = warnings.collect();
        let mut values: HashMap<String, String> = in_effect
            .into_iter()
            .map(|(name, (value, _))| (name, value))
            .collect();
        values.extend(secret_files::read_all(&values)?);
        values.extend(from_environment);

        match values.get("JWT_SECRET_ENV_FILE").map(|path| secret_files::cut_by_compose(path)).transpose() {
            Ok(whole) => values.extend(whole.into_iter().flatten()),
            Err(error) => warnings.push(format!(
                "JWT_SECRET_ENV_FILE cannot be read, so a JWT_SECRET that holds $ must be in single quotes: {error}"
            )),
        }
        Ok(Self {
            values,
            foreign: file.foreign.into_iter().filter(is_set).collect(),
            warnings,
        })
    }

    /// The variables in `.env` that start with `prefix`, and that this service does not read from there.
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
        let value = self
            .text(name)
            .map(|text| text.to_lowercase().parse())
            .transpose();
        value.map_err(|_| ConfigError::setting(name, format!("must be {expected}")))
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
    let mut examples = EXAMPLE
        .lines()
        .filter_map(|line| line.trim_start_matches("# ").split_once('='));
    name == "NODE_ENV"
        || name
            .strip_suffix("_FILE")
            .is_some_and(|name| SECRETS.contains(&name))
        || examples.any(|(example, _)| example == name)
}
