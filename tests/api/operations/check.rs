//! The `check` command.

use crate::support::{stellar::*, *};

/// The labels of the lines at this level.
async fn marked(level: &str, world: &World, settings: app::Settings<'_>) -> Vec<String> {
    let (code, output) = world.run_with(&["check"], settings).await;
    assert_eq!(
        code,
        i32::from(output.lines().any(|line| line.starts_with("FAIL"))),
        "{output}"
    );
    output
        .lines()
        .filter_map(|line| Some(line.strip_prefix(level)?.get(..38)?.trim().to_owned()))
        .collect()
}

#[tokio::test]
async fn check_counts_each_kind_of_trouble_and_writes_nothing() {
    let world = World::new().await;
    let gone = Bson::Undefined;
    let entry = |hash: &str, kind: &str| doc! { "hash": hash, "type": kind };
    let sound = world.escrow().await;
    let same_hash = doc! {
        "lockStatus": &gone, "transactions": &gone, "status": "locked", "lockTransactionHash": format!("0x{}", sound.funding_hash.to_uppercase()),
    };
    let copycat = world.escrow_with(same_hash, doc! {}).await;
    // One use, stored in both places, is no reuse.
    let both = doc! { "status": "released", "releaseTransactionHash": "once", "transactions": [entry("once", "release")] };
    let unfinished = world.escrow_with(both, doc! {}).await;
    let twice = doc! { "lockStatus": "released", "transactions": [entry("a", "release"), entry("b", "release")] };
    let doubled = world
        .escrow_with(twice, doc! { "status": "completed" })
        .await;
    let unreadable = world
        .escrow_with(doc! { "transactions": "none" }, doc! {})
        .await;

    let (code, output) = world.run(&["check", "--json"]).await;

    let report: Value = serde_json::from_str(&output).unwrap();
    let sample = |count: u32, escrows: &[&Escrow]| json!({ "count": count, "ids": escrows.iter().map(|it| it.to_string()).collect::<Vec<_>>() });
    let expected = json!({
        "ok": false,
        "settings": report["settings"],
        "redis": { "reachable": true, "topology": "single", "error": null },
        "mongodb": { "reachable": true, "topology": "replica set", "error": null },
        "missingIndexes": report["missingIndexes"],
        "replacedIndexes": [],
        "unreadableDeliveries": sample(0, &[]),
        "unreadableDeliveryFields": [],
        "pendingToNewestBackend": sample(2, &[&sound, &doubled]),
        "firstLayout": sample(2, &[&sound, &doubled]),
        "secondLayout": sample(1, &[&copycat]),
        "bothLayouts": sample(1, &[&unfinished]),
        "unreadable": sample(1, &[&unreadable]),
        "doubleReleases": sample(1, &[&doubled]),
        "reusedHashes": sample(1, &[&sound, &copycat]),
        "releasedButNotCompleted": sample(1, &[&unfinished]),
        "unreadableByBackend": sample(2, &[&copycat, &unfinished]),
        "deliveriesWithoutCustomer": { "count": 2, "ids": [sound.delivery.to_hex(), copycat.delivery.to_hex()] },
        "uniqueContractIndex": false,
        "noEscrows": false,
        "vanished": sample(0, &[]),
        "awaitingProofOfDelivery": sample(0, &[]),
        "outdated": sample(0, &[]),
        "impossibleAssets": sample(0, &[]),
        "waitingReports": 0,
        "outdatedDiscrepancies": 0,
    });
    assert_eq!((code, &report), (1, &expected));
    assert!(
        report["missingIndexes"]
            .to_string()
            .contains("transactions.hash")
    );
    assert_eq!(world.db.list_collection_names().await.unwrap().len(), 2);
    assert_eq!(
        world
            .collection("escrows")
            .list_index_names()
            .await
            .unwrap(),
        ["_id_"]
    );
}

#[tokio::test]
async fn check_passes_a_sound_deployment_and_names_a_server_that_is_down() {
    let mut world = World::standalone().await;
    world
        .app()
        .await
        .release(world.escrow().await, "hash")
        .await
        .is(200);

    let (code, output) = world.run(&["check"]).await;
    assert!(
        code == 0 && output.contains("standalone") && output.ends_with("No findings.\n"),
        "{output}"
    );

    world.redis.process.kill();
    let (code, output) = world.run(&["check"]).await;
    assert!(code == 1 && output.starts_with("FAIL  Redis"), "{output}");
}

