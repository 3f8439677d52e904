//! Each earlier release and this build, side by side on one database. Run it with `scripts/test-upgrade`.

#[path = "../support/mod.rs"]
mod support;

use futures_util::future::join_all;
use support::{client::funding, *};

fn earlier_releases() -> [String; 2] {
    ["RELEASE_0_1", "RELEASE_0_2"]
        .map(|name| std::env::var(name).expect("run scripts/test-upgrade, which builds the earlier releases"))
}

/// The old one has a Redis of its own, so nothing but the database stands between the two.
async fn old_and_new(world: &World, release: &str) -> (App, App, RedisServer) {
    let redis = RedisServer::start().await;
    let old = world.app_with(&[("SERVICE_UNDER_TEST", release), ("REDIS_URL", &redis.url())]).await;
    (old, world.app().await, redis)
}

#[tokio::test]
async fn together_they_settle_each_escrow_once_and_use_each_hash_once() {
    let worlds = World::both().await.into_iter().chain(World::both().await);
    for (world, release) in worlds.zip(earlier_releases().iter().flat_map(|it| [it, it])) {
        let (old, new, _redis) = old_and_new(&world, release).await;
        let winners =
            |replies: &[Reply]| replies.iter().filter(|it| it.status < 300 && !it.is_replay()).count();
        for funder in [&old, &new].repeat(15) {
            let funded = funder.post("fund", &funding(json!({}))).await;
            let (id, hashes) = (funded.is(201).escrow()["_id"].as_str().unwrap(), [new_hash(), new_hash()]);
            let race: [Reply; 2] =
                tokio::join!(old.release(id, &hashes[0]), new.refund(id, &hashes[1])).into();
            assert_eq!(winners(&race), 1, "{race:?}");
            assert_eq!(old.read(id).await.escrow()["lockStatus"], new.read(id).await.escrow()["lockStatus"]);

            let (escrows, hash) = (world.escrows(2).await, new_hash());
            let respelled = format!("0x{}", hash.to_uppercase());
            let race: [Reply; 2] =
                tokio::join!(old.release(&escrows[0], &hash), new.release(&escrows[1], &respelled)).into();
            assert_eq!(winners(&race), 1, "{race:?}");

            let body = funding(json!({}));
            assert_eq!(winners(&join_all([&old, &new].map(|app| app.post("fund", &body))).await), 1);
        }
    }
}

#[tokio::test]
async fn each_finishes_a_standalone_change_that_the_other_was_killed_in() {
    let (releases, new) = (earlier_releases(), env!("CARGO_BIN_EXE_escrow-release"));
    for (killed, survivor) in releases.iter().flat_map(|old| [(old.as_str(), new), (new, old.as_str())]) {
        let world = World::standalone().await;
        let ((mut app, proxy), escrow) =
            (world.app_behind_proxy(&[("SERVICE_UNDER_TEST", killed)]).await, world.escrow().await);
        let commit = proxy.trap("releasedAt", Effect::HoldReply);
        let _release = app.begin_release(&escrow, "hash");
        commit.sprung().await;
        app.process.kill();

        world.app_with(&[("SERVICE_UNDER_TEST", survivor)]).await.release(&escrow, "hash").await.replays();

        world.assert_released_once(&escrow).await;
    }
}

#[tokio::test]
async fn after_the_old_one_stops_migrate_makes_its_escrows_right_for_the_newest_backend() {
    let world = World::new().await;
    let (mut old, new, _redis) = old_and_new(&world, &earlier_releases()[0]).await;
    let escrow = old.post("fund", &funding(json!({}))).await.is(201).escrow().clone();
    old.process.signal(Signal::SIGTERM);
    assert!(old.process.exit().await.success());
    assert_eq!(world.run(&["check"]).await.0, 1);

    assert!(world.run(&["migrate", "--apply"]).await.1.contains("Migrated: 1"));

    assert_eq!(world.run(&["check"]).await.0, 0);
    let seen = new.read(escrow["_id"].as_str().unwrap()).await;
    assert!(
        escrow.as_object().unwrap().iter().all(|(name, value)| seen.escrow()[name] == *value),
        "{}",
        seen.text
    );
    let backend = Backend { generation: "newest", world: &world };
    assert_eq!(backend.read(escrow["delivery"].as_str().unwrap()).await["state"], "locked");
}

#[tokio::test]
async fn beside_0_2_a_reader_may_ask_either_and_a_receiver_hears_everything() {
    for world in World::both().await {
        let (receiver, release) = (Receiver::start().await, &earlier_releases()[1]);
        let old =
            world.app_with(&[&receiver.settings()[..], &[("SERVICE_UNDER_TEST", release)]].concat()).await;
        let (new, mut cursor) = (world.app_with(&receiver.settings()).await, String::new());
        for (writer, reader) in [(&old, &new), (&new, &old), (&new, &new), (&old, &old)].repeat(3) {
            let escrow = world.escrow().await;
            writer.release(&escrow, &new_hash()).await.is(200);
            let (events, next) = reader.events(&cursor, 1).await;
            assert_eq!((events.len(), &events[0]["data"]["escrow"]["_id"]), (1, &json!(escrow.to_string())));
            assert_eq!(
                writer.read(&escrow).await.escrow()["releasedAt"],
                reader.read(&escrow).await.escrow()["releasedAt"]
            );
            cursor = next;
        }
        let escrow = world.escrow().await;
        old.release(&escrow, "mistake").await.is(200);
        old.read(&escrow).await.is(200);
        new.correct(&escrow, json!({ "lockStatus": "locked" })).await.is(200);
        assert_eq!(old.read(&escrow).await.escrow()["lockStatus"], "locked");
        receiver.accepts(14).await;
    }
}
