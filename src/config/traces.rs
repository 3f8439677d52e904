//! Where traces go. OpenTelemetry's SDK reads its other variables from the environment by itself.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;
use url::Url;

use super::source::{Source, web_url};

#[cfg_attr(test, derive(Debug))]
pub struct TracesConfig {
    pub endpoint: Url,
    pub headers: HashMap<String, String>,
}

impl TracesConfig {
    /// The variables may be meant for another program, so one that cannot be used is only a
    /// warning.
    pub fn read(source: &Source, warnings: &mut Vec<String>) -> Option<Self> {
        if is_set_to(source, "OTEL_SDK_DISABLED", "true")
            || is_set_to(source, "OTEL_TRACES_EXPORTER", "none")
        {
            return None;
        }

        let endpoint = endpoint(source)?;
        let protocol = source
            .text("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL")
            .or(source.text("OTEL_EXPORTER_OTLP_PROTOCOL"));
        let endpoint = match web_url(&endpoint) {
            Some(url) if protocol != Some("grpc") => url,
            _ => {
                let warning = "Tracing is off: OTEL_EXPORTER_OTLP_ENDPOINT must be an \
                               http:// or https:// URL, for OTLP over HTTP and not gRPC";
                warnings.push(warning.to_owned());
                return None;
            }
        };

        warn_of_ignored_variables(source, warnings);

        let pairs = source.list("OTEL_EXPORTER_OTLP_HEADERS");
        let headers = pairs.into_iter().filter_map(header).collect();
        Some(Self { endpoint, headers })
    }
}

fn is_set_to(source: &Source, name: &'static str, value: &str) -> bool {
    source
        .text(name)
        .is_some_and(|text| text.eq_ignore_ascii_case(value))
}

/// The collector's URL for traces. None if nothing asks for tracing.
fn endpoint(source: &Source) -> Option<String> {
    if let Some(endpoint) = source.text("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") {
        return Some(endpoint.to_owned());
    }

    let base = match source.text("OTEL_EXPORTER_OTLP_ENDPOINT") {
        Some(base) => base,
        None if is_set_to(source, "OTEL_TRACES_EXPORTER", "otlp") => "http://localhost:4318",
        None => return None,
    };
    Some(format!("{}/v1/traces", base.trim_end_matches('/')))
}

fn warn_of_ignored_variables(source: &Source, warnings: &mut Vec<String>) {
    for name in source.skipped("OTEL_") {
        warnings.push(format!(
            "{name} in .env has no effect; set it in the environment"
        ));
    }

    for name in [
        "OTEL_EXPORTER_OTLP_CERTIFICATE",
        "OTEL_EXPORTER_OTLP_TRACES_CERTIFICATE",
        "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE",
        "OTEL_EXPORTER_OTLP_TRACES_CLIENT_CERTIFICATE",
        "OTEL_EXPORTER_OTLP_CLIENT_KEY",
        "OTEL_EXPORTER_OTLP_TRACES_CLIENT_KEY",
    ] {
        if source.foreign(name).is_some() {
            warnings.push(format!(
                "{name} is not supported: the collector must have a certificate \
                 that the system trusts, and ask for none"
            ));
        }
    }

    let is_supported = |name: &str| name.eq_ignore_ascii_case("tracecontext");
    let propagators = source.list("OTEL_PROPAGATORS");
    if !propagators.into_iter().all(is_supported) {
        let warning =
            "OTEL_PROPAGATORS has no effect: only tracecontext is supported, and it is always on";
        warnings.push(warning.to_owned());
    }
}

/// Reads `name=value`, where the value is percent-encoded.
fn header(pair: &str) -> Option<(String, String)> {
    let (name, value) = pair.split_once('=')?;
    let value = percent_decode_str(value.trim()).decode_utf8_lossy();
    Some((name.trim().to_owned(), value.into_owned()))
}
