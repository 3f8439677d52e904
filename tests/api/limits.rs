use crate::support::*;

#[tokio::test]
async fn each_caller_has_a_rate_limit_and_staff_have_none() {
    let world = World::new().await;
    let app = world.app_with(&[("RATE_LIMIT_PER_MINUTE", "2")]).await;
    let (unknown, user) = (ObjectId::new(), app.acting_as("user", "user"));
    user.read(unknown).await.fails(404, "escrow_not_found");
    user.read(unknown).await.fails(404, "escrow_not_found");

    let limited = user.release(unknown, "hash").await;

    let wait: u32 = limited
        .fails(429, "rate_limited")
        .header("retry-after")
        .unwrap()
        .parse()
        .unwrap();
    assert!((2..=30).contains(&wait));
    world
        .audit_entry(doc! { "code": "rate_limited", "caller.userId": "user" })
        .await;
    app.acting_as("another", "user")
        .read(unknown)
        .await
        .fails(404, "escrow_not_found");
    let unlimited = world.app_with(&[("RATE_LIMIT_PER_MINUTE", "0")]).await;
    for caller in [
        app.acting_as("a", "admin"),
        app.acting_as("s", "service"),
        unlimited.acting_as("user", "user"),
    ] {
        for _ in 0..5 {
            caller.read(unknown).await.fails(404, "escrow_not_found");
        }
    }
}

#[tokio::test]
async fn beyond_the_bound_requests_are_shed_while_health_and_operators_are_served() {
    let world = World::new().await;
    let (app, proxy) = world.app_behind_proxy(&[("MAX_IN_FLIGHT", "1")]).await;
    let (first, second) = (world.escrow().await, world.escrow().await);
    let write = proxy.trap("releasedAt", Effect::HoldRequest);
    let in_flight = app.begin_release(&first, "first");
    write.sprung().await;
    // Hanging up does not give the permit back: the work is still going on.
    in_flight.abort();
    app.notices_a_hang_up().await;

    assert_eq!(
        app.release(&second, "second")
            .await
            .fails(503, "overloaded")
            .header("retry-after"),
        Some("1")
    );
    app.get("/health").await.is(200);
    assert_eq!(
        app.get("/api/v1/admin/locks").await.body["data"]["locks"][0]["escrowId"],
        first.to_string()
    );

    drop(write);
    app.release_patiently(&second, "second").await.is(200);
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
