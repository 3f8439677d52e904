//! Format 4, with its waiting reports, its flagged discrepancies and a closed period.

use super::*;

async fn format_4() -> World {
    let fixture = include_str!("../../../fixtures/format-4.json");
    let world = filled(World::new().await, fixture).await;

    // A waiting report's time is known only from its expiry, which `filled` has removed.
    let tomorrow = bson::DateTime::now().timestamp_millis() + 86_400_000;
    let expiry = doc! { "$set": { "expiresAt": bson::DateTime::from_millis(tomorrow) } };
    let reports = world.collection(WAITING_REPORTS);
    reports.update_many(doc! {}, expiry).await.unwrap();
    world
}

async fn waiting_reports(world: &World) -> Value {
    let (_, output) = world.run(&["check", "--json"]).await;
    serde_json::from_str::<Value>(&output).unwrap()["waitingReports"].take()
}

#[tokio::test]
async fn format_4_opens_whole_before_and_after_migrating() {
    let mut views = Vec::new();
    for (migrates, entries) in [(false, 22), (true, 23)] {
        let world = format_4().await;
        if migrates {
            assert_eq!(world.run(&["migrate", "--apply"]).await.0, 0);
        }
        let app = world.app().await;

        let (escrows, trail) = everything(&world, &app).await;

        assert_eq!(escrows.len(), 8);
        assert_eq!(trail.as_array().unwrap().len(), entries);
        let statement = statements::statement(&app, "").await;
        assert_eq!(statement["unreadable"], 0);
        let (events, _) = app.events("", 14).await;
        views.push((escrows, events, statement["assets"].clone()));
    }
    assert_eq!(views[0], views[1]);
}

#[tokio::test]
async fn a_period_of_format_4_keeps_its_file_and_checksum_through_a_migration_and_the_next_close() {
    let world = format_4().await;
    let stored = world.all("escrow_periods", doc! {}).await.remove(0);
    let app = world.app().await;
    let file = async || {
        let periods = admin::data(&app, "periods").await["periods"].take();
        let period = periods.as_array().unwrap().last().unwrap();
        assert_eq!(period["checksum"], stored.get_str("checksum").unwrap());
        statements::period_file(&app, period).await
    };
    let before = file().await;

    assert_eq!(world.run(&["migrate", "--apply"]).await.0, 0);
    statements::close(&app, &statements::now()).await;

    assert_eq!(file().await, before);
    assert_eq!(before.lines().count(), 20);
}

#[tokio::test]
async fn a_waiting_report_is_counted_and_moves_to_the_audit_trail_where_its_hash_finds_it() {
    let world = format_4().await;
    let report = world.all(WAITING_REPORTS, doc! {}).await.remove(0);

    let (code, output) = world.run(&["check"]).await;
    assert!(
        code == 1 && output.contains("Reports that still wait"),
        "{output}"
    );
    let (_, output) = world.run(&["migrate"]).await;
    assert!(output.contains("go to the audit trail: 1"), "{output}");
    assert_eq!(waiting_reports(&world).await, 1);

    assert_eq!(world.run(&["migrate", "--apply"]).await.0, 0);
    // As if that run had been interrupted before it removed the report.
    world.insert(WAITING_REPORTS, report).await;
    assert_eq!(world.run(&["migrate", "--apply"]).await.0, 0);

    assert_eq!(waiting_reports(&world).await, 0);
    let collections = world.db.list_collection_names().await.unwrap();
    assert!(!collections.contains(&WAITING_REPORTS.to_owned()));

    let app = world.app().await;
    let delivery = "6b38cab379ae53b19b6aa8c0";
    for query in [
        format!("transactionHash={}", "ef".repeat(32)),
        format!("transactionHash=0x{}", "EF".repeat(32)),
        format!("deliveryId={delivery}"),
    ] {
        let entries = admin::data(&app, &format!("audit?{query}")).await["entries"].take();
        assert_eq!(
            admin::fields(&entries, &["action", "code", "amount"]),
            json!([["fund", "transaction_not_found", 7]]),
            "{query}"
        );
        assert!(entries[0]["detail"].as_str().unwrap().contains(delivery));
    }
}

