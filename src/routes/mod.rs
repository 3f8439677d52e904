//! The URL table, and what wraps every route.

mod anonymous;
mod context;
mod cors;
mod header_timer;
pub mod server;
mod viewer;

use std::sync::Arc;

use axum::{
    Extension, Router,
    body::Body,
    extract::Request,
    http::{HeaderValue, header::CONTENT_ENCODING},
    middleware,
    response::IntoResponse,
};
use http_body_util::Limited;
use tower_http::{
    catch_panic::CatchPanicLayer, decompression::RequestDecompressionLayer,
    normalize_path::NormalizePath,
};
use utoipa::openapi::OpenApi;
use utoipa_axum::{router::OpenApiRouter, routes};

use self::context::Settings;
use crate::{
    config::HttpConfig,
    controller::{
        ApiError, App, admin,
        body::{MAX_BODY_BYTES, is_declared_too_large},
        deliveries, escrow, health, list, not_found, openapi, wrong_method,
    },
    domain::ErrorCode,
    features::{
        books::{self, Bookkeeper},
        chain::{self, ChainService},
        corrections::{self, Corrections},
        dashboard,
        events::{
            self, Feed,
            webhooks::{self, Webhooks},
        },
    },
    service::StoredGauges,
};

/// The services of the optional parts.
pub struct Features {
    pub chain: Arc<ChainService>,
    pub corrections: Corrections,
    pub books: Bookkeeper,
    pub feed: Arc<Feed>,
    pub webhooks: Arc<Webhooks>,
    pub gauges: Arc<StoredGauges>,
}

/// Each handler states its own method and path, from which the API description is made too.
fn core_routes() -> OpenApiRouter<App> {
    OpenApiRouter::with_openapi(openapi::outline())
        .routes(routes!(escrow::fund))
        .routes(routes!(escrow::release))
        .routes(routes!(escrow::refund))
        .routes(routes!(escrow::resolve))
        .routes(routes!(escrow::read::by_id))
        .routes(routes!(escrow::read::by_delivery))
        .routes(routes!(escrow::read::by_contract))
        .routes(routes!(list::list))
        .routes(routes!(admin::audit))
        .routes(routes!(admin::locks))
        .routes(routes!(admin::lock_history))
        .routes(routes!(admin::force_unlock))
        .routes(routes!(deliveries::delivery))
        .routes(routes!(health::health))
        .routes(routes!(health::ready))
        .routes(routes!(health::live))
}

/// The whole API. Without `features` it only describes itself.
fn api(features: Option<&Features>) -> OpenApiRouter<App> {
    let metrics = OpenApiRouter::new().routes(routes!(health::metrics));

    let gauges = features.map(|features| &features.gauges);
    let chain = features.map(|features| &features.chain);
    let corrections = features.map(|features| &features.corrections);
    let books = features.map(|features| &features.books);
    let feed = features.map(|features| &features.feed);
    let webhooks = features.map(|features| &features.webhooks);

    core_routes()
        .merge(served_by(metrics, gauges))
        .merge(served_by(chain::routes(), chain))
        .merge(served_by(corrections::routes(), corrections))
        .merge(served_by(books::routes(), books))
        .merge(served_by(events::routes(), feed))
        .merge(served_by(webhooks::routes(), webhooks))
}

/// Hands a feature's handlers their service.
fn served_by<Service: Clone + Send + Sync + 'static>(
    routes: OpenApiRouter<App>,
    service: Option<&Service>,
) -> OpenApiRouter<App> {
    match service {
        Some(service) => routes.layer(Extension(service.clone())),
        None => routes,
    }
}

pub fn description() -> OpenApi {
    openapi::complete(api(None).into_openapi())
}

pub fn router(app: App, features: &Features, config: &HttpConfig) -> Router {
    let settings = Settings {
        metrics: app.metrics.clone(),
        request_timeout: config.request_timeout,
    };
    // An unknown encoding passes through, so that the handler can refuse it in JSON.
    let inflate = RequestDecompressionLayer::new().pass_through_unaccepted(true);
    let catch_panic = CatchPanicLayer::custom(|_| {
        ApiError::new(ErrorCode::InternalError, "Internal error").into_response()
    });

    let (api, outline) = api(Some(features)).split_for_parts();
    let routes = api
        .route_layer((middleware::map_request(before_inflating), inflate))
        .merge(dashboard::routes())
        .merge(viewer::routes(openapi::complete(outline)))
        .fallback(not_found)
        .method_not_allowed_fallback(wrong_method)
        .layer((
            middleware::from_fn_with_state(settings, context::wrap),
            catch_panic,
        ))
        .with_state(app);

    // As in Express, a slash at the end makes no difference.
    let routes = routes
        .clone()
        .fallback_service(NormalizePath::trim_trailing_slash(routes));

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

    let Some(encoding) = request.headers_mut().get_mut(CONTENT_ENCODING) else {
        return request;
    };
    let usual = String::from_utf8_lossy(encoding.as_bytes())
        .to_lowercase()
        .replace("x-gzip", "gzip");
    if let Ok(usual) = HeaderValue::try_from(usual) {
        *encoding = usual;
    }

    request.map(|body| Body::new(Limited::new(body, MAX_BODY_BYTES)))
}
