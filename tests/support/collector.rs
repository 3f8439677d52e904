//! An OTLP/HTTP receiver on loopback, which decodes with the protocol's official definitions.

use std::sync::{Arc, Mutex};

use axum::{Router, body::Bytes, http::HeaderMap, routing::post};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
pub use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use tokio::net::TcpListener;

use super::eventually;

pub struct Collector {
    pub url: String,
    pub exports: Arc<Mutex<Vec<(HeaderMap, ExportTraceServiceRequest)>>>,
}

impl Collector {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let collector = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            exports: Arc::default(),
        };
        let exports = Arc::clone(&collector.exports);
        let receive = async move |headers: HeaderMap, body: Bytes| {
            assert_eq!(headers["content-type"], "application/x-protobuf");
            exports
                .lock()
                .unwrap()
                .push((headers, ExportTraceServiceRequest::decode(body).unwrap()));
        };
        tokio::spawn(
            axum::serve(listener, Router::new().route("/v1/traces", post(receive))).into_future(),
        );
        collector
    }

    pub fn settings(&self) -> [(&str, &str); 2] {
        [
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &self.url),
            ("OTEL_BSP_SCHEDULE_DELAY", "50"),
        ]
    }

    pub fn spans(&self) -> Vec<Span> {
        let exports = self.exports.lock().unwrap();
        let scopes = exports
            .iter()
            .flat_map(|(_, export)| &export.resource_spans)
            .flat_map(|it| &it.scope_spans);
        scopes.flat_map(|scope| scope.spans.clone()).collect()
    }

    /// Waits for it.
    pub async fn span(&self, name: &str) -> Span {
        let find = || self.spans().into_iter().find(|span| span.name == name);
        eventually(&format!("the span {name:?} arrives"), async || {
            find().is_some()
        })
        .await;
        find().unwrap()
    }
}

pub fn hex(id: &[u8]) -> String {
    id.iter().map(|byte| format!("{byte:02x}")).collect()
}
