//! The `migrate` command, on databases exactly as versions 0.1 to 0.4 left them.

use futures_util::future::join_all;

use crate::support::*;

const WAITING_REPORTS: &str = "escrow_waiting_fundings";
const DISCREPANCIES: &str = "escrow_discrepancies";
const LOCKED: &str = "65a50a283f0011ffff000003";
const LOCKED_DELIVERY: &str = "65a50a28c0ffee0000000003";

async fn format_1() -> World {
    filled(
        World::standalone().await,
        include_str!("../../fixtures/format-1.json"),
    )
    .await
}

async fn filled(world: World, fixture: &str) -> World {
    let fixture: Value = serde_json::from_str(fixture).unwrap();
    let Ok(Bson::Document(fixture)) = Bson::try_from(fixture) else {
        panic!("the fixture is no document")
    };
    for (name, documents) in fixture.get_document("collections").unwrap() {
        let documents: Vec<Document> = bson::deserialize_from_bson(documents.clone()).unwrap();
        for mut document in documents {
            // Or refusals and events would expire, once the fixture is old.
            if name != "escrows" {
                document.remove("expiresAt");
            }
            world.insert(name, document).await;
        }
    }
    for (name, indexes) in fixture.get_document("indexes").unwrap() {
        if !indexes.as_array().unwrap().is_empty() {
            world
                .db
                .run_command(doc! { "createIndexes": name, "indexes": indexes })
                .await
                .unwrap();
        }
    }
    world
}

/// Every escrow and the audit trail, as the API shows them.
async fn everything(world: &World, app: &App) -> (Vec<Value>, Value) {
    eventually("the interrupted release is finished", async || {
        world
            .all("escrows", doc! { "owedWrites": { "$exists": true } })
            .await
            .is_empty()
    })
    .await;
    let mut escrows = Vec::new();
    for stored in world.all("escrows", doc! {}).await {
        escrows.push(
            app.read(stored.get_object_id("_id").unwrap())
                .await
                .is(200)
                .escrow()
                .clone(),
        );
    }
    (
        escrows,
        app.get("/api/v1/admin/audit").await.is(200).body["data"]["entries"].clone(),
    )
}

