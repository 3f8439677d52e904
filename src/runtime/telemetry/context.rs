//! Carries a trace across a queue, the database or a request, as W3C Trace Context headers.

use std::collections::HashMap;

use opentelemetry::{Context, propagation::TextMapPropagator, trace::TraceContextExt};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use serde::{Deserialize, Serialize};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// What the specification asks to be passed on of `tracestate`.
const MAX_HEADER_BYTES: usize = 512;

/// Empty outside a trace.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct TraceContext(HashMap<String, String>);

impl TraceContext {
    pub fn of(span: &Span) -> Self {
        let mut headers = HashMap::new();
        if !span.is_disabled() {
            TraceContextPropagator::new().inject_context(&span.context(), &mut headers);
            headers.retain(|_, value| !value.is_empty());
        }
        Self(headers)
    }

    pub fn from_headers<'a>(header: impl Fn(&str) -> Option<&'a str>) -> Self {
        let read = |name: &str| {
            Some((name.to_owned(), header(name).filter(|it| it.len() <= MAX_HEADER_BYTES)?.to_owned()))
        };
        Self(["traceparent", "tracestate"].into_iter().filter_map(read).collect())
    }

    pub fn headers(&self) -> impl Iterator<Item = (&String, &String)> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Makes a new span a part of this trace.
    pub fn adopt(&self, span: Span) -> Span {
        span.set_parent(self.context()).ok();
        span
    }

    /// The span for work that several requests share. It lies in the first sampled trace, and links to all.
    pub fn shared_span<'a>(traces: impl Iterator<Item = &'a Self>, span: impl FnOnce() -> Span) -> Span {
        let contexts = traces.filter(|trace| !trace.is_empty()).map(Self::context);
        let sampled: Vec<Context> = contexts.filter(|it| it.span().span_context().is_sampled()).collect();
        let Some(first) = sampled.first() else { return Span::none() };
        let span = span();
        span.set_parent(first.clone()).ok();
        sampled.iter().for_each(|context| span.add_link(context.span().span_context().clone()));
        span
    }

    fn context(&self) -> Context {
        TraceContextPropagator::new().extract_with_context(&Context::new(), &self.0)
    }
}

/// The current trace's id, for a log line.
pub fn trace_id() -> Option<String> {
    let span = Span::current();
    (!span.is_disabled()).then(|| span.context().span().span_context().trace_id().to_string())
}

/// Makes the span only inside a trace, so that probes and polls do not start traces of their own.
pub fn within_trace(span: impl FnOnce() -> Span) -> Span {
    if Span::current().is_disabled() { Span::none() } else { span() }
}
