//! What the API description needs beyond the handlers: tokens, and each operation's failures.

use std::collections::BTreeMap;

use serde_json::json;
use strum::IntoEnumIterator;
use utoipa::{
    OpenApi as _,
    openapi::{
        ContentBuilder, HeaderBuilder, OpenApi, Ref, Response, ResponseBuilder,
        example::ExampleBuilder,
        path::Operation,
        security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme},
    },
};

use super::{
    codes::{describe, retry_after},
    error::{ErrorReply, with_advice},
};
use crate::domain::{ErrorCode, Role};

const EXAMPLE_REQUEST_ID: &str = "0b1e2c52-7d3a-4f0e-9a51-6f4c1f0d8e77";

#[derive(utoipa::OpenApi)]
#[openapi(
    info(
        title = "escrow-release",
        description = "Releases a delivery's escrowed payment exactly once.\n\n\
            If `JWT_SECRET` is set, make a token with \
            `escrow-release token --role admin --user YOUR_NAME`, and paste it under Authorize."
    ),
    servers((url = ".", description = "Where this description is served")),
    components(schemas(ErrorReply, Role)),
    tags(
        (name = "escrow",
            description = "Any request may be repeated safely. \
                A failure with `Retry-After` is worth repeating."),
        (name = "events", description = "Every change, as a feed and as webhooks."),
        (name = "admin",
            description = "For the role `admin`. `finance` may read all but the locks."),
        (name = "status", description = "No token needed."),
    ),
)]
struct Outline;

pub fn outline() -> OpenApi {
    let mut outline = Outline::openapi();
    outline.info.license = None;
    outline
}

pub fn complete(mut api: OpenApi) -> OpenApi {
    let bearer = Http::builder()
        .scheme(HttpAuthScheme::Bearer)
        .bearer_format("JWT")
        .build();
    let components = api.components.get_or_insert_default();
    components.add_security_scheme("token", SecurityScheme::Http(bearer));

    for (path, item) in &mut api.paths.paths {
        if !path.starts_with("/api/") {
            continue;
        }

        let operations = [&mut item.get, &mut item.post, &mut item.delete];
        for operation in operations.into_iter().flatten() {
            operation.security = Some(vec![SecurityRequirement::new::<_, _, &str>("token", [])]);
            add_failures(path, operation);
        }
    }
    api
}

fn add_failures(path: &str, operation: &mut Operation) {
    let mut by_status: BTreeMap<u16, Vec<ErrorCode>> = BTreeMap::new();
    for code in ErrorCode::iter() {
        let (status, routes, _) = describe(code);
        if routes.include(path, operation.request_body.is_some()) {
            by_status.entry(status).or_default().push(code);
        }
    }

    let responses = &mut operation.responses.responses;
    for (status, codes) in by_status {
        responses.insert(status.to_string(), failure(&codes).into());
    }
}

fn failure(codes: &[ErrorCode]) -> Response {
    let examples = codes.iter().map(|&code| {
        let (_, _, message) = describe(code);
        let message = with_advice(code, message);
        let reply = ErrorReply::new(code, &message, EXAMPLE_REQUEST_ID);
        (code.name(), ExampleBuilder::new().value(Some(json!(reply))))
    });
    let content = ContentBuilder::new()
        .schema(Some(Ref::from_schema_name("ErrorReply")))
        .examples_from_iter(examples);

    let names: Vec<String> = codes
        .iter()
        .map(|code| format!("`{}`", code.name()))
        .collect();
    let mut response = ResponseBuilder::new()
        .description(names.join(", "))
        .content("application/json", content.build());

    if codes.iter().any(|code| retry_after(*code).is_some()) {
        let header =
            HeaderBuilder::new().description(Some("Seconds to wait, when repeating may help"));
        response = response.header("Retry-After", header.build());
    }
    response.build()
}
