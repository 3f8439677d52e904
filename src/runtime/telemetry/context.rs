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

    /// `tracestate` may come in several headers. If it is too long, entries are dropped from its
    /// end.
    pub fn from_headers<'a>(parent: Option<&str>, states: impl Iterator<Item = &'a str>) -> Self {
        let mut headers = HashMap::new();
        if let Some(parent) = parent
            && !parent.is_empty()
            && parent.len() <= MAX_HEADER_BYTES
        {
            headers.insert("traceparent".to_owned(), parent.to_owned());
        }

        let state = join_states(states);
        if !state.is_empty() {
            headers.insert("tracestate".to_owned(), state);
        }
        Self(headers)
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

    /// The span for work that several requests share. It lies in the first sampled trace, and links
    /// to all.
    pub fn shared_span<'a>(
        traces: impl Iterator<Item = &'a Self>,
        span: impl FnOnce() -> Span,
    ) -> Span {
        let contexts = traces.filter(|trace| !trace.is_empty()).map(Self::context);
        let sampled: Vec<Context> = contexts
            .filter(|context| context.span().span_context().is_sampled())
            .collect();
        let Some(first) = sampled.first() else {
            return Span::none();
        };

        let span = span();
        span.set_parent(first.clone()).ok();
        for context in &sampled {
            span.add_link(context.span().span_context().clone());
        }
        span
    }

    fn context(&self) -> Context {
        TraceContextPropagator::new().extract_with_context(&Context::new(), &self.0)
    }
}

/// Joins the entries of `tracestate` headers with commas, for as long as they fit.
fn join_states<'a>(states: impl Iterator<Item = &'a str>) -> String {
    let entries = states
        .flat_map(|state| state.split(','))
        .map(str::trim)
        .filter(|entry| !entry.is_empty());

    let mut joined = String::new();
    for entry in entries {
        let separator = if joined.is_empty() { "" } else { "," };
        if joined.len() + separator.len() + entry.len() > MAX_HEADER_BYTES {
            break;
        }
        joined.push_str(separator);
        joined.push_str(entry);
    }
    joined
}

/// The current trace's id, for a log line.
pub fn trace_id() -> Option<String> {
    let span = Span::current();
    if span.is_disabled() {
        return None;
    }
    Some(span.context().span().span_context().trace_id().to_string())
}

/// Makes the span only inside a trace, so that probes and polls do not start traces of their own.
pub fn within_trace(span: impl FnOnce() -> Span) -> Span {
    if Span::current().is_disabled() {
        Span::none()
    } else {
        span()
    }
}
