//! The URL table, and what wraps every route.

mod anonymous;
mod context;
mod cors;
mod header_timer;
pub mod server;
mod viewer;

use axum::{
    Router,
    body::Body,
    extract::Request,
    http::{HeaderValue, header::CONTENT_ENCODING},
    middleware,
    response::{IntoResponse, Redirect},
    routing::get,
};
use http_body_util::Limited;
use tower_http::{
    catch_panic::CatchPanicLayer, decompression::RequestDecompressionLayer, normalize_path::NormalizePath,
};
use utoipa::openapi::OpenApi;
use utoipa_axum::{router::OpenApiRouter, routes};

use self::context::Settings;
use crate::{
    config::HttpConfig,
    controller::{
        ApiError, App, MAX_BODY_BYTES, admin, discrepancies, escrow, events, exceptions,
        is_declared_too_large, neighbours, openapi, pages, periods, reports, statements, status, webhooks,
    },
    domain::ErrorCode,
};

/// Each handler states its own method and path, from which the API description is made too.
fn api() -> OpenApiRouter<App> {
    OpenApiRouter::with_openapi(openapi::outline())
        .routes(routes!(escrow::settle::release))
        .routes(routes!(escrow::fund::fund))
        .routes(routes!(escrow::settle::refund))
        .routes(routes!(escrow::resolve::resolve))
        .routes(routes!(escrow::correct::correct))
        .routes(routes!(escrow::read::by_id))
        .routes(routes!(escrow::read::by_delivery))
        .routes(routes!(escrow::read::by_contract))
        .routes(routes!(reports::list))
        .routes(routes!(events::feed))
        .routes(routes!(admin::audit))
        .routes(routes!(admin::locks))
        .routes(routes!(admin::lock_history))
        .routes(routes!(admin::force_unlock))
        .routes(routes!(discrepancies::list))
        .routes(routes!(discrepancies::acknowledge))
        .routes(routes!(neighbours::delivery))
        .routes(routes!(neighbours::chain_record))
        .routes(routes!(webhooks::list))
        .routes(routes!(webhooks::replay))
        .routes(routes!(webhooks::dismiss))
        .routes(routes!(reports::export))
        .routes(routes!(reports::totals))
        .routes(routes!(statements::statement))
        .routes(routes!(statements::movements))
        .routes(routes!(exceptions::list))
        .routes(routes!(statements::own_statement))
        .routes(routes!(periods::close, periods::list))
        .routes(routes!(periods::read))
        .routes(routes!(periods::movements))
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
    // An unknown encoding passes through, so that the handler can refuse it in JSON.
    let inflate = RequestDecompressionLayer::new().pass_through_unaccepted(true);
    let (api, outline) = api().split_for_parts();
    let routes = api
        .route_layer((middleware::map_request(before_inflating), inflate))
        .route("/admin", get(pages::dashboard))
        .route("/admin/", get(Redirect::permanent("../admin")))
        .route("/admin/{file}", get(pages::dashboard_file))
        .merge(viewer::routes(openapi::complete(outline)))
        .fallback(pages::not_found)
        .method_not_allowed_fallback(pages::wrong_method)
        .layer((
            middleware::from_fn_with_state(settings, context::wrap),
            CatchPanicLayer::custom(|_| {
                ApiError::new(ErrorCode::InternalError, "Internal error").into_response()
            }),
        ))
        .with_state(app);
    // As in Express, a slash at the end makes no difference.
    let routes = routes.clone().fallback_service(NormalizePath::trim_trailing_slash(routes));
    match cors::layer(&config.cors_origins) {
        Some(cors) => routes.layer(cors),
        None => routes,
    }
}

/// The layer that inflates knows only the usual spelling of an encoding, and would read any amount.
async fn before_inflating(mut request: Request) -> Request {
    if is_declared_too_large(request.headers()) {
        // That layer would remove the length, by which the handler refuses the body unread.
        request.headers_mut().remove(CONTENT_ENCODING);
    }
    let Some(encoding) = request.headers_mut().get_mut(CONTENT_ENCODING) else { return request };
    let usual = String::from_utf8_lossy(encoding.as_bytes()).to_lowercase().replace("x-gzip", "gzip");
    if let Ok(usual) = HeaderValue::try_from(usual) {
        *encoding = usual;
    }
    request.map(|body| Body::new(Limited::new(body, MAX_BODY_BYTES)))
}
