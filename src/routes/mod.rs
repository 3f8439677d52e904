//! The URL table, and what wraps every route.

mod anonymous;
mod context;
mod cors;
mod header_timer;
pub mod server;

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::DefaultBodyLimit,
    http::{HeaderValue, header},
    middleware,
    response::{IntoResponse, Redirect, Response},
    routing::get,
};
use tower_http::{
    catch_panic::CatchPanicLayer, normalize_path::NormalizePath, set_header::SetResponseHeaderLayer,
};
use utoipa::openapi::OpenApi;
use utoipa_axum::{router::OpenApiRouter, routes};
use utoipa_swagger_ui::{Config as ViewerConfig, SwaggerUi};

use self::context::Settings;
use crate::{
    config::HttpConfig,
    controller::{
        ApiError, App, MAX_BODY_BYTES, admin, discrepancies, escrow, events, openapi, pages, reports,
        statements, status, webhooks,
    },
    domain::ErrorCode,
};

const VIEWER_POLICY: &str =
    "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; frame-ancestors 'none'";

/// Each handler states its own method and path, from which the API description is made too.
fn api() -> OpenApiRouter<App> {
    OpenApiRouter::with_openapi(openapi::outline())
        .routes(routes!(escrow::release))
        .routes(routes!(escrow::fund))
        .routes(routes!(escrow::refund))
        .routes(routes!(escrow::resolve))
        .routes(routes!(escrow::correct))
        .routes(routes!(escrow::by_id))
        .routes(routes!(escrow::by_delivery))
        .routes(routes!(escrow::by_contract))
        .routes(routes!(reports::list))
        .routes(routes!(events::feed))
        .routes(routes!(admin::audit))
        .routes(routes!(admin::locks))
        .routes(routes!(admin::lock_history))
        .routes(routes!(admin::force_unlock))
        .routes(routes!(discrepancies::list))
        .routes(routes!(discrepancies::acknowledge))
        .routes(routes!(webhooks::list))
        .routes(routes!(webhooks::replay))
        .routes(routes!(reports::export))
        .routes(routes!(reports::totals))
        .routes(routes!(statements::statement))
        .routes(routes!(statements::movements))
        .routes(routes!(reports::status))
        .routes(routes!(status::health))
        .routes(routes!(status::ready))
        .routes(routes!(status::live))
        .routes(routes!(status::metrics))
}

pub fn description() -> OpenApi {
    openapi::complete(api().into_openapi())
}

pub fn router(app: App, config: &HttpConfig) -> Router {
    let settings = Settings { metrics: app.metrics.clone(), request_timeout: config.request_timeout };
    let routes = Router::from(api())
        .route("/admin", get(pages::dashboard))
        .route("/admin/", get(Redirect::permanent("../admin")))
        .route("/admin/{file}", get(pages::dashboard_file))
        .merge(viewer())
        .fallback(pages::not_found)
        .method_not_allowed_fallback(pages::wrong_method)
        .layer((
            middleware::from_fn_with_state(settings, context::wrap),
            CatchPanicLayer::custom(|_| {
                ApiError::new(ErrorCode::InternalError, "Internal error").into_response()
            }),
            DefaultBodyLimit::max(MAX_BODY_BYTES),
        ))
        .with_state(app);
    // As in Express, a slash at the end makes no difference.
    let routes = routes.clone().fallback_service(NormalizePath::trim_trailing_slash(routes));
    match cors::layer(&config.cors_origins) {
        Some(cors) => routes.layer(cors),
        None => routes,
    }
}

/// `/docs` and `/openapi.json`. By default the viewer would send the description to an outside validator.
fn viewer() -> Router<App> {
    let config = ViewerConfig::default().validator_url("none").use_base_layout();
    let policy = HeaderValue::from_static(VIEWER_POLICY);
    Router::from(SwaggerUi::new("/docs").url("/openapi.json", description()).config(config))
        .layer(middleware::map_response(with_our_title))
        .layer(SetResponseHeaderLayer::overriding(header::CONTENT_SECURITY_POLICY, policy))
}

/// The viewer has no setting for its page's title.
async fn with_our_title(response: Response) -> Response {
    if !response
        .headers()
        .get(header::CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"))
    {
        return response;
    }
    let (mut parts, body) = response.into_parts();
    let page = to_bytes(body, MAX_BODY_BYTES).await.unwrap_or_default();
    parts.headers.remove(header::CONTENT_LENGTH);
    Response::from_parts(
        parts,
        Body::from(String::from_utf8_lossy(&page).replace("Swagger UI", "escrow-release API")),
    )
}
