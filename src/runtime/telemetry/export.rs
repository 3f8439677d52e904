//! Sends spans over OTLP, from a thread of their own. When its queue is full, spans are dropped.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use opentelemetry::{Key, KeyValue, trace::TracerProvider};
use opentelemetry_otlp::{ExporterBuildError, Protocol, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    trace::{SdkTracerProvider, SpanData, SpanExporter},
};
use tracing::{info, warn};
use tracing_subscriber::{Layer, Registry};

use crate::config::TracesConfig;

const NAME: &str = env!("CARGO_PKG_NAME");
/// The most that a dead collector adds to a shutdown.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Export(SdkTracerProvider);

impl Export {
    pub fn start(config: &TracesConfig) -> Result<Self, ExporterBuildError> {
        let exporter = opentelemetry_otlp::SpanExporter::builder()
            .with_http()
            .with_protocol(Protocol::HttpBinary)
            .with_endpoint(config.endpoint.as_str())
            .with_headers(config.headers.clone())
            .build()?;
        let exporter = Logged {
            exporter,
            is_failing: AtomicBool::new(false),
        };

        let resource = Resource::builder()
            .with_service_name(service_name())
            .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
            .build();

        let provider = SdkTracerProvider::builder()
            .with_resource(resource)
            .with_batch_exporter(exporter)
            .build();
        Ok(Self(provider))
    }

    pub fn layer(&self) -> impl Layer<Registry> + use<> {
        let layer = tracing_opentelemetry::layer().with_tracer(self.0.tracer(NAME));
        layer
            .with_location(false)
            .with_threads(false)
            .with_target(false)
            .with_tracked_inactivity(false)
    }
}

impl Drop for Export {
    fn drop(&mut self) {
        self.0.shutdown_with_timeout(FLUSH_TIMEOUT).ok();
    }
}

/// The name that the SDK finds in `OTEL_SERVICE_NAME` or `OTEL_RESOURCE_ATTRIBUTES`, or our own.
fn service_name() -> String {
    let detected = Resource::builder().build().get(&Key::new("service.name"));
    match detected.map(|name| name.to_string()) {
        Some(name) if !name.starts_with("unknown_service") => name,
        _ => NAME.to_owned(),
    }
}

/// Logs when exports begin to fail, without the SDK's own message, which quotes the URL.
#[derive(Debug)]
struct Logged {
    exporter: opentelemetry_otlp::SpanExporter,
    is_failing: AtomicBool,
}

impl SpanExporter for Logged {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let result = self.exporter.export(batch).await;

        let is_failing = result.is_err();
        let was_failing = self.is_failing.swap(is_failing, Ordering::Relaxed);
        if is_failing && !was_failing {
            warn!(
                "The collector does not take traces; check OTEL_EXPORTER_OTLP_ENDPOINT and \
                 OTEL_EXPORTER_OTLP_HEADERS"
            );
        } else if was_failing && !is_failing {
            info!("The collector takes traces again");
        }
        result
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}
