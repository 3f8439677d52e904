use futures_util::future::join_all;

use crate::{assert_locking_works, logins::documented_acl, support::*, urls};

pub async fn sentinel(port: u16, master_port: u16, more: &str) -> RedisServer {
    let config = format!(
        "sentinel monitor main 127.0.0.1 {master_port} 2\nsentinel down-after-milliseconds main 2000\n{more}"
    );
    RedisServer::with(port, &config, &["--sentinel"]).await
}

#[tokio::test]
async fn locks_follow_a_failover_in_which_the_old_master_stays_up_as_a_replica() {
    let world = World::new().await;
    let old = RedisServer::with(free_port(), "repl-diskless-sync-delay 0", &[]).await;
    let new = RedisServer::with(
        free_port(),
        &format!("replicaof 127.0.0.1 {}", old.port),
        &[],
    )
    .await;
    eventually("the replica is in step", async || {
        new.run::<String>(&["INFO"])
            .await
            .contains("master_link_status:up")
    })
    .await;
    let mut sentinels = join_all((0..3).map(|_| sentinel(free_port(), old.port, ""))).await;
    let app = world
        .app_with(&[
            ("REDIS_MODE", "sentinel"),
            ("REDIS_SENTINEL_MASTER", "main"),
            ("REDIS_URL", &urls(&sentinels)),
        ])
        .await;
    assert_locking_works(&world, &app, async |key| old.set(key, "node").await).await;

    sentinels[0].process.kill();
    eventually("the failover starts", async || {
        sentinels[1]
            .try_run::<()>(&["SENTINEL", "FAILOVER", "main"])
            .await
            .is_ok()
    })
    .await;
    // Sentinel closes the replica's connections as it promotes it, so a call may fail.
    eventually("the replica is promoted", async || {
        new.try_run::<String>(&["INFO"])
            .await
            .is_ok_and(|info| info.contains("role:master"))
    })
    .await;
    // Sentinel would also close the old master's connections. This leaves them open and answering.
    old.run::<()>(&["REPLICAOF", "127.0.0.1", &new.port.to_string()])
        .await;

    app.release_patiently(world.escrow().await, "hash")
        .await
        .is(200);
    assert_locking_works(&world, &app, async |key| new.set(key, "node").await).await;
    assert!(old.run::<String>(&["INFO"]).await.contains("role:slave"));
}

#[tokio::test]
async fn the_master_may_have_a_login_that_the_sentinels_lack() {
    let world = World::new().await;
    let config = format!("requirepass master-password\n{} +role", documented_acl());
    let master = RedisServer::with(free_port(), &config, &[]).await;
    let sentinel = sentinel(
        free_port(),
        master.port,
        "sentinel auth-pass main master-password",
    )
    .await;
    let settings = [
        ("REDIS_MODE", "sentinel"),
        ("REDIS_SENTINEL_MASTER", "main"),
        ("REDIS_URL", &sentinel.url()),
    ];

    for (user, password) in [("", "master-password"), ("escrow", "PASSWORD")] {
        let login = [
            ("REDIS_SENTINEL_MASTER_USERNAME", user),
            ("REDIS_SENTINEL_MASTER_PASSWORD", password),
        ];
        let app = world.app_with(&[&settings[..], &login].concat()).await;
        app.release(world.escrow().await, &new_hash()).await.is(200);
    }
    crate::logins::assert_rejected_at_start(
        &world,
        &[
            &settings[..],
            &[("REDIS_SENTINEL_MASTER_PASSWORD", "wrong")],
        ]
        .concat(),
    )
    .await;
}
