//! The Redis lock: waiting for it, extending it, listing it and forcing it open.

use crate::support::*;

const LOCKS: &str = "/api/v1/admin/locks";

#[tokio::test]
async fn a_lock_held_for_the_whole_wait_fails_after_the_set_retries() {
    let world = World::new().await;
    let app = world
        .app_with(&[
            ("REDIS_LOCK_RETRY_COUNT", "2"),
            ("REDIS_LOCK_RETRY_DELAY_MS", "10"),
        ])
        .await;
    let escrow = world.escrow().await;
    world.redis.set(&escrow.lock_key(), "node").await;

    // By any name, it is the same lock.
    for name in [escrow.to_string().to_uppercase(), escrow.contract.clone()] {
        let reply = app.release(name, "hash").await;
        reply
            .fails(500, "lock_unavailable")
            .says(&format!("Failed to acquire lock for {}", escrow.lock_key()));
        assert_eq!(reply.header("retry-after"), Some("1"));
    }
    app.refund(&escrow, "hash")
        .await
        .fails(500, "lock_unavailable");

    assert_eq!(world.redis.get(&escrow.lock_key()).await.unwrap(), "node");
    world.assert_untouched(&escrow).await;
    assert_eq!(
        app.metric("escrow_lock_failures_total{cause=\"timeout\"}")
            .await,
        3.0
    );
}

#[tokio::test]
async fn a_waiter_goes_on_when_the_lock_is_freed_and_history_covers_every_instance() {
    let world = World::new().await;
    let (patient, hasty) = (
        world.app().await,
        world.app_with(&[("REDIS_LOCK_RETRY_COUNT", "0")]).await,
    );
    let escrow = world.escrow().await;
    patient
        .release(world.escrow().await, "uncontended")
        .await
        .is(200);
    world.redis.set(&escrow.lock_key(), "node").await;
    hasty
        .release(&escrow, "hash")
        .await
        .fails(500, "lock_unavailable");
    world
        .redis
        .run::<()>(&["PEXPIRE", &escrow.lock_key(), "600"])
        .await;

    patient.release(&escrow, "hash").await.is(200);

    let history = hasty.get(&format!("{LOCKS}/history")).await;
    let entries = history.body["data"]["entries"].as_array().unwrap();
    assert_eq!(
        entries
            .iter()
            .map(|entry| &entry["lockEvent"])
            .collect::<Vec<_>>(),
        ["waited", "failed"]
    );
    assert!(entries[0]["lockWaitMs"].as_u64().unwrap() >= 100);
}

#[tokio::test]
async fn a_lost_reply_to_set_or_unlock_leaves_no_lock_and_fails_no_release() {
    let world = World::new().await;
    let proxy = Proxy::to(world.redis.port).await;
    let app = world
        .app_with(&[("REDIS_URL", &format!("redis://127.0.0.1:{}", proxy.port))])
        .await;
    for command in ["\r\nNX\r\n", "'DEL'"] {
        let (escrow, loss) = (world.escrow().await, proxy.trap(command, Effect::LoseReply));
        world.redis.run::<()>(&["SCRIPT", "FLUSH"]).await;

        app.release(&escrow, &new_hash()).await.is(200);

        assert!(loss.has_sprung());
        assert_eq!(world.redis.lock_keys().await, [""; 0]);
    }
}

#[tokio::test]
async fn slow_work_extends_its_lease_but_never_a_successors() {
    let world = World::new().await;
    let (app, proxy) = world
        .app_behind_proxy(&[
            ("REDIS_LOCK_TTL_MS", "3000"),
            ("REQUEST_TIMEOUT_MS", "60000"),
            ("LOG_LEVEL", "debug"),
        ])
        .await;
    let escrow = world.escrow().await;
    let write = proxy.trap("releasedAt", Effect::HoldRequest);
    let release = app.begin_release(&escrow, "hash");
    write.sprung().await;
    let token = world.redis.get(&escrow.lock_key()).await.unwrap();

    eventually("it has outlived its first TTL", async || {
        app.process.output().matches("Lock extended").count() >= 2
    })
    .await;
    assert_eq!(world.redis.get(&escrow.lock_key()).await, Some(token));
    world.redis.set(&escrow.lock_key(), "successor").await;
    app.logged("The lock had expired or been removed").await;
    drop(write);

    release.await.unwrap().unwrap().is(200);
    assert!(world.redis.run::<i64>(&["PTTL", &escrow.lock_key()]).await > 60_000);
}

