//! Slow and silent clients do not keep other callers out.

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::support::*;

async fn send(app: &App, bytes: &str) -> TcpStream {
    let mut socket = TcpStream::connect(("127.0.0.1", app.port)).await.unwrap();
    socket.write_all(bytes.as_bytes()).await.unwrap();
    socket
}

#[tokio::test]
async fn a_client_that_sends_slowly_is_cut_off() {
    let world = World::new().await;
    let app = world.app_with(&[("REQUEST_TIMEOUT_MS", "500")]).await;
    let stall_after = async |bytes: String| {
        let mut socket = TcpStream::connect(("127.0.0.1", app.port)).await.unwrap();
        socket.write_all(bytes.as_bytes()).await.unwrap();
        let mut reply = String::new();
        tokio::time::timeout(PATIENCE, socket.read_to_string(&mut reply))
            .await
            .expect("the connection stayed open")
            .unwrap();
        reply
    };
    let head = format!(
        "POST /api/v1/escrow/release HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {}\r\n",
        token("a", "admin")
    );

    let (headers, body) = tokio::join!(
        stall_after(head.clone()),
        stall_after(format!("{head}Content-Length: 99\r\n\r\n{{"))
    );

    assert_eq!(headers, "");
    assert!(
        body.starts_with("HTTP/1.1 408") && body.contains("request_timeout"),
        "{body}"
    );
}

#[tokio::test]
async fn a_client_that_never_reads_its_replies_is_cut_off() {
    let world = World::new().await;
    let app = world.app().await;
    let mut socket = TcpStream::connect(("127.0.0.1", app.port)).await.unwrap();
    let request = b"GET /docs/swagger-ui-bundle.js HTTP/1.1\r\nHost: x\r\n\r\n";

    let keep_asking = async {
        while socket.write_all(request).await.is_ok() {
            pause(20).await;
        }
    };

    tokio::time::timeout(PATIENCE, keep_asking)
        .await
        .expect("the connection stayed open");
}

#[tokio::test]
async fn requests_that_send_no_body_hold_no_permit() {
    let world = World::new().await;
    let app = world
        .app_with(&[("MAX_IN_FLIGHT", "4"), ("REQUEST_TIMEOUT_MS", "60000")])
        .await;
    let head = format!(
        "POST /api/v1/escrow/release HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {}\r\n\
         Content-Length: 99\r\nExpect: 100-continue\r\n\r\n",
        token("noisy", "user")
    );
    let mut stalled = Vec::new();
    for _ in 0..600 {
        let mut socket = send(&app, &head).await;
        // The service asks for the body once its handler waits for it.
        let mut reply = [0; 12];
        socket.read_exact(&mut reply).await.unwrap();
        assert_eq!(&reply, b"HTTP/1.1 100");
        stalled.push(socket);
    }

    app.release(world.escrow().await, "hash").await.is(200);

    assert_eq!(app.metric("escrow_hang_ups_total").await, 0.0);
}

#[tokio::test]
async fn beyond_a_bound_the_oldest_connection_without_a_token_is_closed() {
    let world = World::new().await;
    let app = world.app().await;
    let request =
        |headers: &str| format!("GET /api/v1/admin/locks HTTP/1.1\r\nHost: x\r\n{headers}\r\n");
    let with_token = request(&format!(
        "Authorization: Bearer {}\r\n",
        token("a", "admin")
    ));
    let is_answered =
        async |socket: &mut TcpStream| socket.read(&mut [0; 4096]).await.is_ok_and(|size| size > 0);
    let (mut trusted, mut anonymous) = (
        send(&app, &with_token).await,
        send(&app, &request("")).await,
    );
    assert!(is_answered(&mut trusted).await && is_answered(&mut anonymous).await);

    let mut crowd = Vec::new();
    for _ in 0..600 {
        crowd.push(send(&app, "GET / HTTP/1.1\r\nX-Unfinished: ").await);
    }

    // The two are equally old, so the idle time-out would have closed both.
    assert!(!is_answered(&mut anonymous).await);
    trusted.write_all(with_token.as_bytes()).await.unwrap();
    assert!(is_answered(&mut trusted).await);
    app.release(world.escrow().await, "hash").await.is(200);
}

#[tokio::test]
async fn connections_that_have_not_spoken_yet_do_not_push_each_other_out() {
    let world = World::new().await;
    let (app, mut pool) = (world.app().await, Vec::new());
    for _ in 0..600 {
        pool.push(send(&app, "").await);
    }
    // Connections are accepted in order, so by now all of those are.
    app.get("/health/live").await.is(200);

    pool[0]
        .write_all(b"GET /health/live HTTP/1.1\r\nHost: x\r\n\r\n")
        .await
        .unwrap();

    let mut reply = [0; 12];
    pool[0].read_exact(&mut reply).await.unwrap();
    assert_eq!(&reply, b"HTTP/1.1 200");
}

#[tokio::test]
async fn limits_name_themselves_and_silent_connections_make_room_for_a_caller() {
    let world = World::new().await;
    let app = world.app().await;
    let too_long = client::funding(json!({ "contractId": "C".repeat(257) }));
    app.post("fund", &too_long)
        .await
        .fails(400, "invalid_request")
        .mentions("256");
    app.get("/api/v1/admin/totals?from=2026-02-01&to=2026-01-01")
        .await
        .fails(400, "invalid_request")
        .mentions("after");
    for (count, status) in [(90, 200), (101, 431)] {
        let request = (0..count).fold(app.request(reqwest::Method::GET, "/health"), |it, n| {
            it.header(format!("x-{n}"), "x")
        });
        assert_eq!(Reply::to(request).await.unwrap().status, status);
    }

    for (kibibytes, status) in [(31, 200), (33, 431), (40, 431)] {
        let request = app
            .request(reqwest::Method::GET, "/health")
            .header("x-long", "x".repeat(kibibytes << 10));
        assert_eq!(
            Reply::to(request).await.unwrap().status,
            status,
            "{kibibytes} KiB"
        );
    }

    let mut silent = Vec::new();
    for _ in 0..10_050 {
        silent.push(
            tokio::net::TcpStream::connect(("127.0.0.1", app.port))
                .await
                .unwrap(),
        );
    }

    Client::new(app.port).get("/health/live").await.is(200);
    assert_eq!(silent[0].peek(&mut [0]).await.unwrap(), 0);
}