#[tokio::test]
async fn format_1_opens_whole_before_and_after_migrating() {
    let mut views = Vec::new();
    for migrates in [false, true] {
        let world = format_1().await;
        if migrates {
            assert_eq!(world.run(&["migrate", "--apply"]).await.0, 0);
        }
        let app = world.app().await;

        let (escrows, trail) = everything(&world, &app).await;

        let states: Vec<&Value> = escrows.iter().map(|escrow| &escrow["lockStatus"]).collect();
        assert_eq!(
            states,
            [
                "released", "refunded", "locked", "locked", "released", "locked", "released"
            ]
        );
        assert_eq!(trail.as_array().unwrap().len(), 10);
        assert!(
            app.read("CV2")
                .await
                .text
                .contains(r#""amount":12345678901234567890.1234567,"asset":"usdc""#)
        );
        let interrupted = "a1000000000000000000013b".parse().unwrap();
        assert_eq!(
            world.stored("deliveries", interrupted).await["status"],
            "completed".into()
        );
        let reserved = "txa0000000000000000000009b";
        app.release(LOCKED, reserved)
            .await
            .fails(409, "hash_reused");
        app.release("a0000000000000000000009b", reserved)
            .await
            .is(200);
        app.release("CV1", &"ab".repeat(32)).await.replays();
        app.release(LOCKED, "new").await.is(200);
        views.push((escrows, trail));
    }
    assert_eq!(views[0], views[1]);
}

#[tokio::test]
async fn migrate_reports_then_applies_once_and_the_newest_backend_can_read_the_result() {
    let world = format_1().await;
    let newest = Backend {
        generation: "newest",
        world: &world,
    };
    // The fixture's plain index would collide with the schema's unique one.
    world
        .collection("escrows")
        .drop_index("delivery_1")
        .await
        .unwrap();
    let before = world.all("escrows", doc! {}).await;
    assert!(
        newest.read(LOCKED_DELIVERY).await["error"]
            .as_str()
            .unwrap()
            .contains("assetCode")
    );
    let unreadable = async || {
        let report: Value = serde_json::from_str(&world.run(&["check", "--json"]).await.1).unwrap();
        report["unreadableByBackend"]["count"].clone()
    };

    let (code, report) = world.run(&["migrate"]).await;
    assert!(
        code == 0 && report.contains("7 of about 7") && report.contains("differently: 4 "),
        "{report}"
    );
    assert_eq!(
        (world.all("escrows", doc! {}).await, unreadable().await),
        (before.clone(), json!(4))
    );

    assert!(
        world
            .run(&["migrate", "--apply"])
            .await
            .1
            .contains("Migrated: 4")
    );
    let after = world.all("escrows", doc! {}).await;
    assert_eq!(
        after[4..],
        before[4..],
        "the backend's own escrows are left alone"
    );
    for (old, new) in before.iter().zip(&after) {
        assert!(
            old.iter().all(|(name, value)| new[name] == *value) && !new.contains_key("expiresAt"),
            "{new}"
        );
    }
    assert_eq!(
        [
            &newest.read(LOCKED_DELIVERY).await["state"],
            &unreadable().await
        ],
        [&json!("locked"), &json!(0)]
    );
    assert!(
        world
            .run(&["migrate", "--apply"])
            .await
            .1
            .contains("Migrated: 0")
    );
    assert_eq!(world.all("escrows", doc! {}).await, after);
}

#[tokio::test]
async fn migrate_keeps_what_either_backend_did_since() {
    let cases = [
        (doc! { "lockStatus": "disputed" }, "disputed"),
        (doc! { "status": "expired" }, "expired"),
        // Mongoose's default, stored when the newest backend saved the escrow.
        (doc! { "status": "pending" }, "locked"),
    ];
    for (change, state) in cases {
        let world = format_1().await;
        let (app, id) = (world.app().await, LOCKED.parse::<ObjectId>().unwrap());
        world.set("escrows", id, change).await;
        assert_eq!(app.read(id).await.escrow()["lockStatus"], state);

        world.run(&["migrate", "--apply"]).await;

        assert_eq!(app.read(id).await.escrow()["lockStatus"], state);
        assert_eq!(world.stored("escrows", id).await["status"], state.into());
    }
}

#[tokio::test]
async fn an_escrow_that_is_released_while_migrate_writes_ends_released_for_both() {
    for world in World::both().await {
        let (app, escrows) = (world.app().await, world.escrows(3).await);
        for escrow in &escrows {
            world
                .insert(
                    "escrow_audit",
                    doc! { "escrowId": escrow.id, "action": "fund", "outcome": "success" },
                )
                .await;
        }
        let proxy = Proxy::to(world.mongo_port).await;
        let write = proxy.trap("syncedStatus", Effect::HoldRequest);
        let uri = world.uri_through(&proxy);
        let release = async {
            write.sprung().await;
            join_all(
                escrows
                    .iter()
                    .map(async |escrow| app.release(escrow, &new_hash()).await.is(200).status),
            )
            .await;
            drop(write);
        };

        let settings = [("MONGODB_URI", uri.as_str())];
        let ((code, report), ()) =
            tokio::join!(app::run(&["migrate", "--apply"], &settings), release);

        assert!(code == 0 && report.contains("Migrated: 3"), "{report}");
        assert_eq!(
            world
                .all(
                    "escrows",
                    doc! { "status": "released", "lockStatus": "released" }
                )
                .await
                .len(),
            3
        );
    }
}

#[tokio::test]
async fn format_2_opens_whole_before_and_after_migrating() {
    let mut views = Vec::new();
    for migrates in [false, true] {
        let (world, node) = (
            filled(
                World::new().await,
                include_str!("../../fixtures/format-2.json"),
            )
            .await,
            stellar::Node::start().await,
        );
        node.ledger.lock().unwrap().latest = 1025;
        if migrates {
            assert_eq!(world.run(&["migrate", "--apply"]).await.0, 0);
        }
        let app = node.app(&world, &[]).await;

        let (escrows, trail) = everything(&world, &app).await;

        let (events, _) = app.events("", 16).await;
        assert_eq!(
            (escrows.len(), trail.as_array().unwrap().len(), events.len()),
            (8, 17, 16)
        );
        assert_eq!(app.events("12-1", 4).await.0, events[12..]);
        assert_eq!(
            app.get("/api/v1/admin/webhooks").await.body["data"]["removed"][0]["backlog"],
            16
        );
        let statement = &app.get("/api/v1/admin/statement").await.body["data"];
        assert_eq!(
            (&statement["assets"][0]["closing"], &statement["unreadable"]),
            (&json!("85"), &json!(0))
        );
        assert_eq!(app.discrepancies().await.len(), 5);
        let open = app.get("/api/v1/admin/discrepancies").await.body["data"]["entries"].take();
        let mut funding = open
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["onChainId"] == 4)
            .unwrap()
            .clone();
        (funding["deliveryId"], funding["createDelivery"]) =
            (json!(ObjectId::new().to_hex()), json!({}));
        node.execute(&stellar::recorded("fund-4"));
        let id = app.post("fund", &funding).await.is(201).escrow()["_id"]
            .as_str()
            .unwrap()
            .to_owned();
        eventually("its kept events are applied", async || {
            app.read(&id).await.escrow()["lockStatus"] == "refunded"
        })
        .await;
        views.push((escrows, trail, events));
    }
    assert_eq!(views[0], views[1]);
}

