//! The `migrate` command, on databases exactly as versions 0.1 to 0.4 left them.

mod format_3;
mod format_4;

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
