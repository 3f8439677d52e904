//! `/docs` and `/openapi.json`. Every address in them is relative, so they work under a proxy's
//! path prefix.

use axum::{
    Router,
    body::{Body, to_bytes},
    http::{HeaderValue, header},
    middleware,
    response::{IntoResponse, Redirect, Response},
};
use tower_http::set_header::SetResponseHeaderLayer;
use utoipa::openapi::OpenApi;
use utoipa_swagger_ui::{Config, SwaggerUi};

use crate::controller::App;

const POLICY: &str = "default-src 'self'; img-src 'self' data:; \
                      style-src 'self' 'unsafe-inline'; frame-ancestors 'none'";
const MAX_PAGE_BYTES: usize = 64 * 1024;
const FOR_PHONES: &str = r#"<meta name="viewport" content="width=device-width, initial-scale=1">
<style>@media (max-width: 44rem) {
  .swagger-ui .wrapper { padding: 0 8px }
  .swagger-ui .table-container, .swagger-ui .responses-inner, .swagger-ui section.models { overflow-x: auto }
  .swagger-ui .schemes-server-container { display: none !important }
  .swagger-ui .opblock-tag { flex-wrap: wrap }
  .swagger-ui .opblock { overflow-x: auto }
  .swagger-ui .opblock-summary-path { max-width: 100%; min-width: 0; overflow-wrap: anywhere }
}</style>
</head>"#;

pub fn routes(description: OpenApi) -> Router<App> {
    // By default the viewer would send the description to an outside validator.
    let config = Config::new(["../openapi.json"])
        .validator_url("none")
        .use_base_layout();
    let viewer = SwaggerUi::new("/docs")
        .url("/openapi.json", description)
        .config(config);
    let policy = SetResponseHeaderLayer::overriding(
        header::CONTENT_SECURITY_POLICY,
        HeaderValue::from_static(POLICY),
    );

    Router::from(viewer)
        .layer(middleware::map_response(adjust))
        .layer(policy)
}

/// The viewer has no setting for its redirect, its title or its viewport.
async fn adjust(response: Response) -> Response {
    if response.headers().contains_key(header::LOCATION) {
        return Redirect::to("docs/").into_response();
    }

    let is_html = response
        .headers()
        .get(header::CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"));
    if !is_html {
        return response;
    }

    let (mut parts, body) = response.into_parts();
    let page = to_bytes(body, MAX_PAGE_BYTES).await.unwrap_or_default();

    let page = String::from_utf8_lossy(&page)
        .replace("Swagger UI", "escrow-release API")
        .replace("</head>", FOR_PHONES);

    parts.headers.remove(header::CONTENT_LENGTH);
    Response::from_parts(parts, Body::from(page))
}
