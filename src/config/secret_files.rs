//! Secrets that are kept in files, as Docker and Kubernetes mount them.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, Read},
};

use super::{dotenv, error::ConfigError};

/// Each of these can also be given as `<NAME>_FILE`.
pub const SECRETS: [&str; 10] = [
    "MONGODB_URI",
    "REDIS_URL",
    "REDIS_SENTINEL_MASTER_PASSWORD",
    "JWT_SECRET",
    "JWT_SECRET_PREVIOUS",
    "STELLAR_RPC_URL",
    "STELLAR_RPC_HEADER",
    "WEBHOOK_URL",
    "WEBHOOK_SECRET",
    "OTEL_EXPORTER_OTLP_HEADERS",
];
const MAX_BYTES: u64 = 64 * 1024;

type Variables = HashMap<String, String>;

/// The secrets that these variables name files for.
pub fn read_all(variables: &Variables) -> Result<Variables, ConfigError> {
    let mut secrets = Variables::new();
    for name in SECRETS {
        let Some(path) = variables.get(&format!("{name}_FILE")) else {
            continue;
        };
        let problem = match read(path.trim()) {
            Err(error) => format!("cannot be read from {name}_FILE: {error}"),
            // Emptying this file is how a rotation ends.
            Ok(secret) if secret.trim().is_empty() && name == "JWT_SECRET_PREVIOUS" => continue,
            Ok(secret) if secret.trim().is_empty() => {
                format!("is missing: {name}_FILE names an empty file")
            }
            Ok(secret) if variables.get(name).is_some_and(|direct| *direct != secret) => {
                format!("and {name}_FILE are both set, and differ; remove one")
            }
            Ok(secret) => {
                secrets.insert(name.to_owned(), secret);
                continue;
            }
        };
        return Err(ConfigError::setting(name, problem));
    }
    Ok(secrets)
}

/// Drops the line ending and the byte order mark that editors add.
fn read(path: &str) -> io::Result<String> {
    let mut bytes = Vec::new();
    if File::open(path)?
        .take(MAX_BYTES + 1)
        .read_to_end(&mut bytes)? as u64
        > MAX_BYTES
    {
        return Err(io::Error::other("it is larger than 64 KiB"));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.trim_end_matches(['\r', '\n']).to_owned()),
        _ => Err(io::Error::other("it is not text")),
    }
}

/// Compose reads `ab$cd` in `.env` as `ab`, where the backend reads it whole. So token secrets that hold
/// a `$` are taken from the file itself. A value such as `${OTHER}` is meant for Compose, and is left to it.
pub fn cut_by_compose(path: &str) -> io::Result<Variables> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        bytes => bytes?,
    };
    let file = dotenv::parse(&bytes, |name| {
        matches!(name, "JWT_SECRET" | "JWT_SECRET_PREVIOUS")
    });
    let mut secrets: Variables = file
        .map_err(io::Error::other)?
        .ours
        .into_iter()
        .map(|it| (it.name, it.value))
        .collect();
    secrets.retain(|_, value| {
        value.contains('$') && !(value.starts_with("${") && value.ends_with('}'))
    });
    Ok(secrets)
}
