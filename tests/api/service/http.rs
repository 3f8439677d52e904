//! What all routes share: reply shapes, body limits, request ids and CORS.

use std::io::Read;

use flate2::{
    Compression,
    read::{GzEncoder, ZlibEncoder},
};
use reqwest::Method;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::support::*;

#[tokio::test]
async fn every_failure_has_the_same_shape() {
    let world = World::new().await;
    let app = world.app().await;

    for path in [
        "/nowhere",
        "/api/v1/nowhere",
        "/docs/nothing.js",
        "/admin/nothing.js",
    ] {
        app.get(path).await.fails(404, "route_not_found");
    }
    assert_eq!(
        app.get("/api/v1/escrow/release")
            .await
            .fails(405, "method_not_allowed")
            .header("allow"),
        Some("POST")
    );
    app.delete("/openapi.json")
        .await
        .fails(405, "method_not_allowed");
    app.read("%FF").await.fails(400, "invalid_request");
    app.post_text("release", "{oops")
        .await
        .fails(400, "invalid_request")
        .mentions("not valid JSON");
    Reply::to(app.change("release").body("{}"))
        .await
        .unwrap()
        .fails(400, "invalid_request")
        .mentions("Content-Type");
}

#[tokio::test]
async fn every_reply_says_whether_it_is_a_success() {
    let world = World::new().await;
    let (app, escrow) = (world.app().await, world.escrow().await);
    let description = app.get("/openapi.json").await.body;
    let paths = description["paths"]
        .as_object()
        .unwrap()
        .iter()
        .filter(|(_, it)| it["get"].is_object());
    let mut replies = vec![
        app.release(&escrow, "hash").await,
        app.release(&escrow, "other").await,
    ];
    for (path, _) in paths {
        replies.push(app.get(&path.replace("{id}", &escrow.to_string())).await);
    }

    replies.retain(|reply| reply.body.is_object());
    assert!(replies.len() > 15);
    for reply in replies {
        assert_eq!(reply.body["success"], reply.status == 200, "{}", reply.text);
    }
}

#[tokio::test]
async fn a_body_may_be_64_kib_and_no_more() {
    let world = World::new().await;
    let app = world.app().await;
    let padded = |size: usize| format!("{{}}{}", " ".repeat(size - 2));

    app.post_text("release", padded(65_536))
        .await
        .says("escrowId is required");
    app.post_text("release", padded(65_537))
        .await
        .fails(413, "body_too_large");
}

#[tokio::test]
async fn a_callers_request_id_is_kept_if_it_is_one_word() {
    let world = World::new().await;
    let app = world.app().await;
    let id_for = async |sent: &str| {
        let reply = Reply::to(
            app.request(Method::GET, "/nowhere")
                .header("x-request-id", sent),
        )
        .await
        .unwrap();
        reply
            .fails(404, "route_not_found")
            .header("x-request-id")
            .unwrap()
            .to_owned()
    };

    assert_eq!(id_for("trace-7").await, "trace-7");
    assert_eq!(id_for("two words").await.len(), 36);
    assert_eq!(id_for(&"x".repeat(300)).await.len(), 36);
}

#[tokio::test]
async fn only_listed_origins_are_allowed() {
    let world = World::new().await;
    let app = world
        .app_with(&[(
            "CORS_ORIGIN",
            "https://App.Example.com/ , http://localhost:5173",
        )])
        .await;
    let from = async |origin: &str, method: Method| {
        let request = app
            .with_token(None)
            .request(method, "/api/v1/escrow/release")
            .header("origin", origin);
        let request = request.header("access-control-request-headers", "authorization,prefer");
        Reply::to(request.header("access-control-request-method", "POST"))
            .await
            .unwrap()
    };

    let preflight = from("https://app.example.com", Method::OPTIONS).await;
    assert_eq!(
        preflight.is(200).header("access-control-allow-origin"),
        Some("https://app.example.com")
    );
    let refusal = from("http://localhost:5173", Method::POST).await;
    assert_eq!(
        refusal
            .fails(401, "unauthenticated")
            .header("access-control-allow-origin"),
        Some("http://localhost:5173")
    );
    for name in ["idempotent-replayed", "retry-after", "content-disposition"] {
        assert!(
            refusal
                .header("access-control-expose-headers")
                .unwrap()
                .contains(name),
            "{name}"
        );
    }
    let allowed = preflight.header("access-control-allow-headers").unwrap();
    assert!(allowed.contains("prefer"), "{allowed}");
    assert_eq!(
        from("https://other.example.com", Method::OPTIONS)
            .await
            .header("access-control-allow-origin"),
        None
    );
}

#[tokio::test]
async fn a_slash_at_the_end_makes_no_difference() {
    let world = World::new().await;
    let (app, escrow) = (world.app().await, world.escrow().await);

    app.post(
        "release/",
        &json!({ "escrowId": escrow.to_string(), "transactionHash": "hash" }),
    )
    .await
    .is(200);

    for path in [
        &format!("/api/v1/escrow/{escrow}/"),
        "/api/v1/admin/audit/?limit=1",
        "/health/",
        "/admin/",
        "/docs/",
    ] {
        app.get(path).await.is(200);
    }
    app.get("/nowhere/").await.fails(404, "route_not_found");
}

#[tokio::test]
async fn a_compressed_body_is_inflated_up_to_the_size_limit() {
    let world = World::new().await;
    let app = world.app().await;
    let send = async |encoding: &str, mut compressed: Box<dyn Read + '_>| {
        let mut body = Vec::new();
        compressed.read_to_end(&mut body).unwrap();
        let request = app
            .change("release")
            .header("content-type", "application/json");
        Reply::to(request.header("content-encoding", encoding).body(body))
            .await
            .unwrap()
    };
    let body = json!({ "escrowId": world.escrow().await.to_string(), "transactionHash": "hash" })
        .to_string();
    let (large, level) = (format!("{body:65535}  "), Compression::default());

    send("gzip", Box::new(GzEncoder::new(large.as_bytes(), level)))
        .await
        .fails(413, "body_too_large");
    send("gzip", Box::new(body.as_bytes()))
        .await
        .fails(400, "invalid_request")
        .mentions("not compressed");
    send("br", Box::new(body.as_bytes()))
        .await
        .fails(400, "invalid_request")
        .mentions("gzip or deflate");
    send("GZIP", Box::new(GzEncoder::new(body.as_bytes(), level)))
        .await
        .is(200);
    send(
        "deflate",
        Box::new(ZlibEncoder::new(body.as_bytes(), level)),
    )
    .await
    .replays();
}

#[tokio::test]
async fn a_body_that_is_declared_too_large_is_refused_before_it_is_sent() {
    let world = World::new().await;
    let app = world.app().await;
    for more in ["", "Content-Encoding: gzip\r\n", "Expect: 100-continue\r\n"] {
        let head = format!(
            "POST /api/v1/escrow/release HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {}\r\n\
             Content-Type: application/json\r\nContent-Length: 65537\r\n{more}\r\n",
            token("a", "admin")
        );
        let (mut socket, mut reply) = (
            TcpStream::connect(("127.0.0.1", app.port)).await.unwrap(),
            [0; 12],
        );
        socket.write_all(head.as_bytes()).await.unwrap();
        socket.read_exact(&mut reply).await.unwrap();
        assert_eq!(&reply, b"HTTP/1.1 413", "{more}");
    }
    app.post_text("release", " ".repeat(5_000_000))
        .await
        .fails(413, "body_too_large");
}
