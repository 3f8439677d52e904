//! Where traces go. OpenTelemetry's SDK reads its other variables from the environment by itself.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;
use url::Url;

use super::source::Source;

#[cfg_attr(test, derive(Debug))]
pub struct TracesConfig {
    pub endpoint: Url,
    pub headers: HashMap<String, String>,
}

impl TracesConfig {
    /// The variables may be meant for another program, so one that cannot be used is only a warning.
    pub fn read(source: &Source, warnings: &mut Vec<String>) -> Option<Self> {
        let is = |name, value: &str| {
            source
                .text(name)
                .is_some_and(|text| text.eq_ignore_ascii_case(value))
        };
        if is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none") {
            return None;
        }
        let usual_base = is("OTEL_TRACES_EXPORTER", "otlp").then_some("http://localhost:4318");
        let base = source.text("OTEL_EXPORTER_OTLP_ENDPOINT").or(usual_base);
        let endpoint = (source
            .text("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
            .map(str::to_owned))
        .or_else(|| Some(format!("{}/v1/traces", base?.trim_end_matches('/'))))?;
        let endpoint = Url::parse(&endpoint)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        let protocol = source
            .text("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL")
            .or(source.text("OTEL_EXPORTER_OTLP_PROTOCOL"));
        let Some(endpoint) = endpoint.filter(|_| protocol != Some("grpc")) else {
            warnings.push("Tracing is off: OTEL_EXPORTER_OTLP_ENDPOINT must be an http:// or https:// URL, for OTLP over HTTP and not gRPC".to_owned());
            return None;
        };
        warnings.extend(
            source
                .skipped("OTEL_")
                .map(|name| format!("{name} in .env has no effect; set it in the environment")),
        );

        for name in [
            "OTEL_EXPORTER_OTLP_CERTIFICATE",
            "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE",
            "OTEL_EXPORTER_OTLP_CLIENT_KEY",
        ] {
            let names = [
                name.to_owned(),
                name.replace("OTEL_EXPORTER_OTLP_", "OTEL_EXPORTER_OTLP_TRACES_"),
            ];
            let set = names
                .into_iter()
                .filter(|name| source.foreign(name).is_some());
            warnings.extend(set.map(|name| format!("{name} is not supported: the collector must have a certificate that the system trusts, and ask for none")));
        }
        if source
            .list("OTEL_PROPAGATORS")
            .iter()
            .any(|name| !name.eq_ignore_ascii_case("tracecontext"))
        {
            warnings.push(
                "OTEL_PROPAGATORS has no effect: only tracecontext is supported, and it is always on"
                    .to_owned(),
            );
        }

        let header = |pair: &str| {
            let (name, value) = pair.split_once('=')?;
            Some((
                name.trim().to_owned(),
                percent_decode_str(value.trim())
                    .decode_utf8_lossy()
                    .into_owned(),
            ))
        };
        Some(Self {
            endpoint,
            headers: source
                .list("OTEL_EXPORTER_OTLP_HEADERS")
                .into_iter()
                .filter_map(header)
                .collect(),
        })
    }
}
