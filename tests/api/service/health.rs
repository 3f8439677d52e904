//! Health and recovery while Redis or MongoDB is in trouble.

use futures_util::future::join_all;

use crate::support::{mongo::mongod, *};

#[tokio::test]
async fn health_has_the_main_backends_shape_and_needs_no_token() {
    let world = World::new().await;
    let app = world.app().await;

    let health = app.with_token(None).get("/health").await;

    let Reply { body, .. } = health.is(200);
    let expected = json!({
        "status": "success", "message": "SwiftChain-Backend is running", "timestamp": body["timestamp"], "uptime": body["uptime"],
        "success": true, "mongodb": "connected", "redis": "ready",
    });
    assert_eq!(body, &expected);
    assert!(
        body["uptime"].is_u64()
            && body["timestamp"].as_str().unwrap().len() == "2024-01-15T10:30:00.000Z".len()
    );
}

#[tokio::test]
async fn a_frozen_or_stopped_redis_shows_in_health_and_production_refuses_until_it_is_back() {
    let mut world = World::new().await;
    let app = world.app().await;
    for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
        let escrow = world.escrow().await;
        world.redis.process.signal(signal);

        app.health_becomes("redis", "reconnecting")
            .await
            .fails(503, "lock_unavailable");
        app.get("/health/live").await.is(200);
        app.release(&escrow, "hash")
            .await
            .fails(500, "lock_unavailable");
        world.assert_untouched(&escrow).await;
        assert_eq!(
            app.metric("escrow_redis_breaker_open{node=\"0\"}").await,
            1.0
        );

        match signal {
            Signal::SIGSTOP => world.redis.process.signal(Signal::SIGCONT),
            _ => world.redis.restart().await,
        }
        app.health_becomes("redis", "ready").await.is(200);
        app.release(&escrow, &new_hash()).await.is(200);
    }
    // Both were turned away by the open breaker, not by a time-out.
    assert_eq!(
        app.metric("escrow_lock_failures_total{cause=\"breaker_open\"}")
            .await,
        2.0
    );
}

#[tokio::test]
async fn a_frozen_or_stopped_mongodb_shows_in_health_and_the_service_recovers() {
    let mut mongo = Mongo::replica_set(&mongod()).await;
    let world = World::on(&mongo).await;
    let app = world.app_with(&[("REQUEST_TIMEOUT_MS", "4000")]).await;
    for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
        let (escrow, hash, server) = (
            world.escrow().await,
            new_hash(),
            &mut mongo.members[0].process,
        );
        app.read(&escrow).await.is(200);
        server.signal(signal);

        app.health_becomes("mongodb", "disconnected")
            .await
            .fails(503, "database_unavailable");
        app.read(&escrow).await.fails(500, "database_unavailable");
        app.release(&escrow, &hash)
            .await
            .fails(500, "database_unavailable");

        match signal {
            Signal::SIGSTOP => server.signal(Signal::SIGCONT),
            _ => server.restart(),
        }
        app.health_becomes("mongodb", "connected").await;
        app.release_patiently(&escrow, &hash).await.is(200);
    }
}

#[tokio::test]
async fn a_redis_that_refuses_writes_is_not_ready() {
    let world = World::new().await;
    let app = world.app().await;

    world
        .redis
        .run::<()>(&["CONFIG", "SET", "maxmemory", "1"])
        .await;
    app.health_becomes("redis", "reconnecting")
        .await
        .fails(503, "lock_unavailable");

    world
        .redis
        .run::<()>(&["CONFIG", "SET", "maxmemory", "0"])
        .await;
    app.health_becomes("redis", "ready").await.is(200);
}

#[tokio::test]
async fn development_starts_without_redis_and_picks_it_up() {
    let mut world = World::new().await;
    world.redis.process.kill();
    let app = world
        .app_with(&[("APP_ENV", "development"), ("REDIS_LOCK_RETRY_COUNT", "0")])
        .await;

    assert!(app.logged("Redis is unavailable").await.contains("WARN"));
    assert_eq!(app.get("/health").await.is(200).body["redis"], "connecting");
    app.release(world.escrow().await, "unlocked").await.is(200);

    world.redis.restart().await;
    app.health_becomes("redis", "ready").await;
    let held = world.escrow().await;
    world.redis.set(&held.lock_key(), "node").await;
    app.release(&held, "locked")
        .await
        .fails(500, "lock_unavailable");
}

#[tokio::test]
async fn a_mongodb_that_answers_queries_but_takes_no_writes_is_not_healthy() {
    let mongo = Mongo::replica_set(&mongod()).await;
    let world = World::on(&mongo).await;
    let (app, admin) = (world.app().await, mongo.members[0].admin().await);

    admin
        .run_command(doc! { "fsync": 1, "lock": true })
        .await
        .unwrap();
    app.health_becomes("mongodb", "disconnected")
        .await
        .fails(503, "database_unavailable");

    admin.run_command(doc! { "fsyncUnlock": 1 }).await.unwrap();
    app.health_becomes("mongodb", "connected").await.is(200);
}

#[tokio::test]
async fn health_fails_while_mongodb_blocks_writes() {
    let mongo = Mongo::replica_set(&mongod()).await;
    let world = World::on(&mongo).await;
    let admin = mongo.members[0].admin().await;
    let app = world.app().await;

    admin
        .run_command(doc! { "setUserWriteBlockMode": 1, "global": true })
        .await
        .unwrap();
    app.health_becomes("mongodb", "disconnected")
        .await
        .fails(503, "database_unavailable");

    admin
        .run_command(doc! { "setUserWriteBlockMode": 1, "global": false })
        .await
        .unwrap();
    app.health_becomes("mongodb", "connected").await.is(200);
}

#[tokio::test]
async fn silent_pooled_connections_are_all_replaced_at_once() {
    for world in World::both().await {
        let uri_options = "&minPoolSize=40&maxConnecting=40";
        let proxy = Proxy::to(world.mongo_port).await;
        let settings = [
            ("MONGODB_URI", &*(world.uri_through(&proxy) + uri_options)),
            ("REQUEST_TIMEOUT_MS", "4000"),
        ];
        let (app, escrows) = (world.app_with(&settings).await, world.escrows(40).await);
        // Forty reads at once, so that forty connections have been used.
        let reads = escrows
            .iter()
            .map(|escrow| proxy.trap(&escrow.contract, Effect::HoldReply))
            .collect::<Vec<_>>();
        let hold = async {
            join_all(reads.iter().map(|read| read.sprung())).await;
            drop(reads);
        };
        tokio::join!(
            join_all(escrows.iter().map(|escrow| app.read(&escrow.contract))),
            hold
        );

        proxy.silence();

        // A connection opened just now may serve some of them before a silent one is met.
        let mut failures = 0;
        for escrow in &escrows {
            failures += usize::from(app.release(escrow, &new_hash()).await.status != 200);
        }
        assert!(failures <= 2, "{failures}");
        app.health_becomes("mongodb", "connected").await;
        eventually("no call is left waiting", async || {
            app.metric(r#"escrow_mongodb_connections{state="in_use"}"#)
                .await
                == 0.0
        })
        .await;
    }
}
