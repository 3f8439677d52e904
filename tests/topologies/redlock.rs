use futures_util::future::join_all;

use crate::{assert_locking_works, support::*, urls};

async fn servers(count: usize) -> Vec<RedisServer> {
    join_all((0..count).map(|_| RedisServer::start())).await
}

async fn node_states(app: &App) -> Vec<Value> {
    app.get("/health").await.body["redisNodes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|node| node["state"].clone())
        .collect()
}

#[tokio::test]
async fn a_majority_holds_a_lock_and_a_minority_does_not() {
    let (world, nodes) = (World::new().await, servers(5).await);
    let app = world.app_with(&[("REDIS_URL", &urls(&nodes))]).await;
    let plant_on = async |count: usize, key: &str| {
        drop(join_all(nodes[..count].iter().map(|node| node.set(key, "node"))).await)
    };
    assert_locking_works(&world, &app, async |key| plant_on(3, key).await).await;

    let escrow = world.escrow().await;
    plant_on(2, &escrow.lock_key()).await;
    app.release(&escrow, "hash").await.is(200);

    let left = join_all(nodes.iter().map(RedisServer::lock_keys)).await;
    assert_eq!(
        left.iter().map(Vec::len).collect::<Vec<_>>(),
        [1, 1, 0, 0, 0]
    );
}

#[tokio::test]
async fn a_frozen_node_is_not_waited_for() {
    let (world, nodes) = (World::new().await, servers(3).await);
    let link = Proxy::to(nodes[0].port).await;
    let urls = urls(&nodes).replace(&nodes[0].url(), &format!("redis://127.0.0.1:{}", link.port));
    // The lock would be void before a call to the frozen node timed out, and there is no retry. So a build
    // that waits never succeeds, while a slow machine only needs another try.
    let settings = [
        ("REDIS_URL", &*urls),
        ("REDIS_LOCK_TTL_MS", "490"),
        ("REDIS_LOCK_RETRY_COUNT", "0"),
    ];
    let app = world.app_with(&settings).await;
    let is_released = async || app.release(world.escrow().await, &new_hash()).await.status == 200;

    eventually(
        "a release succeeds without the answer of a node that was asked",
        async || {
            let grant = link.trap("\r\nNX\r\n", Effect::HoldReply);
            is_released().await && grant.has_sprung()
        },
    )
    .await;
    nodes[0].process.signal(Signal::SIGSTOP);
    eventually("the node is cut off", async || {
        node_states(&app).await == ["reconnecting", "ready", "ready"]
    })
    .await;
    eventually("a release succeeds without the node", is_released).await;

    app.health_becomes("redis", "ready").await.is(200);
    nodes[0].process.signal(Signal::SIGCONT);
    eventually("the node is back", async || {
        node_states(&app).await == ["ready"; 3]
    })
    .await;
}

#[tokio::test]
async fn a_lost_majority_refuses_and_leaves_no_key_behind() {
    let (world, nodes) = (World::new().await, servers(3).await);
    let (app, escrow) = (
        world
            .app_with(&[
                ("REDIS_URL", &urls(&nodes)),
                ("REDIS_LOCK_TTL_MS", "600000"),
            ])
            .await,
        world.escrow().await,
    );
    nodes[1..]
        .iter()
        .for_each(|node| node.process.signal(Signal::SIGSTOP));

    app.release(&escrow, "hash")
        .await
        .fails(500, "lock_unavailable");

    assert_eq!(nodes[0].lock_keys().await, [""; 0]);
    app.health_becomes("redis", "reconnecting")
        .await
        .fails(503, "lock_unavailable");
    world.assert_untouched(&escrow).await;

    // On thawing they run the SET that they were sent, and the unlock queued behind it.
    nodes[1..]
        .iter()
        .for_each(|node| node.process.signal(Signal::SIGCONT));
    eventually("all are back", async || {
        node_states(&app).await == ["ready"; 3]
    })
    .await;
    assert_eq!(
        join_all(nodes.iter().map(RedisServer::lock_keys))
            .await
            .concat(),
        [""; 0]
    );
    app.release(&escrow, "hash").await.is(200);
}

#[tokio::test]
async fn a_lock_granted_after_its_validity_is_not_used() {
    let world = World::new().await;
    let proxy = Proxy::to(world.redis.port).await;
    let url = format!("redis://127.0.0.1:{}", proxy.port);
    let app = world
        .app_with(&[
            ("REDIS_URL", &url),
            ("REDIS_LOCK_TTL_MS", "50"),
            ("REDIS_LOCK_RETRY_COUNT", "0"),
        ])
        .await;
    let (escrow, grant) = (
        world.escrow().await,
        proxy.trap("\r\nNX\r\n", Effect::HoldReply),
    );
    let release = app.begin_release(&escrow, "hash");

    grant.sprung().await;
    eventually("the lock has expired", async || {
        world.redis.lock_keys().await.is_empty()
    })
    .await;
    drop(grant);

    release
        .await
        .unwrap()
        .unwrap()
        .fails(500, "lock_unavailable");
    world.assert_untouched(&escrow).await;
}
