//! The URL table, and what wraps every route.

mod context;
mod cors;
mod openapi;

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
        ApiError, App, MAX_BODY_BYTES, admin, discrepancies, escrow, events, pages, reports, status, webhooks,
    },
    domain::ErrorCode,
};

const VIEWER_POLICY: &str =
    "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; frame-ancestors 'none'";

/// Each handler states its own method and path, from which the API description is made too.
fn api() -> OpenApiRouter<App> {
    OpenApiRouter::with_openapi(openapi::outline())
        .routes(routes!(escrow::release)) // POST   /api/v1/escrow/release
        .routes(routes!(escrow::fund)) // POST   /api/v1/escrow/fund
        .routes(routes!(escrow::refund)) // POST   /api/v1/escrow/refund
        .routes(routes!(escrow::resolve)) // POST   /api/v1/escrow/resolve
        .routes(routes!(escrow::by_id)) // GET    /api/v1/escrow/{id}
        .routes(routes!(escrow::by_delivery)) // GET    /api/v1/escrow/delivery/{id}
        .routes(routes!(escrow::by_contract)) // GET    /api/v1/escrow/contract/{id}
        .routes(routes!(reports::list)) // GET    /api/v1/escrows
        .routes(routes!(events::feed)) // GET    /api/v1/events
        .routes(routes!(admin::audit)) // GET    /api/v1/admin/audit
        .routes(routes!(admin::locks)) // GET    /api/v1/admin/locks
        .routes(routes!(admin::lock_history)) // GET    /api/v1/admin/locks/history
        .routes(routes!(admin::force_unlock)) // DELETE /api/v1/admin/locks/{escrowId}
        .routes(routes!(discrepancies::list)) // GET    /api/v1/admin/discrepancies
        .routes(routes!(discrepancies::acknowledge)) // POST   /api/v1/admin/discrepancies/{id}/acknowledge
        .routes(routes!(webhooks::list)) // GET    /api/v1/admin/webhooks
        .routes(routes!(webhooks::replay)) // POST   /api/v1/admin/webhooks/replay
        .routes(routes!(reports::export)) // GET    /api/v1/admin/escrows.csv
        .routes(routes!(reports::totals)) // GET    /api/v1/admin/totals
        .routes(routes!(reports::status)) // GET    /api/v1/admin/status
        .routes(routes!(status::health)) // GET    /health
        .routes(routes!(status::ready)) // GET    /health/ready
        .routes(routes!(status::live)) // GET    /health/live
        .routes(routes!(status::metrics)) // GET    /metrics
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
