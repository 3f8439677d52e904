//! Health, logs, replies and the audit trail say what really happened.

use crate::support::{mongo::mongod, *};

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
async fn a_mongodb_stall_is_not_blamed_on_redis_or_the_lock() {
    let world = World::new().await;
    let (app, proxy) = world
        .app_behind_proxy(&[("REQUEST_TIMEOUT_MS", "3000")])
        .await;
    let (free, contended) = (world.escrow().await, world.escrow().await);
    world.redis.set(&contended.lock_key(), "node").await;

    for escrow in [&free, &contended] {
        let _stall = proxy.trap("proofOfDelivery", Effect::HoldReply);
        app.release(escrow, "hash")
            .await
            .fails(500, "database_unavailable");
    }

    eventually("our lock is freed", async || {
        world.redis.lock_keys().await == [contended.lock_key()]
    })
    .await;
    let metrics = app.get("/metrics").await.text;
    assert!(
        metrics
            .lines()
            .filter(|line| line.starts_with("escrow_lock_failures_total"))
            .all(|line| line.ends_with(" 0"))
    );
    assert!(
        !app.process.output().contains("Redis failed"),
        "{}",
        app.process.output()
    );
}

#[tokio::test]
async fn a_validators_rejection_does_not_invite_a_retry() {
    for world in World::both().await {
        let (app, escrow) = (world.app().await, world.escrow().await);
        world
            .db
            .run_command(doc! { "collMod": "escrows", "validator": { "lockStatus": "locked" } })
            .await
            .unwrap();

        let reply = app.release(&escrow, "hash").await;

        assert_eq!(
            reply
                .fails(500, "database_unavailable")
                .mentions("rejects")
                .header("retry-after"),
            None
        );
    }
}

#[tokio::test]
async fn a_refused_bulk_write_falls_back_to_plain_commands() {
    let mongo = Mongo::replica_set(&mongod()).await;
    let world = World::on(&mongo).await;
    for code in [8000, 13, 2] {
        mongo.members[0]
            .fail_commands(&["bulkWrite"], doc! { "errorCode": code })
            .await;
        let escrow = world.escrow().await;

        world
            .app()
            .await
            .release(&escrow, &new_hash())
            .await
            .is(200);

        world.assert_released_once(&escrow).await;
    }
}

#[tokio::test]
async fn a_forced_unlock_whose_entry_arrives_late_is_recorded_as_failed() {
    for effect in [Effect::HoldRequest, Effect::HoldReply] {
        let world = World::new().await;
        let (app, proxy) = world
            .app_behind_proxy(&[("REQUEST_TIMEOUT_MS", "3000")])
            .await;
        world.profile("escrow_audit").await;
        let (escrow, freeze) = (world.escrow().await, proxy.trap("force_unlock", effect));
        world.redis.set(&escrow.lock_key(), "stuck").await;

        app.delete(&format!("/api/v1/admin/locks/{escrow}"))
            .await
            .fails(500, "database_unavailable");

        let entry = world
            .audit_entry(doc! { "escrowId": escrow.id, "code": "database_unavailable" })
            .await;
        freeze.sprung().await;
        drop(freeze);
        eventually(
            "MongoDB has had the late entry as well as the failure's",
            async || {
                world
                    .all(
                        "system.profile",
                        doc! { "op": { "$in": ["insert", "update"] } },
                    )
                    .await
                    .len()
                    >= 2
            },
        )
        .await;
        assert_eq!(
            world
                .all("escrow_audit", doc! { "escrowId": escrow.id })
                .await,
            [entry]
        );
        assert_eq!(world.redis.get(&escrow.lock_key()).await.unwrap(), "stuck");
    }
}

