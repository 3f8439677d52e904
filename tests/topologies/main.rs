//! Every Redis and MongoDB topology, on real processes that these tests start.

#[path = "../support/mod.rs"]
mod support;

mod cluster;
mod feed_failover;
mod logins;
mod mongodb;
mod node_redlock;
mod redlock;
mod sentinel;
mod tls;

use support::*;

/// What must work wherever Redis is: exclusion, another program's lock, the lock routes and the cache.
/// `plant` sets a key as the Node backend would.
async fn assert_locking_works(world: &World, app: &App, plant: impl AsyncFn(&str)) {
    world.assert_storm_has_one_winner(&[app]).await;

    let escrows = world.escrows(12).await;
    for escrow in &escrows {
        plant(&escrow.lock_key()).await;
    }
    let listed = app.get("/api/v1/admin/locks").await.body["data"]["locks"].take();
    assert_eq!(
        listed
            .as_array()
            .unwrap()
            .iter()
            .filter(|lock| lock["holder"] == "node")
            .count(),
        escrows.len()
    );
    app.release(&escrows[0], &new_hash())
        .await
        .fails(500, "lock_unavailable");
    for escrow in &escrows {
        app.delete(&format!("/api/v1/admin/locks/{escrow}?holder=node"))
            .await
            .is(200);
        app.release(escrow, &new_hash()).await.is(200);
    }

    let hits = r#"escrow_cache_reads_total{result="hit"}"#;
    let (before, from_database) = (app.metric(hits).await, app.read(&escrows[0]).await.text);
    // An entry may expire between two reads.
    eventually("a read is served from the cache", async || {
        assert_eq!(app.read(&escrows[0]).await.text, from_database);
        app.metric(hits).await == before + 1.0
    })
    .await;
}

fn urls(servers: &[RedisServer]) -> String {
    servers
        .iter()
        .map(RedisServer::url)
        .collect::<Vec<_>>()
        .join(", ")
}
