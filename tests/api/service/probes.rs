//! How often an instance probes the servers that it depends on.

use crate::support::{stellar::*, *};

async fn commands(redis: &RedisServer) -> String {
    let statistics: String = redis.run(&["INFO", "commandstats"]).await;
    statistics
        .lines()
        .find(|line| line.starts_with("cmdstat_set:"))
        .unwrap()
        .split(',')
        .next()
        .unwrap()
        .to_owned()
}

#[tokio::test]
async fn a_long_interval_saves_probes_and_a_failed_request_brings_one_forward() {
    let mut world = World::new().await;
    let (app, proxy) = world
        .app_behind_proxy(&[("PROBE_INTERVAL_MS", "3600000")])
        .await;
    let probe = async || world.all("escrow_state", doc! { "_id": "probe" }).await;
    let before = (commands(&world.redis).await, probe().await);
    pause(1500).await;
    assert_eq!((commands(&world.redis).await, probe().await), before);

    world.redis.process.kill();
    app.release(world.escrow().await, "hash")
        .await
        .fails(500, "lock_unavailable");
    app.health_becomes("redis", "reconnecting").await;
    world.redis.restart().await;
    app.health_becomes("redis", "ready").await.is(200);

    proxy.cut();
    app.read(ObjectId::new())
        .await
        .fails(500, "database_unavailable");
    app.health_becomes("mongodb", "disconnected").await;
    proxy.restore();
    app.health_becomes("mongodb", "connected").await.is(200);
}

#[tokio::test]
async fn releases_count_as_probes() {
    let world = World::new().await;
    let proxy = Proxy::to(world.redis.port).await;
    let url = format!("redis://127.0.0.1:{}", proxy.port);
    let app = world
        .app_with(&[("PROBE_INTERVAL_MS", "5000"), ("REDIS_URL", &url)])
        .await;
    let probe = proxy.trap("escrow:release:-probe", Effect::HoldReply);

    for _ in 0..35 {
        app.release(world.escrow().await, &new_hash()).await.is(200);
        pause(200).await;
    }

    assert!(!probe.has_sprung());
    probe.sprung().await;
}

#[tokio::test]
async fn a_429_from_stellar_is_no_outage_and_a_500_is() {
    let (world, node) = (World::new().await, Node::start().await);
    node.suffer(Some(Trouble::Answers(429, "Slow down".into())));

    let app = node.app(&world, &[]).await;

    assert_eq!(
        app.get("/health").await.is(200).body["stellar"],
        "connected"
    );
    node.suffer(Some(Trouble::Answers(500, "Broken".into())));
    app.health_becomes("stellar", "disconnected")
        .await
        .fails(503, "chain_unavailable");
    app.get("/health/ready").await.is(200);
}

#[tokio::test]
async fn an_idle_instance_asks_little_of_mongodb_however_much_waits() {
    let (mongo, node, receiver) = (
        Mongo::replica_set(&mongo::mongod()).await,
        Node::start().await,
        Receiver::start().await,
    );
    let world = World::on(&mongo).await;
    for number in 1..=600 {
        node.publish(&recorded("fund-1").for_number(number));
    }
    let usual_pace = [("STELLAR_POLL_INTERVAL_MS", "5000")];
    let app = node
        .app(&world, &[&receiver.settings()[..], &usual_pace].concat())
        .await;
    eventually("every funding waits", async || {
        app.metric("escrow_open_discrepancies").await == 600.0
    })
    .await;
    none_is_due(&world).await;
    let admin = mongo.members[0].admin().await;
    let requests = async || {
        let status = admin.run_command(doc! { "serverStatus": 1 }).await.unwrap();
        let commands = status
            .get_document("metrics")
            .unwrap()
            .get_document("commands")
            .unwrap();
        // The test's own clients send these too, so they cannot be told from the service's.
        let queries = commands
            .iter()
            .filter(|(name, _)| !["hello", "isMaster", "serverStatus"].contains(&name.as_str()));
        queries
            .filter_map(|(_, counts)| counts.as_document()?.get_i64("total").ok())
            .sum::<i64>()
    };

    let (before, began) = (requests().await, std::time::Instant::now());
    pause(10_000).await;

    // A slow machine only lowers the rate.
    let rate = (requests().await - before) as f64 / began.elapsed().as_secs_f64();
    assert!(rate <= 12.0, "{rate}");
}
