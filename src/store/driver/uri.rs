//! `MONGODB_URI`, which is usually the Node backend's own.

use mongodb::{
    error::ErrorKind,
    options::{ClientOptions, ConnectionString},
};

use super::error::ConnectError;

/// Options that say nothing about where to connect or how to log in. This service sets its own read
/// preference, concerns and deadlines, and the rest only tune Node's driver.
const IGNORED_OPTIONS: [&str; 24] = [
    "w",
    "journal",
    "j",
    "fsync",
    "wtimeout",
    "wtimeoutms",
    "readconcernlevel",
    "readpreference",
    "readpreferencetags",
    "maxstalenessseconds",
    "sockettimeoutms",
    "waitqueuetimeoutms",
    "timeoutms",
    "minheartbeatfrequencyms",
    "family",
    "autoselectfamily",
    "autoselectfamilyattempttimeout",
    "keepalive",
    "keepaliveinitialdelay",
    "nodelay",
    "monitorcommands",
    "ignoreundefined",
    "usenewurlparser",
    "useunifiedtopology",
];
/// Compression is negotiated, so any other that the URI offers can be left out.
const COMPRESSORS: [&str; 2] = ["snappy", "zlib"];

pub async fn client_options(uri: &str) -> Result<ClientOptions, ConnectError> {
    let (address, query) = uri.split_once('?').unwrap_or((uri, ""));
    let options: Vec<String> = query.split('&').filter_map(translate).collect();
    let parse =
        |options: &[String]| ConnectionString::parse(format!("{address}?{}", options.join("&")));

    let parsed = parse(&options).map_err(|_| {
        // The driver's message may quote the password, so the culprit is found by leaving options
        // out.
        let usable = (0..options.len())
            .rev()
            .find(|count| parse(&options[..*count]).is_ok());
        match usable.and_then(|count| options.get(count)) {
            // With an `@` after it, the `?` may be part of a password.
            Some(option) if !query.contains('@') => {
                ConnectError::BadOption(option.split('=').next().unwrap_or_default().to_owned())
            }
            _ => ConnectError::BadUri,
        }
    })?;

    ClientOptions::parse(parsed)
        .await
        .map_err(|error| match *error.kind {
            ErrorKind::DnsResolve { message, .. } => ConnectError::Unreachable {
                hosts: "its SRV record".to_owned(),
                cause: message,
            },
            _ => ConnectError::BadUri,
        })
}

/// One `name=value` as this driver takes it, or nothing if it can be left out.
fn translate(option: &str) -> Option<String> {
    let (name, value) = option.split_once('=').unwrap_or((option, ""));
    match name.to_lowercase().as_str() {
        "" => None,
        name if IGNORED_OPTIONS.contains(&name) => None,
        "authmechanism" if value.eq_ignore_ascii_case("default") => None,
        "authmechanism" => Some(format!("{name}={}", value.to_uppercase())),
        // Each of these says what the driver does anyway.
        "tlsallowinvalidhostnames" if value == "false" => None,
        "maxpoolsize" if value == "0" => None,
        "compressors" => {
            let usable: Vec<&str> = COMPRESSORS
                .into_iter()
                .filter(|compressor| value.contains(compressor))
                .collect();
            if usable.is_empty() {
                return None;
            }
            Some(format!("{name}={}", usable.join(",")))
        }
        _ => Some(option.to_owned()),
    }
}
