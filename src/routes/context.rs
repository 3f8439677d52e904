//! Gives every request an id, a span and a deadline, renders its error, and times it.

use std::{sync::Arc, time::Duration};

use axum::{
    extract::{MatchedPath, Request, State},
    http::{HeaderName, HeaderValue, Method, StatusCode, Version, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};
use scopeguard::ScopeGuard;
use tokio::time::{Instant, timeout_at};
use tracing::{Instrument, Span, field::Empty, info_span};
use uuid::Uuid;

use crate::{
    controller::{ApiError, RequestContext, not_found},
    domain::is_word,
    features::{books, events},
    runtime::{Metrics, telemetry::TraceContext},
    service::Error,
};

pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const KNOWN_METHODS: [&str; 9] = [
    "GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH",
];
/// Work stops at this share of the time-out, so that each step can still say what went wrong.
const WORK_SHARE: f64 = 0.9;
/// If the handler misses this share, an error is sent in its place.
const ANSWER_SHARE: f64 = 0.97;

#[derive(Clone)]
pub struct Settings {
    pub metrics: Arc<Metrics>,
    pub request_timeout: Duration,
}

pub async fn wrap(State(settings): State<Settings>, request: Request, next: Next) -> Response {
    let route = request
        .extensions()
        .get::<MatchedPath>()
        .map_or("unknown", MatchedPath::as_str)
        .to_owned();
    let span = if route.starts_with("/api/") {
        span(&request, &route)
    } else {
        Span::none()
    };

    let response = answer(settings, route, request, next)
        .instrument(span.clone())
        .await;

    let status = response.status();
    span.record("http.response.status_code", i64::from(status.as_u16()));
    if status.is_server_error() {
        span.record("otel.status_code", "error");
        span.record("error.type", status.as_str());
    }
    response
}

/// Its names are those of OpenTelemetry's conventions for HTTP servers.
fn span(request: &Request, route: &str) -> Span {
    let method = request.method().as_str();
    let is_known = KNOWN_METHODS.contains(&method);
    let version = match request.version() {
        Version::HTTP_10 => "1.0",
        _ => "1.1",
    };

    // Closures, so that nothing is parsed while the span is disabled.
    let headers = request.headers();
    let text = |name| headers.get(name)?.to_str().ok();
    let host = || text("host")?.parse::<Authority>().ok();

    let span = info_span!(
        "request",
        otel.name = format!("{} {route}", if is_known { method } else { "HTTP" }),
        otel.kind = "server",
        otel.status_code = Empty,
        error.type = Empty,
        http.request.method = if is_known { method } else { "_OTHER" },
        http.request.method_original = (!is_known).then_some(method),
        http.route = route,
        http.response.status_code = Empty,
        network.protocol.version = version,
        server.address = host().map(|host| host.host().to_owned()),
        server.port = host().and_then(|host| host.port_u16()).map(i64::from),
        url.path = request.uri().path(),
        url.query = request.uri().query(),
        url.scheme = "http",
        user_agent.original = text("user-agent"),
        request_id = Empty,
    );
    if span.is_disabled() {
        return span;
    }

    let trace_state = headers
        .get_all("tracestate")
        .iter()
        .flat_map(HeaderValue::to_str);
    TraceContext::from_headers(text("traceparent"), trace_state).adopt(span)
}

async fn answer(settings: Settings, route: String, mut request: Request, next: Next) -> Response {
    let began = Instant::now();
    let after = |share| began + settings.request_timeout.mul_f64(share);

    let request_id = request_id(&request);
    Span::current().record("request_id", &request_id);
    request.extensions_mut().insert(RequestContext {
        request_id: request_id.clone(),
        deadline: after(WORK_SHARE),
    });

    let only_reads = request.method() == Method::GET;
    let extra_time = books::extra_time(request.method(), &route)
        .or(events::extra_time(&route))
        .unwrap_or_default();

    // Hyper drops this future when the client hangs up, and the guard then counts it.
    let hang_up = scopeguard::guard(&settings.metrics.hang_ups, |hang_ups| {
        hang_ups.inc();
    });
    let mut response = timeout_at(after(ANSWER_SHARE) + extra_time, next.run(request))
        .await
        .unwrap_or_else(|_| out_of_time(only_reads));
    ScopeGuard::into_inner(hang_up);

    if let Some(error) = response.extensions_mut().remove::<ApiError>() {
        response = error.render(&request_id, &route);
    } else if response.status() == StatusCode::NOT_FOUND {
        // The API viewer answers 404 without a body.
        response = not_found().await.render(&request_id, &route);
    }
    add_common_headers(&mut response, request_id);

    let labels = [
        ("route", route),
        ("status", response.status().as_str().to_owned()),
    ];
    settings
        .metrics
        .request_seconds
        .get_or_create(&labels)
        .observe(began.elapsed().as_secs_f64());
    response
}

/// The id that the client sent, if it is usable, or else a new one.
fn request_id(request: &Request) -> String {
    match request.headers().get(REQUEST_ID).map(HeaderValue::to_str) {
        Some(Ok(sent)) if is_word(sent) => sent.to_owned(),
        _ => Uuid::new_v4().to_string(),
    }
}

/// A read has changed nothing, but any other request may have been committed.
fn out_of_time(only_reads: bool) -> Response {
    let cause = "the request ran out of time".to_owned();
    let error = if only_reads {
        Error::Database(cause)
    } else {
        Error::OutcomeUnknown(cause)
    };
    ApiError::from(error).into_response()
}

fn add_common_headers(response: &mut Response, request_id: String) {
    let headers = response.headers_mut();
    if let Ok(request_id) = HeaderValue::try_from(request_id) {
        headers.insert(REQUEST_ID, request_id);
    }
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    );
}