/// The events in the inbox, or in the discrepancies of format 4.
async fn kept_events(world: &World, collection: &str, field: &str) -> Vec<String> {
    let mut events = Vec::new();
    for stored in world
        .all(collection, doc! { field: { "$exists": true } })
        .await
    {
        let kept = stored.get_array(field).unwrap();
        events.extend(kept.iter().map(Bson::to_string));
    }
    events.sort();
    events
}

#[tokio::test]
async fn the_discrepancies_and_kept_events_of_format_4_survive_a_start_or_a_migration() {
    for migrates in [false, true] {
        let world = format_4().await;
        let kept = kept_events(&world, DISCREPANCIES, "waiting").await;
        assert_eq!(kept.len(), 10);

        if migrates {
            assert_eq!(world.run(&["migrate", "--apply"]).await.0, 0);
        } else {
            drop(world.app().await);
        }

        assert_eq!(kept_events(&world, stellar::INBOX, "events").await, kept);
        assert_eq!(kept_events(&world, DISCREPANCIES, "waiting").await, [""; 0]);
        for (status, count) in [("open", 6), ("resolved", 1)] {
            let stored = world.all(DISCREPANCIES, doc! { "status": status }).await;
            assert_eq!(stored.len(), count, "{status}");
        }

        let node = stellar::Node::start().await;
        node.ledger.lock().unwrap().latest = 1025;
        let app = node.app(&world, &[("RECONCILE_INTERVAL_MS", "0")]).await;
        stellar::none_is_due(&world).await;
        let mut open = vec![
            "settled_against_rules 1",
            "unrecorded_funding 10",
            "unrecorded_funding 12",
            "unrecorded_funding 4",
            "unrecorded_funding 8",
            "unrecorded_funding 9",
        ];
        assert_eq!(app.discrepancies().await, open);

        // The discrepancy has all that a report needs. The node has only the funding.
        let listed = admin::data(&app, "discrepancies").await;
        let mut entries = listed["entries"].as_array().unwrap().iter();
        let mut funding = entries
            .find(|entry| entry["onChainId"] == 4)
            .unwrap()
            .clone();
        funding["deliveryId"] = json!(ObjectId::new().to_hex());
        funding["createDelivery"] = json!({});
        node.execute(&stellar::recorded("fund-4"));
        let funded = app.post("fund", &funding).await;
        let id = funded.is(201).escrow()["_id"].as_str().unwrap();

        open.retain(|name| *name != "unrecorded_funding 4");
        app.discrepancies_become(&open).await;
        assert_eq!(app.read(id).await.escrow()["lockStatus"], "refunded");
        let dispute = doc! { "escrowId": id.parse::<ObjectId>().unwrap(), "action": "dispute" };
        world.audit_entry(dispute).await;
    }
}

async fn all_documents(world: &World) -> Vec<(String, Vec<Document>)> {
    let mut names = world.db.list_collection_names().await.unwrap();
    names.sort();

    let mut collections = Vec::new();
    for name in names {
        let documents = world.all(&name, doc! {}).await;
        collections.push((name, documents));
    }
    collections
}

#[tokio::test]
async fn migrating_format_4_a_second_time_changes_nothing() {
    let world = format_4().await;
    let original = all_documents(&world).await;
    let (_, output) = world.run(&["migrate"]).await;
    let count = "Discrepancies that an earlier version stored differently: 7";
    assert!(output.contains(count), "{output}");
    assert_eq!(all_documents(&world).await, original);

    assert_eq!(world.run(&["migrate", "--apply"]).await.0, 0);
    let migrated = all_documents(&world).await;
    let (code, output) = world.run(&["migrate", "--apply"]).await;

    assert!(code == 0 && !output.contains("Discrepancies"), "{output}");
    assert_eq!(all_documents(&world).await, migrated);
}

#[tokio::test]
async fn migrate_converts_discrepancies_that_keep_no_events() {
    let world = format_4().await;
    let waiting = doc! { "isWaiting": true };
    let discrepancies = world.collection(DISCREPANCIES);
    discrepancies.delete_many(waiting).await.unwrap();

    let (code, output) = world.run(&["migrate", "--apply"]).await;

    assert_eq!(code, 0, "{output}");
    assert_eq!(
        world.app().await.discrepancies().await,
        ["settled_against_rules 1"]
    );
}
