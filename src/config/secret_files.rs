//! Secrets that are kept in files, as Docker and Kubernetes mount them.

use std::{
    collections::HashMap,
    fs::File,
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
        let secret = read(path.trim()).map_err(|error| {
            ConfigError::setting(name, format!("cannot be read from {name}_FILE: {error}"))
        })?;

        if secret.trim().is_empty() {
            // Emptying this file is how a rotation ends.
            if name == "JWT_SECRET_PREVIOUS" {
                continue;
            }
            let problem = format!("is missing: {name}_FILE names an empty file");
            return Err(ConfigError::setting(name, problem));
        }
        if variables.get(name).is_some_and(|direct| *direct != secret) {
            let problem = format!("and {name}_FILE are both set, and differ; remove one");
            return Err(ConfigError::setting(name, problem));
        }

        secrets.insert(name.to_owned(), secret);
    }

    Ok(secrets)
}

/// Drops the line ending and the byte order mark that editors add.
fn read(path: &str) -> io::Result<String> {
    let mut bytes = Vec::new();
    let mut file = File::open(path)?.take(MAX_BYTES + 1);
    let length = file.read_to_end(&mut bytes)?;
    if length as u64 > MAX_BYTES {
        return Err(io::Error::other("it is larger than 64 KiB"));
    }

    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed {
        return Err(io::Error::other("it is not text"));
    }
    Ok(text.trim_end_matches(['\r', '\n']).to_owned())
}

/// Compose reads `ab$cd` in `.env` as `ab`, where the backend reads it whole. So token secrets that
/// hold a `$` are taken from the file itself. A value such as `${OTHER}` is meant for Compose, and
/// is left to it.
pub fn cut_by_compose(path: &str) -> io::Result<Variables> {
    let bytes = dotenv::read_if_present(path)?;
    let is_token_secret = |name: &str| matches!(name, "JWT_SECRET" | "JWT_SECRET_PREVIOUS");
    let file = dotenv::parse(&bytes, is_token_secret).map_err(io::Error::other)?;

    let mut secrets = Variables::new();
    for variable in file.ours {
        secrets.insert(variable.name, variable.value);
    }

    secrets.retain(|_, value| {
        let is_for_compose = value.starts_with("${") && value.ends_with('}');
        value.contains('$') && !is_for_compose
    });
    Ok(secrets)
}
