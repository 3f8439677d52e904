use futures_util::future::join_all;

use crate::{assert_locking_works, logins::documented_acl, support::*, urls};

const SLOTS: [(u16, u16); 3] = [(0, 5460), (5461, 10922), (10923, 16383)];

async fn id_of(node: &RedisServer) -> String {
    node.run(&["CLUSTER", "MYID"]).await
}

/// Three masters, then a replica of the first.
async fn cluster() -> Vec<RedisServer> {
    let buses = [(); 4].map(|()| free_port().to_string());
    let start = async |bus: &String| {
        let config = format!(
            "cluster-enabled yes\ncluster-port {bus}\ncluster-node-timeout 1500\nrepl-diskless-sync-delay 0\n{} +cluster|slots +asking",
            documented_acl()
        );
        RedisServer::with(free_port(), &config, &[]).await
    };
    let nodes = join_all(buses.iter().map(start)).await;
    for (node, (first, last)) in nodes.iter().zip(SLOTS) {
        node.run::<()>(&[
            "CLUSTER",
            "ADDSLOTSRANGE",
            &first.to_string(),
            &last.to_string(),
        ])
        .await;
    }
    for (place, node) in nodes.iter().enumerate() {
        for (other, bus) in nodes.iter().zip(&buses).skip(place + 1) {
            node.run::<()>(&["CLUSTER", "MEET", "127.0.0.1", &other.port.to_string(), bus])
                .await;
        }
    }
    let master = id_of(&nodes[0]).await;
    eventually("the replica follows", async || {
        nodes[3]
            .try_run::<()>(&["CLUSTER", "REPLICATE", &master])
            .await
            .is_ok()
    })
    .await;
    for node in &nodes {
        eventually("the cluster is up", async || {
            node.run::<String>(&["CLUSTER", "INFO"])
                .await
                .contains("cluster_state:ok")
        })
        .await;
        eventually("the replica is known", async || {
            node.run::<String>(&["CLUSTER", "NODES"])
                .await
                .contains("slave")
        })
        .await;
    }
    nodes
}

/// Only the slot's owner takes the key.
async fn plant(nodes: &[RedisServer], key: &str) {
    let command = ["SET", key, "node"];
    let results = join_all(nodes.iter().map(|node| node.try_run::<()>(&command))).await;
    assert_eq!(results.iter().flatten().count(), 1);
}

/// An escrow whose lock lies on the first master, and the lock's slot.
async fn escrow_on_first_master(world: &World, any_node: &RedisServer) -> (Escrow, String) {
    loop {
        let escrow = world.escrow().await;
        let slot: u16 = any_node
            .run(&["CLUSTER", "KEYSLOT", &escrow.lock_key()])
            .await;
        if slot <= SLOTS[0].1 {
            return (escrow, slot.to_string());
        }
    }
}

#[tokio::test]
async fn locks_hold_through_a_slot_move_and_come_back_after_the_loss_of_a_master() {
    let (world, mut nodes) = (World::new().await, cluster().await);
    let seeds = urls(&nodes[..2]).replace("//", "//escrow:PASSWORD@");
    let app = world
        .app_with(&[("REDIS_MODE", "cluster"), ("REDIS_URL", &seeds)])
        .await;
    assert_locking_works(&world, &app, async |key| plant(&nodes, key).await).await;

    let (escrow, slot) = escrow_on_first_master(&world, &nodes[0]).await;
    let (from, to) = (&nodes[0], &nodes[1]);
    plant(&nodes, &escrow.lock_key()).await;
    to.run::<()>(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &id_of(from).await])
        .await;
    from.run::<()>(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &id_of(to).await])
        .await;
    for key in from
        .run::<Vec<String>>(&["CLUSTER", "GETKEYSINSLOT", &slot, "10"])
        .await
    {
        from.run::<()>(&[
            "MIGRATE",
            "127.0.0.1",
            &to.port.to_string(),
            &key,
            "0",
            "5000",
        ])
        .await;
    }
    // Midway, the old owner answers ASK. The lock is found held; it is not an error from Redis.
    app.release(&escrow, "moved")
        .await
        .fails(500, "lock_unavailable");
    assert_eq!(
        app.metric(r#"escrow_lock_failures_total{cause="timeout"}"#)
            .await,
        2.0
    );
    for node in [to, from, &nodes[2]] {
        node.run::<()>(&["CLUSTER", "SETSLOT", &slot, "NODE", &id_of(to).await])
            .await;
    }
    app.delete(&format!("/api/v1/admin/locks/{escrow}?holder=node"))
        .await
        .is(200);
    app.release(&escrow, "moved").await.is(200);

    let (orphan, _) = escrow_on_first_master(&world, &nodes[0]).await;
    nodes[0].process.kill();
    app.health_becomes("redis", "reconnecting").await;
    app.release_patiently(&orphan, "failed-over").await.is(200);
    assert!(
        nodes[3]
            .run::<String>(&["INFO"])
            .await
            .contains("role:master")
    );
    world.assert_released_once(&orphan).await;
}

#[tokio::test]
async fn any_one_master_without_cluster_mode_is_noticed_and_the_setting_is_named() {
    let (world, nodes) = (World::new().await, cluster().await);
    for master in &nodes[..3] {
        let app = world
            .app_with(&[("APP_ENV", "development"), ("REDIS_URL", &master.url())])
            .await;
        app.logged("set REDIS_MODE=cluster").await;
        assert_eq!(app.get("/health").await.body["redis"], "end");

        let production = [
            ("APP_ENV", "production"),
            ("JWT_SECRET", SECRET),
            ("REDIS_URL", &master.url()),
        ];
        let (code, output) = app::run(&[], &production).await;
        assert!(
            code == 1 && output.contains("set REDIS_MODE=cluster"),
            "{output}"
        );
    }
}
