use crate::support::*;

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
    let twice =
        doc! { "lockStatus": "released", "transactions": [entry("a", "release"), entry("b", "release")] };
    let doubled = world.escrow_with(twice, doc! { "status": "completed" }).await;
    let unreadable = world.escrow_with(doc! { "transactions": "none" }, doc! {}).await;

    let (code, output) = world.run(&["check", "--json"]).await;

    let report: Value = serde_json::from_str(&output).unwrap();
    let sample = |count: u32, escrows: &[&Escrow]| json!({ "count": count, "ids": escrows.iter().map(|it| it.to_string()).collect::<Vec<_>>() });
    let expected = json!({
        "ok": false,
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
    });
    assert_eq!((code, &report), (1, &expected));
    assert!(report["missingIndexes"].to_string().contains("transactions.hash"));
    assert_eq!(world.db.list_collection_names().await.unwrap().len(), 2);
    assert_eq!(world.collection("escrows").list_index_names().await.unwrap(), ["_id_"]);
}

#[tokio::test]
async fn check_passes_a_sound_deployment_and_names_a_server_that_is_down() {
    let mut world = World::standalone().await;
    world.app().await.release(world.escrow().await, "hash").await.is(200);

    let (code, output) = world.run(&["check"]).await;
    assert!(code == 0 && output.contains("standalone") && output.ends_with("No findings.\n"), "{output}");

    world.redis.process.kill();
    let (code, output) = world.run(&["check"]).await;
    assert!(code == 1 && output.starts_with("FAIL  Redis"), "{output}");
}

#[tokio::test]
async fn before_a_first_start_indexes_are_a_note_and_an_empty_database_or_a_unique_contract_fails() {
    let world = World::new().await;
    let failures = async || {
        let (code, output) = world.run(&["check"]).await;
        assert_eq!(output.matches("note  Missing indexes").count(), 1, "{output}");
        let lines: Vec<String> = output
            .lines()
            .filter_map(|line| Some(line.strip_prefix("FAIL")?[..35].trim().to_owned()))
            .collect();
        assert_eq!(code, i32::from(!lines.is_empty()));
        lines
    };
    assert_eq!(failures().await, ["No escrows"]);

    world.escrow().await;
    assert_eq!(failures().await, [""; 0]);

    let unique = doc! { "key": { "contractId": 1 }, "name": "contractId_1", "unique": true, "sparse": true };
    world.db.run_command(doc! { "createIndexes": "escrows", "indexes": [unique] }).await.unwrap();
    assert_eq!(failures().await, ["Unique index on contractId"]);
}
