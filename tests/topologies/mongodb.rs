use ::mongodb::Client;
use futures_util::future::join_all;

use crate::support::{client::funding, mongo::*, *};

/// Each kind of read and write that the service makes.
async fn assert_everything_works(world: &World, topology: &str) {
    // The storm's winner makes a new cluster's first commit across shards, which takes seconds on a busy machine.
    let patient = [
        ("REDIS_LOCK_RETRY_COUNT", "7"),
        ("REQUEST_TIMEOUT_MS", "45000"),
    ];
    let (first, second) = (
        world.app_with(&patient).await,
        world.app_with(&patient).await,
    );
    world.assert_storm_has_one_winner(&[&first, &second]).await;

    let escrows = world.escrows(20).await;
    let replies = join_all(
        escrows
            .iter()
            .zip([&first, &second].repeat(10))
            .map(|(escrow, app)| app.release(escrow, "shared")),
    )
    .await;
    assert_eq!(
        replies
            .iter()
            .filter(|reply| reply.code() == "hash_reused")
            .count(),
        19
    );

    let bodies = [(); 20].map(|()| funding(json!({})));
    for funded in join_all(bodies.iter().map(|body| first.post("fund", body))).await {
        second
            .refund(
                funded.is(201).escrow()["contractId"].as_str().unwrap(),
                &new_hash(),
            )
            .await
            .is(200);
    }
    assert_eq!(
        world
            .all("deliveries", doc! { "status": "cancelled" })
            .await
            .len(),
        20
    );
    world.audit_entry(doc! { "code": "hash_reused" }).await;
    assert_eq!(
        first.get("/api/v1/admin/audit?outcome=success").await.body["data"]["entries"]
            .as_array()
            .unwrap()
            .len(),
        42
    );

    let (code, report) = app::run(
        &["check"],
        &[
            ("MONGODB_URI", &world.uri),
            ("REDIS_URL", &world.redis.url()),
        ],
    )
    .await;
    assert!(code == 0 && report.contains(topology), "{report}");
}

#[tokio::test]
async fn mongodb_7_works_as_a_replica_set_and_standalone() {
    for (mongo, topology) in [
        (Mongo::replica_set(&mongod_7()).await, "replica set"),
        (Mongo::standalone(&mongod_7()).await, "standalone"),
    ] {
        let world = World::on(&mongo).await;
        assert!(
            world
                .db
                .run_command(doc! { "buildInfo": 1 })
                .await
                .unwrap()
                .get_str("version")
                .unwrap()
                .starts_with("7.0.")
        );
        assert_everything_works(&world, topology).await;
    }
}

#[tokio::test]
async fn mongodb_8_works_midway_through_an_upgrade_from_7() {
    let mongo = Mongo::replica_set(&mongod()).await;
    let act_as_7 = doc! { "setFeatureCompatibilityVersion": "7.0", "confirm": true };
    mongo.members[0]
        .admin()
        .await
        .run_command(act_as_7)
        .await
        .unwrap();

    assert_everything_works(&World::on(&mongo).await, "replica set").await;
}

#[tokio::test]
async fn the_read_write_role_is_enough_and_no_login_is_reported_as_that() {
    let key_file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&key_file, new_hash()).unwrap();
    let mongo = Mongo::guarded(key_file.path()).await;
    let mut world = World::on(&mongo).await;
    let user = |name, role| doc! { "createUser": name, "pwd": "password", "roles": [role] };
    mongo.members[0]
        .admin()
        .await
        .run_command(user("root", "root"))
        .await
        .unwrap();
    let as_root = Client::with_uri_str(mongo.uri("admin").replace("//", "//root:password@"))
        .await
        .unwrap();
    as_root
        .database(world.db.name())
        .run_command(user("escrow", "readWrite"))
        .await
        .unwrap();

    let (code, output) = app::run(
        &[],
        &[
            ("MONGODB_URI", &world.uri),
            ("REDIS_URL", &world.redis.url()),
        ],
    )
    .await;
    assert!(
        code == 1 && output.contains("needs the readWrite role"),
        "{output}"
    );

    world.uri = world.uri.replace("//", "//escrow:password@");
    world.db = Client::with_uri_str(&world.uri)
        .await
        .unwrap()
        .default_database()
        .unwrap();
    assert_everything_works(&world, "replica set").await;
    // Directly, so that the proxy stays in between.
    world.uri = world.uri.replace("replicaSet=rs0", "directConnection=true");
    world.assert_orphaned_transactions_are_aborted().await;
}

async fn shard_collections(world: &World) {
    for collection in ["escrows", "deliveries", "escrow_audit"] {
        let shard = doc! { "shardCollection": format!("{}.{collection}", world.db.name()), "key": { "_id": "hashed" } };
        world
            .db
            .client()
            .database("admin")
            .run_command(shard)
            .await
            .unwrap();
    }
}