#[tokio::test]
async fn the_list_shows_other_programs_locks_and_never_uses_keys() {
    let world = World::new().await;
    let (app, id) = (world.app().await, ObjectId::new());
    world
        .redis
        .set(&format!("escrow:release:{id}"), "node-token")
        .await;
    world
        .redis
        .run::<()>(&["SET", "escrow:release:CABC", "<b>forever</b>"])
        .await;
    world
        .redis
        .run::<()>(&["HSET", "escrow:release:odd", "not", "a lock"])
        .await;
    world.redis.set("session:1", "unrelated").await;

    let list = app.get(LOCKS).await.body["data"].take();

    let ttl = &list["locks"][0]["ttlMs"];
    assert!((60_000..=120_000).contains(&ttl.as_i64().unwrap()));
    let locks = json!([
        { "escrowId": id.to_hex(), "key": format!("escrow:release:{id}"), "ttlMs": ttl, "holder": "node-token" },
        { "escrowId": "CABC", "key": "escrow:release:CABC", "ttlMs": -1, "holder": "<b>forever</b>" },
    ]);
    assert_eq!(list, json!({ "locks": locks, "truncated": false }));

    world
        .redis
        .run::<()>(&[
            "EVAL",
            "for i = 1, 3000 do redis.call('SET', 'escrow:release:' .. i, 't') end",
            "0",
        ])
        .await;
    let list = app.get(LOCKS).await.body["data"].take();
    assert_eq!(
        (list["locks"].as_array().unwrap().len(), &list["truncated"]),
        (1000, &json!(true))
    );
    assert!(
        !world
            .redis
            .run::<String>(&["INFO", "commandstats"])
            .await
            .contains("cmdstat_keys")
    );
}

#[tokio::test]
async fn a_forced_unlock_checks_the_holder_and_is_audited() {
    let world = World::new().await;
    let (app, escrow) = (world.app().await, world.escrow().await);
    let path = format!("{LOCKS}/{}", escrow.to_string().to_uppercase());
    app.delete(&path).await.fails(404, "lock_not_found");
    world.redis.set(&escrow.lock_key(), "stuck").await;

    app.delete(&format!("{path}?holder=earlier"))
        .await
        .fails(409, "holder_changed");
    assert_eq!(world.redis.lock_keys().await.len(), 1);
    app.delete(&format!("{path}?holder=stuck")).await.is(200);

    assert_eq!(world.redis.lock_keys().await, [""; 0]);
    let forced = doc! { "action": "force_unlock", "outcome": "success", "escrowId": escrow.id, "holder": "stuck", "caller.userId": "operator" };
    assert_eq!(world.all("escrow_audit", forced).await.len(), 1);
    assert_eq!(
        app.get(&format!("{LOCKS}/history")).await.body["data"]["entries"][0]["lockEvent"],
        "forced"
    );
}

#[tokio::test]
async fn a_forced_unlock_that_comes_too_late_says_so() {
    let world = World::new().await;
    let ((app, proxy), escrow) = (world.app_behind_proxy(&[]).await, world.escrow().await);
    world.redis.set(&escrow.lock_key(), "stuck").await;
    let audit_write = proxy.trap("force_unlock", Effect::HoldReply);
    let change_hands = async {
        audit_write.sprung().await;
        world.redis.set(&escrow.lock_key(), "successor").await;
        drop(audit_write);
    };

    let path = format!("{LOCKS}/{escrow}?holder=stuck");
    let (reply, ()) = tokio::join!(app.delete(&path), change_hands);

    reply.fails(409, "holder_changed");
    assert_eq!(
        world.redis.get(&escrow.lock_key()).await.unwrap(),
        "successor"
    );
    world
        .audit_entry(doc! { "action": "force_unlock", "code": "holder_changed" })
        .await;
    assert_eq!(
        world
            .all("escrow_audit", doc! { "outcome": "success" })
            .await,
        []
    );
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
    let _loss = proxy.trap("== ARGV[1]", Effect::LoseReply);

    app.delete(&format!("/api/v1/admin/locks/{escrow}"))
        .await
        .fails(500, "outcome_unknown");

    world
        .audit_entry(doc! { "action": "force_unlock", "code": "outcome_unknown" })
        .await;
}