#[tokio::test]
async fn before_a_first_start_indexes_are_a_note_and_an_empty_database_or_a_unique_contract_fails()
{
    let world = World::new().await;
    let failures = async || marked("FAIL", &world, &[]).await;
    assert!(
        marked("note", &world, &[])
            .await
            .contains(&"Missing indexes".to_owned())
    );
    assert_eq!(failures().await, ["No escrows"]);

    world.escrow().await;
    assert_eq!(failures().await, [""; 0]);

    let unique =
        doc! { "key": { "contractId": 1 }, "name": "contractId_1", "unique": true, "sparse": true };
    world
        .db
        .run_command(doc! { "createIndexes": "escrows", "indexes": [unique] })
        .await
        .unwrap();
    assert_eq!(failures().await, ["Unique index on contractId"]);
}

#[tokio::test]
async fn check_fails_on_a_sample_secret_and_on_settings_with_which_the_service_would_not_start() {
    let world = World::new().await;
    world.escrow().await;
    for unsafe_setting in [
        ("JWT_SECRET", "change-me-to-a-long-and-random-secret"),
        ("APP_ENV", "production"),
    ] {
        assert_eq!(marked("FAIL", &world, &[unsafe_setting]).await, ["Tokens"]);
    }
    assert_eq!(
        marked(
            "FAIL",
            &world,
            &[("APP_ENV", "production"), ("JWT_SECRET", SECRET)]
        )
        .await,
        [""; 0]
    );
}

#[tokio::test]
async fn check_notes_the_requests_that_will_be_refused() {
    let (world, node) = (World::new().await, Node::start().await);
    drop(world.app().await);
    let delivery = doc! { "userId": "ann", "escrowAsset": { "code": "XLM" } };
    world
        .escrow_with(
            doc! { "status": "locked", "asset": "XLM.", "assetCode": "XLM." },
            delivery,
        )
        .await;
    let secret = [("JWT_SECRET", SECRET)];

    let notes = marked("note", &world, &secret).await;

    assert_eq!(
        notes,
        [
            "Proof on chain",
            "Asset codes that Stellar cannot have",
            "Awaiting proof of delivery"
        ]
    );
    assert!(
        world
            .run(&["check"])
            .await
            .1
            .contains("TRUST_CUSTOMER_REPORTS")
    );
    assert!(
        world
            .run_with(&["check"], &node.full_proof())
            .await
            .1
            .contains("without STELLAR_ASSETS")
    );
}

#[tokio::test]
async fn check_fails_on_a_funding_that_the_books_lack_before_and_after_the_follower_has_seen_it() {
    let (world, node) = (World::new().await, Node::start().await);
    let mut app = node.app(&world, &[]).await;
    node.fund(&app, 1).await;
    node.followed(&world).await;
    app.process.kill();
    let failures = async || marked("FAIL", &world, &node.full_proof()).await;

    ["fund-1", "fund-2"]
        .into_iter()
        .for_each(|name| node.publish(&recorded(name)));

    assert_eq!(failures().await, ["Unrecorded fundings"]);
    app.restart().await;
    node.followed(&world).await;
    assert_eq!(failures().await, ["Open discrepancies"]);
    node.fund(&app, 2).await;
    app.discrepancies_become(&[]).await;
    assert_eq!(failures().await, [""; 0]);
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

#[tokio::test]
async fn reused_hashes_and_vanished_escrows_are_found_across_pages() {
    let world = World::new().await;
    let escrows = world.collection("escrows");
    let counts = async || {
        let (_, output) = world.run(&["check", "--json"]).await;
        let report: Value = serde_json::from_str(&output).unwrap();
        json!([report["reusedHashes"]["count"], report["vanished"]["count"]])
    };

    let ids: Vec<ObjectId> = (0..2500).map(|_| ObjectId::new()).collect();
    let stored = ids.iter().enumerate().map(|(number, id)| {
        doc! { "_id": id, "transactions": [{ "hash": format!("{number:064x}"), "type": "fund" }] }
    });
    escrows.insert_many(stored).await.unwrap();
    let entries = ids.iter().flat_map(|id| {
        ["fund", "release"]
            .map(|action| doc! { "escrowId": id, "outcome": "success", "action": action })
    });
    let audit = world.collection("escrow_audit");
    audit.insert_many(entries).await.unwrap();
    assert_eq!(counts().await, json!([0, 0]));

    let gone = doc! { "_id": { "$in": [ids[0], ids[1000], ids[2499]] } };
    escrows.delete_many(gone).await.unwrap();
    let reuses = [
        doc! { "refundTransactionHash": format!("0X{:064X}", 171) },
        doc! { "lockTransactionHash": "twice", "releaseTransactionHash": "twice" },
        doc! { "lockTransactionHash": "shared" },
        doc! { "lockTransactionHash": "shared", "sharedTransactions": [{ "hash": "shared" }] },
    ];
    escrows.insert_many(reuses).await.unwrap();
    assert_eq!(counts().await, json!([2, 3]));

    let imported = doc! { "_id": "imported", "lockTransactionHash": format!("{:064x}", 5) };
    escrows.insert_one(imported).await.unwrap();
    assert_eq!(counts().await, json!([3, 3]));
}