#[tokio::test]
async fn a_forced_unlock_that_redis_did_not_confirm_stays_unknown() {
    let world = World::new().await;
    let (proxy, escrow) = (Proxy::to(world.redis.port).await, world.escrow().await);
    let app = world
        .app_with(&[("REDIS_URL", &format!("redis://127.0.0.1:{}", proxy.port))])
        .await;
    world.redis.set(&escrow.lock_key(), "stuck").await;
    let _loss = proxy.trap("'DEL'", Effect::LoseReply);

    app.delete(&format!("/api/v1/admin/locks/{escrow}"))
        .await
        .fails(500, "outcome_unknown");

    world
        .audit_entry(doc! { "action": "force_unlock", "code": "outcome_unknown" })
        .await;
}

#[tokio::test]
async fn an_acknowledgement_that_was_not_confirmed_is_audited_as_unknown() {
    let (world, node) = (World::new().await, stellar::Node::start().await);
    let (app, proxy) = world.app_behind_proxy(&node.full_proof()).await;
    node.publish(&stellar::recorded("fund-1"));
    app.discrepancies_become(&["unrecorded_funding 1"]).await;
    let listed = app.get("/api/v1/admin/discrepancies").await;
    let id = listed.body["data"]["entries"][0]["id"].as_str().unwrap();
    let _loss = proxy.trap("Paid back by hand", Effect::LoseReply);

    let note = json!({ "note": "Paid back by hand" });
    app.admin_post(&format!("discrepancies/{id}/acknowledge"), &note)
        .await
        .fails(500, "outcome_unknown");

    let entry = world
        .audit_entry(doc! { "action": "acknowledge_discrepancy", "code": "outcome_unknown" })
        .await;
    assert_eq!(
        entry.get_str("detail").unwrap(),
        format!("{id}: Paid back by hand")
    );
}

#[tokio::test]
async fn a_standalone_release_whose_delivery_is_rejected_is_still_a_replay_when_repeated() {
    let world = World::standalone().await;
    let (app, escrow) = (world.app().await, world.escrow().await);
    let validate = async |rule| {
        world
            .db
            .run_command(doc! { "collMod": "deliveries", "validator": rule })
            .await
            .unwrap()
    };
    validate(doc! { "status": "in_progress" }).await;

    app.release(&escrow, "hash").await.is(200);

    app.release(&escrow, "hash").await.replays();
    app.release(&escrow, "another")
        .await
        .fails(409, "already_released");
    validate(doc! {}).await;
    app.release(&escrow, "hash").await.replays();
    world.assert_released_once(&escrow).await;
}

#[tokio::test]
async fn an_old_mongodb_is_named_at_start_and_by_check() {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::{TcpListener, TcpStream},
    };
    let (world, listener) = (
        World::standalone().await,
        TcpListener::bind("127.0.0.1:0").await.unwrap(),
    );
    let (real, port) = (world.mongo_port, listener.local_addr().unwrap().port());
    // A relay that lowers the version in the server's greeting to that of 6.0.
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let ((mut from_client, mut to_client), (mut from_server, mut to_server)) = (
                client.into_split(),
                TcpStream::connect(("127.0.0.1", real))
                    .await
                    .unwrap()
                    .into_split(),
            );
            tokio::spawn(async move { tokio::io::copy(&mut from_client, &mut to_server).await });
            tokio::spawn(async move {
                let (mut reply, name) = (vec![0; 65_536], b"maxWireVersion\0");
                while let Ok(size @ 1..) = from_server.read(&mut reply).await {
                    if let Some(at) = reply[..size].windows(name.len()).position(|it| it == name) {
                        reply[at + name.len()] = 17;
                    }
                    to_client.write_all(&reply[..size]).await.ok();
                }
            });
        }
    });
    let uri = world.uri.replace(&format!(":{real}"), &format!(":{port}"));

    world
        .app_with(&[("MONGODB_URI", &uri)])
        .await
        .logged("MongoDB 6, and 7.0 or later")
        .await;
    let (status, report) = app::run(
        &["check"],
        &[("MONGODB_URI", &uri), ("REDIS_URL", &world.redis.url())],
    )
    .await;
    assert!(
        status == 1 && report.contains("MongoDB 6, and 7.0 or later"),
        "{report}"
    );
}