#[tokio::test]
async fn a_sharded_cluster_works_with_the_documented_shard_keys() {
    let mongo = Mongo::sharded().await;
    let mut world = World::on(&mongo).await;
    shard_collections(&world).await;

    assert_everything_works(&world, "sharded").await;
    world.assert_orphaned_transactions_are_aborted().await;

    for shard in &mongo.members[1..3] {
        let on_shard = shard.admin().await.client().database(world.db.name());
        assert!(
            on_shard
                .collection::<Document>("escrows")
                .count_documents(doc! {})
                .await
                .unwrap()
                > 0
        );
    }
}

#[tokio::test]
async fn releases_ride_through_a_step_down_and_none_is_acknowledged_without_a_majority() {
    let mongo = Mongo::members(&[(); 3].map(|()| free_port()).map(|port| (port, port))).await;
    let world = World::on(&mongo).await;
    // The URI asks for less than a majority, and is overruled.
    let app = world
        .app_with(&[
            ("MONGODB_URI", &format!("{}&w=1", world.uri)),
            ("REQUEST_TIMEOUT_MS", "3000"),
        ])
        .await;
    let (escrows, old_primary) = (world.escrows(120).await, mongo.primary().await);

    let workers = join_all(escrows.chunks(20).map(async |share| {
        for escrow in share {
            assert_eq!(app.release_patiently(escrow, &new_hash()).await.status, 200);
        }
    }));
    let step_down = async {
        app.logged("Escrow released").await;
        mongo.members[old_primary]
            .admin()
            .await
            .run_command(doc! { "replSetStepDown": 30 })
            .await
            .unwrap();
    };
    tokio::join!(workers, step_down);

    let (primary, last) = (mongo.primary().await, world.escrow().await);
    assert_ne!(primary, old_primary);
    for escrow in &escrows {
        world.assert_released_once(escrow).await;
    }

    let secondaries = || {
        mongo
            .members
            .iter()
            .enumerate()
            .filter(|(place, _)| *place != primary)
            .map(|(_, member)| &member.process)
    };
    secondaries().for_each(|process| process.signal(Signal::SIGSTOP));
    app.release(&last, "alone")
        .await
        .fails(500, "outcome_unknown");
    secondaries().for_each(|process| process.signal(Signal::SIGCONT));
    assert_eq!(app.release_patiently(&last, "alone").await.status, 200);
    world.assert_released_once(&last).await;
}

#[tokio::test]
async fn a_close_waits_for_members_that_copy_its_rows_slowly() {
    let mongo = Mongo::members(&[(); 3].map(|()| free_port()).map(|port| (port, port))).await;
    let world = World::on(&mongo).await;
    let app = world.app().await;
    statements::paid(&world, 100, "ann", doc! {}).await;
    let stop_copying = async |mode: &str| {
        for member in &mongo.members {
            let fail_point = doc! { "configureFailPoint": "stopReplProducer", "mode": mode };
            member.admin().await.run_command(fail_point).await.unwrap();
        }
    };
    stop_copying("alwaysOn").await;

    let catch_up = async {
        let has_rows = async || world.all("escrow_period_rows", doc! {}).await.len() == 2;
        eventually("the primary has the rows", has_rows).await;
        // Longer than a release waits for a majority.
        pause(3000).await;
        stop_copying("off").await;
    };
    let (period, ()) = tokio::join!(statements::close(&app, "2025-11-01"), catch_up);

    assert_eq!(statements::line(&period), "funded 100, released 100");
}

#[tokio::test]
async fn through_mongos_a_write_that_loses_a_race_or_meets_a_moved_range_is_tried_again() {
    let mongo = Mongo::sharded().await;
    let world = World::on(&mongo).await;
    shard_collections(&world).await;
    let (app, proxy) = world
        .app_behind_proxy(&[("REQUEST_TIMEOUT_MS", "30000")])
        .await;
    let admin = world.db.client().database("admin");
    for (collection, moves) in [
        ("escrows", false),
        ("deliveries", false),
        ("escrow_audit", true),
        ("deliveries", true),
    ] {
        let (escrow, hash, write) = (
            world.escrow().await,
            new_hash(),
            proxy.trap("releasedAt", Effect::HoldRequest),
        );
        let id = match collection {
            "escrows" => Bson::from(escrow.id),
            "deliveries" => escrow.delivery.into(),
            _ => hash.as_str().into(),
        };
        let release = app.begin_release(&escrow, &hash);
        write.sprung().await;
        if moves {
            // It is on one of the two already.
            for shard in ["a", "b"] {
                let name = format!("{}.{collection}", world.db.name());
                admin
                    .run_command(doc! { "moveChunk": name, "find": { "_id": &id }, "to": shard })
                    .await
                    .ok();
            }
        } else {
            world.set(collection, id, doc! { "note": 1 }).await;
        }
        drop(write);

        release.await.unwrap().unwrap().is(200);
        world.assert_released_once(&escrow).await;
    }
}
