use crate::support::*;

#[tokio::test]
async fn each_caller_has_a_rate_limit_and_staff_have_none() {
    let world = World::new().await;
    let app = world.app_with(&[("RATE_LIMIT_PER_MINUTE", "2")]).await;
    let (unknown, user) = (ObjectId::new(), app.acting_as("user", "user"));
    user.read(unknown).await.fails(404, "escrow_not_found");
    user.read(unknown).await.fails(404, "escrow_not_found");

    let limited = user.release(unknown, "hash").await;

    let wait: u32 = limited.fails(429, "rate_limited").header("retry-after").unwrap().parse().unwrap();
    assert!((2..=30).contains(&wait));
    world.audit_entry(doc! { "code": "rate_limited", "caller.userId": "user" }).await;
    app.acting_as("another", "user").read(unknown).await.fails(404, "escrow_not_found");
    let unlimited = world.app_with(&[("RATE_LIMIT_PER_MINUTE", "0")]).await;
    for caller in
        [app.acting_as("a", "admin"), app.acting_as("s", "service"), unlimited.acting_as("user", "user")]
    {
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
        app.release(&second, "second").await.fails(503, "overloaded").header("retry-after"),
        Some("1")
    );
    app.get("/health").await.is(200);
    assert_eq!(app.get("/api/v1/admin/locks").await.body["data"]["locks"][0]["escrowId"], first.to_string());

    drop(write);
    app.release_patiently(&second, "second").await.is(200);
}