async fn format_3() -> World {
    filled(
        World::new().await,
        include_str!("../../fixtures/format-3.json"),
    )
    .await
}

async fn outdated(world: &World) -> Value {
    serde_json::from_str::<Value>(&world.run(&["check", "--json"]).await.1).unwrap()["outdated"]["count"]
        .take()
}

#[tokio::test]
async fn format_3_opens_whole_before_and_after_migrating_which_moves_the_reasons() {
    let mut views = Vec::new();
    for (migrates, with_reasons) in [(false, 2), (true, 0)] {
        let (world, node) = (format_3().await, stellar::Node::start().await);
        node.ledger.lock().unwrap().latest = 1025;
        if migrates {
            assert!(
                world
                    .run(&["migrate", "--apply"])
                    .await
                    .1
                    .contains("Migrated: 2")
            );
        }
        let app = node.app(&world, &[("RECONCILE_INTERVAL_MS", "0")]).await;

        let (escrows, trail) = everything(&world, &app).await;

        let (events, _) = app.events("", 18).await;
        assert_eq!(
            (escrows.len(), trail.as_array().unwrap().len(), events.len()),
            (8, 19, 18)
        );
        let statement = &app.get("/api/v1/admin/statement").await.body["data"];
        assert_eq!(
            (&statement["assets"][0]["closing"], &statement["unreadable"]),
            (&json!("55"), &json!(0))
        );
        assert_eq!(app.discrepancies().await.len(), 6);
        for correction in [0, 6].map(|n| &escrows[n]["corrections"][0]) {
            assert_eq!(
                [&correction["by"], &correction["reason"]],
                ["ops", "Entered by mistake"]
            );
        }
        let telling = doc! { "$or": [{ "corrections.by": { "$exists": true } }, { "corrections.reason": { "$exists": true } }] };
        assert_eq!(
            (
                world.all("escrows", telling).await.len(),
                outdated(&world).await
            ),
            (with_reasons, json!(with_reasons))
        );
        let delivery = escrows[0]["delivery"]
            .as_str()
            .unwrap()
            .parse::<ObjectId>()
            .unwrap();
        world
            .set("deliveries", delivery, doc! { "userId": "ann" })
            .await;
        let shown = app
            .acting_as("ann", "user")
            .read(escrows[0]["_id"].as_str().unwrap())
            .await;
        assert!(
            !shown.is(200).text.contains("Entered by mistake"),
            "{}",
            shown.text
        );
        views.push((escrows, trail, events, statement["assets"].clone()));
    }
    assert_eq!(views[0], views[1]);
}

#[tokio::test]
async fn migrate_saves_a_reason_that_the_trail_lacks_and_takes_an_issuer_out_of_a_code() {
    let (world, issuer) = (format_3().await, stellar::address("usdcIssuer"));
    let [corrected, joined] = ["6b3428aed200e85fe88a2610", "6b3428aed200e85fe88a2617"]
        .map(|it| it.parse::<ObjectId>().unwrap());
    world
        .collection("escrow_audit")
        .delete_many(doc! { "action": "correct" })
        .await
        .unwrap();
    let code = format!("USDC:{issuer}");
    world
        .set(
            "escrows",
            joined,
            doc! { "asset": &code, "assetCode": &code, "assetIssuer": null },
        )
        .await;

    assert!(
        world
            .run(&["migrate", "--apply"])
            .await
            .1
            .contains("Migrated: 3")
    );

    let stored = world.stored("escrows", joined).await;
    assert_eq!(
        ["asset", "assetCode", "assetIssuer"].map(|it| stored.get_str(it).unwrap()),
        ["USDC", "USDC", issuer]
    );
    assert!(
        !world
            .stored("escrows", corrected)
            .await
            .to_string()
            .contains("Entered by mistake")
    );
    assert_eq!(
        world.app().await.read(corrected).await.escrow()["corrections"][0]["reason"],
        "Entered by mistake"
    );
    assert!(
        world
            .run(&["migrate", "--apply"])
            .await
            .1
            .contains("Migrated: 0")
    );
    assert_eq!(
        world
            .all("escrow_audit", doc! { "action": "correct" })
            .await
            .len(),
        2
    );
}

async fn format_4() -> World {
    let fixture = include_str!("../../fixtures/format-4.json");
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
