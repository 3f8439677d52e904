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

    /// `tracestate` may come in several headers. If it is too long, entries are dropped from its end.
    pub fn from_headers<'a>(parent: Option<&str>, states: impl Iterator<Item = &'a str>) -> Self {
        let mut room = MAX_HEADER_BYTES + 1;
        let entries = states
            .flat_map(|state| state.split(','))
            .map(str::trim)
            .filter(|entry| !entry.is_empty());
        let fitting: Vec<&str> = entries
            .take_while(|entry| {
                room.checked_sub(entry.len() + 1)
                    .map(|left| room = left)
                    .is_some()
            })
            .collect();
        let parent = parent
            .filter(|it| it.len() <= MAX_HEADER_BYTES)
            .unwrap_or_default();
        let headers = [
            ("traceparent", parent.to_owned()),
            ("tracestate", fitting.join(",")),
        ];
        Self(
            headers
                .into_iter()
                .filter(|(_, value)| !value.is_empty())
                .map(|(name, value)| (name.to_owned(), value))
                .collect(),
        )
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
    pub fn shared_span<'a>(
        traces: impl Iterator<Item = &'a Self>,
        span: impl FnOnce() -> Span,
    ) -> Span {
        let contexts = traces.filter(|trace| !trace.is_empty()).map(Self::context);
        let sampled: Vec<Context> = contexts
            .filter(|it| it.span().span_context().is_sampled())
            .collect();
        let Some(first) = sampled.first() else {
            return Span::none();
        };
        let span = span();
        span.set_parent(first.clone()).ok();
        sampled
            .iter()
            .for_each(|context| span.add_link(context.span().span_context().clone()));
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
    if Span::current().is_disabled() {
        Span::none()
    } else {
        span()
    }
}
